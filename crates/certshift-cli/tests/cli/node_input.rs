//! What `node` is given wrong: each fault is named, the rest is renewed, and nothing is lost.

use std::fs;

use testkit::node::{PKI, RENEWED, Tree};
use testkit::{Ca, Dir, Spec};

use crate::node::{changed, node};
use crate::support::{call, tree};

/// Renews all, and returns the first problem as one text.
#[track_caller]
fn renews_all_but(files: &Tree, held_back: usize, code: &str) -> String {
    let output = node(files, "renew --all").expect(1);
    assert_eq!(
        (changed(&output).len(), output.codes()[0].as_str()),
        (RENEWED - held_back, code),
        "{}",
        output.stdout
    );
    output.json()["problems"][0].to_string()
}

#[test]
fn a_missing_or_wrong_ca_key_holds_back_only_that_cas_leaves() {
    let files = Tree::new(-1, 364);
    fs::remove_file(files.dir.join(PKI).join("ca.key")).unwrap();
    node(&files, "renew").expect(0);
    assert!(renews_all_but(&files, 6, "external-ca").contains("pki/ca.key"));
    files.dir.write(&format!("{PKI}/ca.key"), &files.etcd_ca.own.key);
    renews_all_but(&files, 6, "key-mismatch");
}

#[test]
fn an_expired_ca_signs_nothing() {
    let files =
        Tree::with_ca(Ca::from_spec(&Ca::spec("kubernetes").days(-3650, -1), None), -300, 65);
    assert!(renews_all_but(&files, 6, "expired").contains("certshift node extend"));
}

#[test]
fn a_ca_bundle_works_in_any_order_and_a_strangers_certificate_is_not_signed() {
    let files = Tree::new(-1, 364);
    files
        .dir
        .write(&format!("{PKI}/ca.crt"), Ca::new("kubernetes").pem().to_owned() + files.ca.pem());
    files.put("apiserver-kubelet-client", &Ca::new("kubernetes").issue(&Spec::new("intruder")));
    assert!(renews_all_but(&files, 1, "external-ca").contains("none of this node's CAs"));
}

#[test]
fn a_missing_or_corrupt_file_is_offered_kubeadms_command_or_else_a_backup_that_works() {
    let files = Tree::new(-1, 364);
    let (peer, scheduler) = (format!("{PKI}/etcd/peer.crt"), "etc/kubernetes/scheduler.conf");
    let good = files.dir.read(&peer);
    fs::remove_file(files.dir.join(&peer)).unwrap();
    let problem = renews_all_but(&files, 1, "unreadable");
    assert!(
        problem.contains("does not exist")
            && problem.contains("peer.key.old && kubeadm init phase certs etcd-peer --rootfs ."),
        "{problem}"
    );
    files.dir.write(&peer, good);

    let half = files.dir.read(scheduler)[..1500].to_owned();
    files.dir.write(scheduler, &half);
    let problem = renews_all_but(&files, 1, "unreadable");
    assert_eq!(files.dir.read(scheduler), half);
    let command =
        problem.split("restore it: certshift ").nth(1).unwrap().split('"').next().unwrap();
    call(&files.dir, command).expect(0);
    node(&files, "check").expect(0);
}

#[test]
fn nothing_is_changed_without_a_backup_or_while_another_run_is_at_work() {
    let files = Tree::new(-1, 364);
    files.dir.write("var/lib/certshift", "in the way");
    let before = tree(files.dir.path());
    assert_eq!(node(&files, "renew --all").expect(1).codes(), ["cannot-write"]);
    node(&files, "renew --all --backup-dir etc/kubernetes/manifests/old").expect(2);

    let lock = fs::File::open(files.dir.join("etc/kubernetes")).unwrap();
    lock.lock().unwrap();
    assert_eq!(
        node(&files, "renew --all --backup-dir other").expect(1).codes(),
        ["already-running"]
    );
    node(&files, "check").expect(0);
    assert_eq!(tree(files.dir.path()), before);
}

#[test]
fn a_link_in_the_tree_never_leads_outside_it() {
    let (files, outside) = (Tree::new(-1, 364), Dir::new());
    let inside = files.dir.join(PKI).join("apiserver.crt");
    fs::rename(&inside, outside.join("apiserver.crt")).unwrap();
    let before = tree(outside.path());
    for target in [
        outside.join("apiserver.crt"),
        format!("../../../../../../..{}/apiserver.crt", outside.path().display()).into(),
        "apiserver.crt".into(),
    ] {
        std::os::unix::fs::symlink(target, &inside).unwrap();
        renews_all_but(&files, 1, "unreadable");
        fs::remove_file(&inside).unwrap();
    }
    assert_eq!(tree(outside.path()), before);
}

#[test]
fn wrong_calls_and_wrong_places_are_refused() {
    let dir = Dir::new();
    assert!(
        call(&dir, "node check --root .")
            .expect(1)
            .stderr
            .contains("etc/kubernetes does not exist")
    );
    dir.write("etc/kubernetes/unrelated", "");
    assert!(call(&dir, "node renew --root .").expect(1).stderr.contains("holds no certificate"));
    for wrong in ["renew --all --renew-before 1d", "renew --lifetime 0", "renew --lifetime forever"]
    {
        call(&dir, &format!("node {wrong} --root .")).expect(2);
    }
    let files = Tree::new(-1, 364);
    assert!(node(&files, "rollback").expect(1).stdout.contains("holds no backup"));
    node(&files, "rollback --only nothing").expect(2);
}
