use certshift_core::Code;
use certshift_node::{Signer, Step};

use super::fixtures::*;
use crate::rotation::policy::ca_expiry::{expiries, expiring};
use crate::rotation::records::Action;

#[test]
fn a_ca_that_expires_within_30_days_on_any_node_is_a_problem() {
    for (expires, expected) in [
        (in_days(31), None),
        (in_days(29), Some(Code::Expiring)),
        (minutes_ago(1), Some(Code::Expired)),
    ] {
        let mut cluster = Cluster::new(None);
        cluster.facts("cp1", Signer::Etcd).expires = Some(in_days(3650));
        cluster.facts("cp2", Signer::Etcd).expires = Some(expires);
        let problems = expiring(&expiries(&cluster.members, None), None, now());
        assert_eq!(Vec::from_iter(problems.iter().map(|it| it.code)), Vec::from_iter(expected));
        assert!(problems.iter().all(|it| it.source == "the etcd CA on cp2"), "{problems:?}");
    }
}

#[test]
fn the_old_expiry_is_given_once_another_certificate_signs() {
    let [old, new] =
        [&CLUSTER_CA.old, &CLUSTER_CA.new].map(|it| it.certificate.validity().not_after);
    for (state, expires, expected) in [
        (rotation(Step::Trust), old, None),
        (rotation(Step::Wait), new, Some(old)),
        (extension(Step::Done), new, Some(old)),
        (aborting(Step::Switch), new, None),
    ] {
        let mut cluster = Cluster::new(state);
        cluster.facts("cp1", Signer::Cluster).expires = Some(expires);
        assert_eq!(expiries(&cluster.members, cluster.rotation.as_ref())[0].old_expires, expected);
    }
}

#[test]
fn only_force_finishes_a_rotation_whose_new_ca_expires_soon() {
    for (days, is_forced, expected) in
        [(31, false, None), (29, false, Some(Code::Expiring)), (29, true, None)]
    {
        let ca = testkit::Ca::from_spec(&testkit::Ca::spec("ca").days(-1, days), None);
        let mut state = rotation(Step::Wait);
        state.cas.get_mut(&Signer::FrontProxy).unwrap().new = issued(&ca.own).certificate;
        let refusal = Cluster::new(state).admit(Action::Finish { is_forced }, "").err();
        assert_eq!(refusal.map(|it| it[0].code), expected, "{days}");
    }
}

#[test]
fn no_abort_goes_back_to_a_ca_that_has_expired() {
    for (step, days, expected) in [
        (Step::Wait, 1, None),
        (Step::Wait, -1, Some(Code::Expired)),
        (Step::Switch, -1, Some(Code::Expired)),
        (Step::Trust, -1, None),
    ] {
        let ca = testkit::Ca::from_spec(&testkit::Ca::spec("ca").days(-9, days), None);
        let mut state = rotation(step);
        state.cas.get_mut(&Signer::Etcd).unwrap().old = issued(&ca.own).certificate;
        let refusal = Cluster::new(state).admit(Action::Abort, "").err();
        assert_eq!(refusal.map(|it| it[0].code), expected, "{step:?} {days}");
    }
}
