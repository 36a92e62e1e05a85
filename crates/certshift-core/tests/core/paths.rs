use certshift_core::path::{IssuerIndex, Path, PathEnd, PathFaultKind, PathVerifier};
use certshift_core::read::Contents;
use certshift_core::{Certificate, Usage};
use jiff::Timestamp;
use testkit::chains::{self, Quirk};
use testkit::{Ca, Spec};

fn parse(pem: &str) -> Vec<Certificate> {
    Contents::parse("file", pem.as_bytes(), None).unwrap().certificates
}

/// Verifies the first certificate of `sent` for a server.
fn verify(sent: &str, anchors: &str) -> Path {
    let (sent, anchors) = (parse(sent), IssuerIndex::new(&parse(anchors)));
    let issuers = [&IssuerIndex::new(&sent)];
    let (usage, now) = (Some(Usage::Server), Some(Timestamp::now()));
    PathVerifier { anchors: Some(&anchors), usage, now, ..PathVerifier::among(&issuers) }
        .verify(&sent[0])
}

fn serials(path: &Path) -> Vec<u64> {
    path.issuers.iter().map(|issuer| issuer.serial_decimal().parse().unwrap()).collect()
}

#[test]
fn each_rule_gives_its_own_fault() {
    use PathFaultKind as Fault;
    use Quirk::*;
    let forbids = |name: &str| Some(Fault::NameNotPermitted(name.to_owned()));
    let unknown = || Some(Fault::UnknownCriticalExtension("1.3.9999.1".to_owned()));
    let cases: [(&[&[Quirk]], _); 18] = [
        (&[&[], &[], &[]], None),
        (&[&[], &[NotCa], &[]], Some(Fault::NotCa)),
        (&[&[NoKeyCertSign], &[]], Some(Fault::MayNotSignCertificates)),
        (&[&[PathLength(0)], &[]], None),
        (&[&[PathLength(0)], &[], &[]], Some(Fault::PathTooLong { limit: 0 })),
        (&[&[PathLength(0)], &[SelfIssued], &[]], None),
        (&[&[], &[ClientsOnly], &[]], Some(Fault::WrongPurpose(Usage::Server))),
        (&[&[UnknownCritical], &[]], unknown()),
        (&[&[], &[UnknownCritical]], unknown()),
        (&[&[], &[CriticalPolicies], &[RespelledIssuer]], None),
        (&[&[Permits("DNS:example.org")], &[], &[Name("DNS:a.Example.org")]], None),
        (&[&[Permits("DNS:ample.org")], &[Name("DNS:example.org")]], forbids("example.org")),
        (&[&[Permits("DNS:example.net")], &[]], forbids("web.example.org")),
        (&[&[Permits("DNS:example.net")], &[Name("DNS:example.net")]], None),
        (&[&[Excludes("IP:10.1.0.0/16")], &[Name("IP:10.1.2.3")]], forbids("10.1.2.3")),
        (
            &[&[Permits("email:.example.org")], &[Name("email:a@example.org")]],
            forbids("a@example.org"),
        ),
        (&[&[Permits("O:shop")], &[], &[]], None),
        (&[&[Permits("O:Shop")], &[Organization("Bank")], &[]], forbids("O=Bank, CN=ca 1")),
    ];
    for (spec, expected) in cases {
        let chain = chains::build(spec);
        let sent: String = chain[1..].iter().rev().cloned().collect();
        let path = verify(&sent, &chain[0]);
        assert_eq!(path.end, PathEnd::Anchor, "{spec:?}");
        assert_eq!(path.fault.map(|fault| fault.kind), expected, "{spec:?}");
    }
}

#[test]
fn a_valid_path_is_taken_over_an_expired_one_in_any_order() {
    let (old, new) = (Ca::from_spec(&Ca::spec("old").days(-900, -1), None), Ca::new("new"));
    let cross = new.reissued(&Ca::spec("new"), Some(&old));
    let mid = new.intermediate("mid");
    let (leaf, expired) =
        (mid.leaf("web"), mid.reissued(&Ca::spec("mid").days(-9, -1), Some(&new)));
    for sent in [[&cross.pem, &expired.pem, mid.pem()], [mid.pem(), &expired.pem, &cross.pem]] {
        let sent = leaf.pem.clone() + &sent.concat();
        for anchors in [[old.pem(), new.pem()], [new.pem(), old.pem()]] {
            assert_eq!(
                serials(&verify(&sent, &anchors.concat())),
                [mid.own.serial, new.own.serial]
            );
        }
        let by_old = verify(&sent, old.pem());
        assert_eq!(serials(&by_old), [mid.own.serial, cross.serial, old.own.serial]);
        assert!(!by_old.is_valid_at(Timestamp::now()));
    }
}

#[test]
fn only_the_signature_decides_among_many_cas_of_one_name() {
    let spec = [[Quirk::NoKeyIdentifier]; 2];
    let chains: Vec<_> = (0..120).map(|_| chains::build(&spec)).collect();
    let roots: String = chains[1..].iter().map(|chain| chain[0].as_str()).collect();
    assert_eq!(verify(&chains[119][1], &roots).issuers, parse(&chains[119][0]));
    assert_eq!(verify(&chains[0][1], &roots).end, PathEnd::MissingIssuer);

    let roots = [&IssuerIndex::new(&parse(&roots))];
    let limited = PathVerifier { max_candidates: 10, ..PathVerifier::among(&roots) };
    assert_eq!(limited.verify(&parse(&chains[119][1])[0]).end, PathEnd::TooManyCandidates);
}

#[test]
fn cas_that_all_sign_each_other_end_in_an_answer() {
    let cas: Vec<_> = (0..12).map(|number| Ca::new(&format!("ca {number}"))).collect();
    let mut sent = cas[0].issue(&Spec::new("web")).pem;
    for (number, ca) in cas.iter().enumerate() {
        for signer in cas.iter().filter(|signer| signer.pem() != ca.pem()) {
            sent += &ca.reissued(&Ca::spec(&format!("ca {number}")), Some(signer)).pem;
        }
    }
    assert_eq!(verify(&sent, Ca::new("other").pem()).end, PathEnd::TooManyCandidates);
    assert_eq!(verify(&sent, cas[0].pem()).end, PathEnd::Anchor);
}

#[test]
fn a_host_matches_its_name_its_address_or_a_wildcard_for_one_label() {
    let spec = Spec::new("web").names(&["Web.Example", "*.shop.example", "::1"]);
    let leaf = &parse(&Ca::new("root").issue(&spec).pem)[0];
    for host in ["web.example", "WEB.example.", "a.shop.example", "0::1"] {
        assert!(leaf.is_for_host(host), "{host}");
    }
    for host in ["web", "shop.example", "a.b.shop.example", "127.0.0.1", ""] {
        assert!(!leaf.is_for_host(host), "{host}");
    }
}
