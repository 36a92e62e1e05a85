//! Sealing a secret to a one-time key.

use certshift_core::sealing::{RecipientKey, Sealed};
use certshift_core::{Code, text};
use serde_json::json;

const SECRET: &[u8] = b"the new keys";

#[test]
fn only_the_recipient_opens_a_secret_and_only_in_its_context() {
    let [own, other] = [(); 2].map(|()| RecipientKey::generate().unwrap());
    let [sealed, again] = [(); 2].map(|()| Sealed::new(&own.public, "r1 cp1", SECRET).unwrap());
    let stored: RecipientKey = serde_json::from_value(json!(own)).unwrap();
    assert_eq!(stored.open(&sealed, "r1 cp1").unwrap().as_slice(), SECRET);
    for (key, context) in [(&other, "r1 cp1"), (&own, "r1 cp2"), (&own, "r2 cp1"), (&own, "")] {
        assert!(key.open(&sealed, context).is_none(), "{context}");
    }
    assert_ne!(sealed, again);
    let published = json!(sealed).to_string();
    assert!(!published.contains(&text::hex(SECRET)));
    assert!(!published.contains(json!(own)["secret"].as_str().unwrap()));
}

#[test]
fn a_secret_that_was_changed_does_not_open() {
    let key = RecipientKey::generate().unwrap();
    let sealed = json!(Sealed::new(&key.public, "", SECRET).unwrap());
    for field in ["encapsulated_key", "ciphertext"] {
        let bytes = text::unhex(sealed[field].as_str().unwrap()).unwrap();
        let flipped = (0..bytes.len()).map(|index| {
            let mut bytes = bytes.clone();
            bytes[index] ^= 1;
            text::hex(&bytes)
        });
        let resized = [text::hex(&bytes[1..]), text::hex(&bytes) + "00", String::new()];
        for value in flipped.chain(resized).chain(["not hex".to_owned()]) {
            let mut changed = sealed.clone();
            changed[field] = json!(value);
            let changed = serde_json::from_value(changed).unwrap();
            assert!(key.open(&changed, "").is_none(), "{field}: {value}");
        }
    }
}

/// With the all-zero key, everyone would know the shared secret.
#[test]
fn nothing_is_sealed_to_a_malformed_or_all_zero_key() {
    for recipient in ["", "xyz", "0102", &"00".repeat(32)] {
        assert_eq!(Sealed::new(recipient, "", SECRET).unwrap_err().code, Code::CannotIssue);
    }
}
