//! A node must still read the journal that an earlier release has left in mid-rotation.

use certshift_core::{Code, Problem};
use jiff::Timestamp;
use testkit::Dir;

use super::journal::Journal;
use super::key_ring::KeyRing;
use super::signer::Signer;
use super::step::Step;
use crate::node::KubeadmNode;
use crate::root::NodeRoot;

/// The journal of the node `one`, with every optional field set. Its keys were made for this test.
const VERSION_1: &str = include_str!("samples/journal-v1.json");

#[test]
fn a_version_1_journal_opens_with_its_signatures_and_keys() {
    let journal = read(VERSION_1).unwrap().unwrap();
    let (rotation, local) = (journal.rotation(), &journal.local);
    assert_eq!((rotation.step, rotation.turn.as_deref()), (Step::Wait, Some("worker")));
    assert_eq!(rotation.signers, [Signer::Cluster, Signer::ServiceAccount].into());
    assert_eq!(local.begun.as_ref().map(|it| it.step), Some(Step::Kubelets));
    assert!(local.tokens_switched.is_some() && local.volumes_updated.is_some());

    let (cas, token_key) = (&rotation.cas[&Signer::Cluster], rotation.token_key.as_ref().unwrap());
    assert!(rotation.cross_signed[0].is_issued_by(&cas.old));
    for (ca, public) in [(&cas.old, &token_key.old), (&cas.new, &token_key.new)] {
        assert!(journal.state.is_signed_by([ca]));
        assert!(local.keys.issuer(ca).is_some() && local.keys.private_half(public).is_some());
    }
}

#[test]
fn version_1_sealed_keys_open_with_the_journals_one_time_key() {
    let mut journal = read(VERSION_1).unwrap().unwrap();
    let (keys, state) = (std::mem::take(&mut journal.local.keys), journal.state.clone());
    assert_ne!(keys, KeyRing::default());
    let local = Journal::following(Some(journal), state, "one", Timestamp::now()).local;
    assert_eq!(local.keys, keys);
    assert!(local.recipient.is_none());
}

#[test]
fn a_journal_that_is_cut_off_or_from_a_later_release_is_refused() {
    for (text, words) in [
        (VERSION_1.split_at(VERSION_1.len() / 2).0, "is damaged"),
        (&VERSION_1.replacen(r#""version": 1"#, r#""version": 2"#, 1), "has format version 2"),
    ] {
        let problem = read(text).err().unwrap();
        assert_eq!(problem.code, Code::DamagedState);
        assert!(problem.message.contains(words), "{problem}");
    }
}

fn read(text: &str) -> Result<Option<Journal>, Problem> {
    let dir = Dir::new();
    dir.write("var/lib/certshift/rotation.json", text);
    Journal::read(&KubeadmNode {
        root: NodeRoot::new(dir.path()),
        is_live: false,
        backup_dir: None,
    })
}
