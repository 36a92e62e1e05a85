//! Extending and replacing a root CA, and moving its leaves to the successor.

use std::time::Duration;

use certshift_core::duration::days;
use certshift_core::issue::{self, Issued, Reissue, Successor};
use certshift_core::read::{Contents, certificate_in};
use certshift_core::{Certificate, Code, Trust, Usage};
use jiff::Timestamp;
use rustls::pki_types::UnixTime;
use testkit::chains::{self, Quirk};
use testkit::{Ca, KeyKind, Leaf, Spec};

const YEAR: Duration = days(365);

pub(crate) fn issued(leaf: &Leaf) -> Issued {
    let mut contents = Contents::parse("", leaf.combined().as_bytes(), None).unwrap();
    Issued { certificate: contents.certificates.remove(0), key: contents.keys.remove(0) }
}

fn root(from: i64, until: i64, key: KeyKind) -> Ca {
    Ca::from_spec(&Ca::spec("kubernetes").days(from, until).key(key), None)
}

/// Whether rustls accepts `chain`, which begins with the leaf, if it trusts only `root`.
fn accepts(root: &Certificate, chain: &[&Certificate]) -> bool {
    let above: Vec<_> = chain[1..].iter().map(|it| it.der().clone()).collect();
    let trust = Trust::new([root.clone()], []);
    trust.verify(Usage::Server, chain[0].der(), &above, UnixTime::now()).is_ok()
}

fn moved(old: &Certificate, issuer: &Certificate, to: &Issued) -> Result<Certificate, Code> {
    issue::reissue(Reissue { old, issuer, new_key: None }, to, YEAR * 20, Timestamp::now())
        .map_err(|problem| problem.code)
}

#[test]
fn an_expired_root_is_extended_and_accepts_its_old_leaves_again() {
    for kind in [KeyKind::Rsa, KeyKind::P256, KeyKind::P384, KeyKind::Ed25519] {
        let (ca, now) = (root(-3650, -1, kind), Timestamp::now());
        let (old, leaf) = (issued(&ca.own), issued(&ca.leaf("api")).certificate);
        let new = issue::extend(&old, YEAR * 30, now).unwrap();
        assert!(new.is_root() && new.is_same_ca(&old.certificate), "{kind:?}");
        assert_eq!(new.key_id(), old.certificate.key_id());
        assert_ne!(new.serial(), old.certificate.serial());
        assert_eq!(new.validity().lifetime(), YEAR * 30);
        assert_eq!([accepts(&old.certificate, &[&leaf]), accepts(&new, &[&leaf])], [false, true]);
    }
}

#[test]
fn a_root_is_neither_extended_nor_replaced_with_the_key_of_another() {
    let [own, other] = [(); 2].map(|()| issued(&Ca::new("kubernetes").own));
    let (wrong, now) = (Issued { key: other.key, ..own }, Timestamp::now());
    assert_eq!(issue::extend(&wrong, YEAR, now).unwrap_err().code, Code::CannotIssue);
    assert_eq!(issue::successor(&wrong, YEAR, now).err().unwrap().code, Code::CannotIssue);
}

#[test]
fn old_clients_accept_the_successors_leaves_only_with_the_cross_signed_certificate() {
    for kind in [KeyKind::Rsa, KeyKind::P256, KeyKind::P384] {
        let ca = root(-1, 100, kind);
        let (old, old_leaf) = (issued(&ca.own), issued(&ca.leaf("api")).certificate);
        let Successor { authority, cross_signed } =
            issue::successor(&old, YEAR, Timestamp::now()).unwrap();
        assert!(authority.key != old.key && authority.key.algorithm() == old.key.algorithm());

        let leaf = moved(&old_leaf, &old.certificate, &authority).unwrap();
        let (old, new, cross) = (&old.certificate, &authority.certificate, &cross_signed);
        assert!(new.is_root() && cross.is_same_ca(new) && cross.serial() != new.serial());
        assert!(new.key_id().is_some() && new.key_id() != old.key_id());
        assert_eq!([cross.issuer_key_id(), leaf.issuer_key_id()], [old.key_id(), new.key_id()]);
        assert_eq!(cross.validity().not_after, old.validity().not_after);
        assert_eq!(leaf.validity().not_after, new.validity().not_after);
        assert_eq!((leaf.subject(), leaf.alt_names()), (old_leaf.subject(), old_leaf.alt_names()));
        for (index, (trusted, chain, expected)) in [
            (old, vec![&leaf, cross], true),
            (old, vec![&leaf], false),
            (new, vec![&leaf], true),
            (new, vec![&leaf, cross], true),
            (new, vec![&old_leaf, old, cross], false),
        ]
        .into_iter()
        .enumerate()
        {
            assert_eq!(accepts(trusted, &chain), expected, "{kind:?}, case {index}");
        }
    }
}

#[test]
fn a_successors_name_has_one_time_stamp_and_fits_a_common_name() {
    let now = "2030-01-02T03:04:05Z".parse().unwrap();
    for (old, stem) in [
        ("kubernetes", "kubernetes"),
        ("kubernetes@20200101T000000Z", "kubernetes"),
        (&"é".repeat(64), &"é".repeat(47)),
    ] {
        let new = issue::successor(&issued(&Ca::new(old).own), YEAR, now).unwrap().authority;
        let names: Vec<_> = new.certificate.subject().values("CN").collect();
        assert_eq!(names, [format!("{stem}@20300102T030405Z")]);
    }
}

#[test]
fn only_a_ca_that_allows_another_below_it_can_cross_sign() {
    for (quirks, expected) in [
        (vec![], true),
        (vec![Quirk::PathLength(1)], true),
        (vec![Quirk::PathLength(0)], false),
        (vec![Quirk::NotCa], false),
    ] {
        let root = certificate_in(chains::build(&[quirks.clone(), vec![]])[0].as_bytes()).unwrap();
        assert_eq!(issue::can_cross_sign(&root), expected, "{quirks:?}");
    }
}

#[test]
fn the_successor_never_signs_the_old_ca_or_a_strangers_certificate() {
    let (ca, namesake) = (Ca::new("kubernetes"), Ca::new("kubernetes"));
    let old = issued(&ca.own);
    let new = issue::successor(&old, YEAR, Timestamp::now()).unwrap().authority;
    let expired = issued(&root(-9, -1, KeyKind::P256).own);
    for (certificate, authority, code) in [
        (&ca.own, &new, Code::CannotIssue),
        (&ca.intermediate("below").own, &new, Code::CannotIssue),
        (&namesake.leaf("admin"), &new, Code::ExternalCa),
        (&ca.leaf("admin"), &expired, Code::Expired),
    ] {
        assert_eq!(moved(&issued(certificate).certificate, &old.certificate, authority), Err(code));
    }
}

#[test]
fn a_leaf_moves_with_a_new_key() {
    let (ca, new) = (Ca::new("old"), issued(&Ca::new("new").own));
    let old = issued(&ca.issue(&Spec { client_only: true, ..Spec::new("admin") }));
    let (issuer, key) = (issued(&ca.own).certificate, issue::key_like(&old.key).unwrap());
    let request = Reissue { old: &old.certificate, issuer: &issuer, new_key: Some(&key) };
    let leaf = issue::reissue(request, &new, YEAR, Timestamp::now()).unwrap();
    assert!(key.belongs_to(&leaf) && !old.key.belongs_to(&leaf));
    assert!(leaf.is_issued_by(&new.certificate) && !leaf.is_issued_by(&issuer));
    assert_eq!((leaf.usages(), leaf.validity().lifetime()), (&[Usage::Client][..], YEAR));
}

/// `openssl x509 -req` makes such a certificate. The file has the leaf and then its CA.
#[test]
fn a_version_1_leaf_keeps_its_groups_and_becomes_version_3_when_it_moves() {
    let sample = Contents::parse("", include_bytes!("../version1-leaf.pem"), None).unwrap();
    let new = issued(&Ca::new("new").own);
    let leaf = moved(&sample.certificates[0], &sample.certificates[1], &new).unwrap();
    assert_eq!(leaf.subject().values("O").collect::<Vec<_>>(), ["ops", "dev"]);
    assert!(accepts(&new.certificate, &[&leaf]));
}
