use certshift_core::read::{Contents, MAX_FILE_BYTES};
use certshift_core::{Code, Identity, Problem, Trust};
use proptest::prelude::*;
use testkit::property::{damaged, seeded};
use testkit::{Ca, KeyKind, Spec, forms};

fn parse(bytes: impl AsRef<[u8]>) -> Result<Contents, Problem> {
    Contents::parse("file", bytes.as_ref(), None)
}

fn identity(certificates: impl AsRef<[u8]>, key: impl AsRef<[u8]>) -> Result<Identity, Problem> {
    Identity::assemble(&parse(certificates)?, &parse(key)?)
}

fn subjects(identity: &Identity) -> Vec<String> {
    identity.chain().map(|certificate| certificate.subject().short()).collect()
}

#[test]
fn every_text_form_reads_like_the_clean_one() {
    let leaf = Ca::new("root").intermediate("mid").leaf("web");
    let clean = parse(leaf.combined()).unwrap();
    assert_eq!((clean.certificates.len(), clean.keys.len()), (2, 1));
    for (form, bytes) in forms::pem(&leaf.combined()) {
        let read = parse(bytes).unwrap_or_else(|problem| panic!("{form}: {problem}"));
        assert_eq!((&read.certificates, &read.keys), (&clean.certificates, &clean.keys), "{form}");
    }
}

#[test]
fn der_is_read_alone_joined_or_as_bare_base64() {
    let ca = Ca::new("root");
    let leaf = ca.leaf("web");
    assert_eq!(parse(&leaf.der).unwrap().certificates[0].der(), &leaf.der);
    assert_eq!(parse(forms::base64(&leaf.der)).unwrap().certificates[0].der(), &leaf.der);
    assert_eq!(parse([&*leaf.der, &*ca.own.der, b"\n"].concat()).unwrap().certificates.len(), 2);
}

#[test]
fn each_kind_of_key_finds_its_own_certificate() {
    let ca = Ca::new("root");
    let kinds = [KeyKind::Rsa, KeyKind::P256, KeyKind::P384, KeyKind::P521, KeyKind::Ed25519];
    let leaves = kinds.map(|kind| ca.issue(&Spec::new("web").key(kind)));
    let all: String = leaves.iter().map(|leaf| leaf.pem.as_str()).collect();
    for (leaf, name) in leaves.iter().zip(["RSA-2048", "P-256", "P-384", "P-521", "Ed25519"]) {
        let found = identity(&all, &leaf.key).unwrap();
        assert_eq!(found.leaf().der(), &leaf.der);
        assert_eq!(
            (found.leaf().key_algorithm().to_string(), found.key().algorithm().to_string()),
            (name.into(), name.into())
        );
    }
}

#[test]
fn a_chain_is_put_in_order_without_its_root_or_strangers() {
    let root = Ca::new("root");
    let upper = root.intermediate("upper");
    let lower = upper.intermediate("lower");
    let (leaf, namesake) = (lower.leaf("web"), root.intermediate("lower"));
    let shuffled =
        [root.pem(), upper.pem(), namesake.pem(), &leaf.pem, lower.pem(), lower.pem()].concat();
    let found = identity(shuffled, &leaf.key).unwrap();
    assert_eq!(subjects(&found), ["CN=web", "CN=lower", "CN=upper"]);
    assert_eq!(found.chain().nth(1).unwrap().der(), &lower.own.der);
}

#[test]
fn a_commented_out_certificate_is_not_read() {
    let (old, new) = (Ca::new("old"), Ca::new("new"));
    let commented: String = old.pem().lines().map(|line| format!("# {line}\n")).collect();
    let read = parse(commented + new.pem()).unwrap();
    assert_eq!(read.certificates.iter().map(|ca| ca.der()).collect::<Vec<_>>(), [&new.own.der]);
}

#[test]
fn each_mistake_is_named_and_no_message_quotes_the_key() {
    let ca = Ca::new("root");
    let (leaf, other) = (ca.leaf("web"), ca.leaf("other"));
    let without_line = |text: &str, number| -> String {
        text.lines()
            .enumerate()
            .filter(|(index, _)| *index != number)
            .map(|(_, line)| format!("{line}\n"))
            .collect()
    };
    let cases: [(Vec<u8>, String, &str); 13] = [
        ("".into(), leaf.key.clone(), "is empty"),
        (" \n".into(), leaf.key.clone(), "is empty"),
        (forms::base64(&leaf.pem).into(), leaf.key.clone(), "base64 a second time"),
        (leaf.pem[..200].into(), leaf.key.clone(), "truncated"),
        (leaf.der[..200].into(), leaf.key.clone(), "truncated"),
        (without_line(&leaf.pem, 3).into(), leaf.key.clone(), "damaged block on line 1"),
        ((without_line(&leaf.pem, 0) + ca.pem()).into(), leaf.key.clone(), "no BEGIN line"),
        (leaf.pem.replace("-----", "——-").into(), leaf.key.clone(), "altered BEGIN line"),
        (b"\xfe\xed\xfe\xed\0\0\0\x02".into(), leaf.key.clone(), "Java keystore"),
        (leaf.key.clone().into(), leaf.key.clone(), "holds a private key, not a certificate"),
        (leaf.pem.clone().into(), leaf.pem.clone(), "holds a certificate, not a private key"),
        (leaf.pem.clone().into(), leaf.key.replacen('\n', "\n*", 1), "not valid base64"),
        (other.pem.clone().into(), leaf.key.clone(), "does not belong to"),
    ];
    for (certificates, key, words) in cases {
        let text = identity(certificates, key).unwrap_err().to_string();
        assert!(text.contains(words) && text.contains("fix: "), "{words}: {text}");
        assert!(!text.contains(leaf.key_sample()), "{text}");
    }
    let debug = format!("{:?}", parse(&leaf.key).unwrap());
    assert!(debug.contains("PrivateKey(P-256)"), "{debug}");
}

#[test]
fn a_cut_anywhere_is_refused_or_falls_between_whole_blocks() {
    let leaf = Ca::new("root").intermediate("mid").leaf("web");
    let whole_blocks = [leaf.pem.len() - 1, leaf.pem.len(), leaf.chain.len() - 1];
    for length in 0..leaf.chain.len() {
        assert_eq!(
            parse(&leaf.chain[..length]).is_ok(),
            whole_blocks.contains(&length),
            "cut at {length}"
        );
    }
}

#[test]
fn limits_are_stated_when_they_are_passed() {
    let too_large = parse(vec![b'A'; MAX_FILE_BYTES as usize + 1]).unwrap_err();
    assert_eq!((too_large.code, too_large.message.contains("16 MiB")), (Code::Unreadable, true));

    let leaf = Ca::new("root").leaf("web");
    assert!(parse(leaf.key.repeat(10_001)).unwrap_err().message.contains("limit of 10000"));
    assert!(
        identity(leaf.pem.repeat(101), &leaf.key).unwrap_err().message.contains("limit of 100 ")
    );
}

#[test]
fn pathological_files_end_in_an_answer() {
    let size = 1 << 20;
    let patterns: [&[u8]; 5] = [
        b"-----BEGIN ",
        b"-----BEGIN X----- -----END X-----",
        b"\x30\x80",
        b"# -----END ",
        b"\x30\x82\xff\xff",
    ];
    for pattern in patterns {
        let read = parse(pattern.repeat(size / pattern.len()));
        assert!(read.and_then(|contents| contents.require_certificates().map(drop)).is_err());
    }
}

fn samples() -> Vec<Vec<u8>> {
    // Fixed files, so that the seed alone decides the cases.
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/samples");
    let mut paths: Vec<_> =
        std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
        .iter()
        .filter(|path| !path.ends_with("README.md"))
        .map(|path| std::fs::read(path).unwrap())
        .collect()
}

#[test]
fn every_sample_is_read() {
    assert!(samples().len() >= 10);
    for (index, sample) in samples().iter().enumerate() {
        let read = Contents::parse_for_report("file", sample, Some("swordfish")).unwrap();
        assert!(
            read.certificates.len() + read.keys.len() + read.crls.len() > 0
                && read.locked.is_none(),
            "sample {index}"
        );
    }
}

#[test]
fn pkcs12_in_ber_reads_like_der_and_keeps_its_integrity_check() {
    let open = |bytes: &[u8], password| Contents::parse("file", bytes, Some(password)).unwrap();
    let ber = include_bytes!("../samples/ber.p12");
    let (read, der) =
        (open(ber, "swordfish"), open(include_bytes!("../samples/modern.p12"), "swordfish"));
    assert_eq!((read.certificates.len(), read.keys.len()), (1, 1));
    assert_eq!((read.certificates, read.keys), (der.certificates, der.keys));

    let mut altered = ber.to_vec();
    altered[ber.len() - 20] ^= 1;
    for (bytes, password) in [(&ber[..], "marlin"), (&altered, "swordfish")] {
        assert!(open(bytes, password).locked.unwrap().message.contains("password is wrong"));
    }
}

proptest! {
    #![proptest_config(seeded(3000))]

    #[test]
    fn damage_gives_a_problem_or_a_value_that_can_be_used(bytes in damaged(samples())) {
        match Contents::parse_for_report("file", &bytes, Some("swordfish")) {
            Err(problem) => prop_assert!(!problem.message.is_empty() && !problem.fix.is_empty()),
            Ok(contents) => {
                for certificate in &contents.certificates {
                    let shown = format!("{certificate} {} {}", certificate.subject(), certificate.key_algorithm());
                    prop_assert!(!shown.contains(char::is_control));
                    prop_assert_eq!(&parse(certificate.to_pem()).unwrap().certificates[0], certificate);
                }
                if let Ok(identity) = Identity::assemble(&contents, &contents) {
                    prop_assert!(identity.key().belongs_to(identity.leaf()));
                }
                prop_assert!(Trust::new(contents.certificates.clone(), contents.crls).roots().len() <= contents.certificates.len());
            }
        }
    }
}
