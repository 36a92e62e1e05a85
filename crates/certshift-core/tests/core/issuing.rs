use std::time::Duration;

use certshift_core::issue::{self, LeafSpec};
use certshift_core::{Code, PrivateKey, Usage, duration, read};
use jiff::Timestamp;

const HOUR: Duration = Duration::from_secs(3600);

fn spec(lifetime: Duration) -> LeafSpec {
    let names = ["web.example", "*.example", "::1", "spiffe://example/web"]
        .map(|name| name.parse().unwrap());
    LeafSpec { names: names.to_vec(), usages: vec![Usage::Client], lifetime }
}

fn now() -> Timestamp {
    "2030-01-01T00:00:00Z".parse().unwrap()
}

#[test]
fn a_leaf_says_what_was_asked_and_is_back_dated() {
    let ca = issue::authority(HOUR * 10, now()).unwrap();
    let leaf = issue::leaf(&spec(HOUR), &ca, now()).unwrap();
    let certificate = &leaf.certificate;
    assert!(
        spec(HOUR).describes(certificate)
            && certificate.is_issued_by(&ca.certificate)
            && leaf.key.belongs_to(certificate)
    );
    assert!(ca.certificate.is_ca() && !certificate.is_ca());
    assert!(
        certificate.key_id().is_some() && certificate.issuer_key_id() == ca.certificate.key_id()
    );

    let validity = certificate.validity();
    assert_eq!(validity.not_before.to_string(), "2029-12-31T23:55:00Z");
    assert_eq!(validity.due(HOUR).to_string(), "2030-01-01T00:40:00Z");
    assert_eq!(validity.not_after.to_string(), "2030-01-01T01:00:00Z");
}

#[test]
fn nothing_repeats_between_issues() {
    let [one, two] = [(); 2].map(|()| issue::authority(HOUR, now()).unwrap());
    assert_ne!(one.certificate.subject(), two.certificate.subject());
    let [first, second] = [(); 2].map(|()| issue::leaf(&spec(HOUR), &one, now()).unwrap());
    assert_ne!(first.key, second.key);
    assert_ne!(first.certificate.serial(), second.certificate.serial());
    assert!(first.certificate.serial().len() == 32 && first.certificate.defects().is_empty());
    assert!(!first.certificate.is_issued_by(&two.certificate));
}

#[test]
fn a_leaf_never_outlives_its_ca_and_an_expired_ca_signs_nothing() {
    let ca = issue::authority(HOUR, now()).unwrap();
    let leaf = issue::leaf(&spec(HOUR * 5), &ca, now()).unwrap();
    assert_eq!(leaf.certificate.validity().not_after, ca.certificate.validity().not_after);
    assert_eq!(
        issue::leaf(&spec(HOUR), &ca, duration::after(now(), HOUR)).unwrap_err().code,
        Code::Expired
    );
}

#[test]
fn a_renewal_with_a_new_key_keeps_everything_else() {
    let ca = issue::authority(HOUR * 10, now()).unwrap();
    let old = issue::leaf(&spec(HOUR), &ca, now()).unwrap();
    let key = issue::key_like(&old.key).unwrap();
    assert!(key != old.key && key.algorithm() == old.key.algorithm());

    let new = issue::renew(&old.certificate, Some(&key), &ca, HOUR, now()).unwrap();
    assert!(key.belongs_to(&new) && !old.key.belongs_to(&new) && spec(HOUR).describes(&new));
    assert_eq!(new.subject(), old.certificate.subject());
    assert!(new.key_id().is_some() && new.key_id() != old.certificate.key_id());

    let same = issue::renew(&old.certificate, None, &ca, HOUR, now()).unwrap();
    assert!(old.key.belongs_to(&same) && same.key_id() == old.certificate.key_id());
}

#[test]
fn a_key_is_replaced_within_its_file() {
    let [old, new] = [(); 2].map(|()| issue::authority(HOUR, now()).unwrap());
    let file = |key: &PrivateKey| {
        format!("# -----BEGIN here\n{}{}# end\n", old.certificate.to_pem(), key.to_pem().as_str())
            .replace('\n', "\r\n")
    };
    let replaced = read::replace_key(file(&old.key).as_bytes(), &old.key, &new.key).unwrap();
    assert_eq!(replaced.as_slice(), file(&new.key).as_bytes());
    assert!(read::replace_key(file(&old.key).as_bytes(), &new.key, &old.key).is_none());
}
