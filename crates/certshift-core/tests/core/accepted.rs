//! What the CA names in a request for a client certificate show.

use std::collections::BTreeSet;

use certshift_core::Certificate;
use certshift_core::gate::Seen;
use certshift_core::read::Contents;
use certshift_core::rotation::{KnownCas, RetiredCa};
use jiff::Timestamp;
use testkit::Ca;

fn ca(name: &str) -> Certificate {
    Contents::parse("", Ca::new(name).pem().as_bytes(), None).unwrap().certificates.remove(0)
}

fn retired(name: &str, was_compromised: bool) -> RetiredCa {
    RetiredCa { certificate: ca(name), was_compromised }
}

#[test]
fn a_name_counts_only_if_it_is_ours_and_belongs_to_one_ca() {
    // The last trusted CA is the newest. Lists are separated by a bar.
    for (trusted, gone, lists, has_newest, still_trusted) in [
        ("old new", "", "old new", Some(true), 0),
        ("old new", "", "old other", Some(false), 0),
        ("old new", "", "old new|old", Some(false), 0),
        ("old new", "", "old new|other|", Some(true), 0),
        ("old new", "", "other", None, 0),
        ("old new", "", "", None, 0),
        ("same same", "", "same", None, 0),
        ("old same same", "", "old", Some(false), 0),
        ("new", "old older", "old new", Some(true), 1),
        ("new", "old older", "new|older old new", Some(true), 2),
        ("new", "old", "OLD", Some(false), 1),
        ("same", "same", "same", None, 0),
    ] {
        let cas: Vec<_> = trusted.split_whitespace().map(ca).collect();
        let retired: Vec<_> = gone.split_whitespace().map(|name| retired(name, false)).collect();
        let named: Vec<BTreeSet<_>> = (lists.split('|'))
            .map(|list| list.split_whitespace().map(|name| ca(name).subject().id()).collect())
            .collect();
        let newest = cas.last().unwrap().fingerprint();
        let accepted = KnownCas { newest, trusted: &cas, retired: &retired }.accepted_by(&named);
        let found = match accepted.trust {
            Seen::Is(ids) => Some(ids.contains(&newest)),
            _ => None,
        };
        assert_eq!(
            (found, accepted.retired.len()),
            (has_newest, still_trusted),
            "{trusted}: {lists}"
        );
    }
}

#[test]
fn the_list_of_retired_cas_is_bounded_and_forgets_a_compromised_one_last() {
    let (leaked, adopted_again) = (retired("leaked", true), retired("again", false));
    let known = [RetiredCa { was_compromised: false, ..leaked.clone() }, adopted_again.clone()];
    let leaving = (0..20).map(|number| retired(&number.to_string(), false)).chain([leaked.clone()]);
    let list =
        RetiredCa::list_after(&known, leaving, &[adopted_again.certificate], Timestamp::now());
    assert_eq!((list.len(), &list[0]), (16, &leaked));
    assert_eq!(list[1].certificate.subject().short(), "CN=5");
    assert_eq!(RetiredCa::list_after(&list, [], &[], Timestamp::MAX), []);
}
