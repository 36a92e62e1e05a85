use std::time::Duration;

use certshift_core::issue::{self, LeafSpec};
use certshift_core::{Code, Usage, duration};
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
