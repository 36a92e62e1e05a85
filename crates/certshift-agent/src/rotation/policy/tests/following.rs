use certshift_core::issue::Issued;
use certshift_core::{Code, Problem};
use certshift_node::{Rotation, Signed, Step};
use testkit::Ca;

use super::fixtures::*;
use crate::rotation::policy::following::{Following, Published, decide};

fn state(counter: u64, signers: &[&Issued]) -> Signed<Rotation> {
    let keys: Vec<_> = signers.iter().map(|it| it.key.clone()).collect();
    Signed::new(Rotation { counter, ..rotation(Step::Wait) }, &keys).unwrap()
}

fn damage() -> Problem {
    problem(Code::DamagedState, "the ConfigMap")
}

#[test]
fn a_state_that_is_missing_or_unreadable_is_never_followed() {
    let (own, foreign) = (state(7, &[&CLUSTER_CA.old]), state(7, &[&ETCD_CA.old]));
    let cas = [CLUSTER_CA.old.certificate.clone()];
    for (published, journal, expected) in [
        (Published::Missing, None, Following::Nothing),
        (Published::Missing, Some(&own), Following::Restore),
        (Published::Missing, Some(&foreign), Following::Nothing),
        (Published::Damaged(damage()), None, Following::Unreadable(damage())),
        (Published::Damaged(damage()), Some(&own), Following::Restore),
        (Published::Damaged(damage()), Some(&foreign), Following::Unreadable(damage())),
        (Published::Newer(damage()), Some(&own), Following::Unreadable(damage())),
    ] {
        assert_eq!(decide(published, journal, &cas), expected);
    }
}

#[test]
fn a_state_is_followed_only_if_a_trusted_ca_has_signed_it_and_it_is_not_replayed() {
    let (old, new, namesake) =
        (&CLUSTER_CA.old, &CLUSTER_CA.new, issued(&Ca::new("kubernetes").own));
    let own = state(7, &[old, new]);
    let edited = |from: &str, to: &str| {
        let text = state(8, &[old]).encode();
        assert!(text.contains(from));
        Signed::decode("", &text.replace(from, to), "").unwrap()
    };
    // The CA that the node trusts. `None` means that the state is accepted.
    let cases = [
        (state(8, &[old]), old, None),
        (state(7, &[old]), old, None),
        (state(99, &[old, new]), old, None),
        (state(8, &[old, new]), new, None),
        (state(6, &[old]), old, Some(Following::Restore)),
        (state(6, &[]), old, Some(Following::Restore)),
        (state(8, &[]), old, Some(Following::Unsigned)),
        (state(8, &[&namesake]), old, Some(Following::Unsigned)),
        (state(8, &[&ETCD_CA.old]), old, Some(Following::Unsigned)),
        // A state cannot vouch for itself by naming its signer as the new CA.
        (state(8, &[new]), old, Some(Following::Unsigned)),
        (state(8, &[old]), new, Some(Following::Unsigned)),
        (edited(r#"\"wait\""#, r#"\"distrust\""#), old, Some(Following::Unsigned)),
        (edited(r#"\"counter\":8"#, r#"\"counter\":9"#), old, Some(Following::Unsigned)),
    ];
    for (index, (published, trusted, expected)) in cases.into_iter().enumerate() {
        let (published, cas) = (Box::new(published), [trusted.certificate.clone()]);
        let following = decide(Published::State(published.clone()), Some(&own), &cas);
        assert_eq!(following, expected.unwrap_or(Following::Accept(published)), "case {index}");
    }
}

#[test]
fn the_counter_of_a_journal_from_before_a_change_by_hand_does_not_count() {
    let (published, cas) = (state(1, &[&CLUSTER_CA.new]), [CLUSTER_CA.new.certificate.clone()]);
    for journal in [None, Some(&state(7, &[&CLUSTER_CA.old]))] {
        let following = decide(Published::State(published.clone().into()), journal, &cas);
        assert_eq!(following, Following::Accept(published.clone().into()));
    }
}
