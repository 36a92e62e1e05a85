//! `node extend` on file trees.

use std::fs;

use certshift_core::duration::days;
use certshift_core::{Certificate, read};
use testkit::node::{PKI, RENEWED, Tree};
use testkit::{Ca, Spec};

use crate::node::{changed, node};
use crate::support::{certificates, strings, tree};

const CAS: [&str; 3] = ["ca", "front-proxy-ca", "etcd/ca"];

/// All three CAs end so many days from now, and the leaves `leaves_until` days from now.
fn cluster(until: i64, leaves_until: i64) -> Tree {
    let files = Tree::new(leaves_until - 365, leaves_until);
    let mut embedded = Vec::new();
    for (path, ca, name) in [
        ("ca", &files.ca, "kubernetes"),
        ("etcd/ca", &files.etcd_ca, "etcd-ca"),
        ("front-proxy-ca", &files.front_proxy_ca, "front-proxy-ca"),
    ] {
        let dated = ca.reissued(&Ca::spec(name).days(until - 3650, until), None);
        files.put(path, &dated);
        embedded.push(dated.pem);
    }
    let [old, new] = [files.ca.pem().to_owned() + files.etcd_ca.pem(), embedded.remove(0)]
        .map(testkit::forms::base64);
    for name in ["admin", "super-admin", "controller-manager", "scheduler"] {
        let path = format!("etc/kubernetes/{name}.conf");
        files.dir.write(&path, files.dir.read(&path).replace(&old, &new));
    }
    files
}

fn cas(files: &Tree) -> [Vec<Certificate>; 3] {
    CAS.map(|name| certificates(&files.dir, &format!("{PKI}/{name}.crt")))
}

fn keys(files: &Tree) -> Vec<String> {
    let names = CAS.into_iter().chain(["apiserver", "etcd/peer"]);
    names.map(|name| files.dir.read(&format!("{PKI}/{name}.key"))).collect()
}

fn cas_in_admin_conf(files: &Tree) -> Vec<Certificate> {
    let text = files.dir.read("etc/kubernetes/admin.conf");
    let data = text.lines().find_map(|it| it.trim().strip_prefix("certificate-authority-data: "));
    read::Contents::parse("", &read::base64(data.unwrap()).unwrap(), None).unwrap().certificates
}

fn statuses(files: &Tree) -> Vec<String> {
    strings(&node(files, "check").json()["certificates"], "status")
}

#[test]
fn expired_cas_and_leaves_come_back_with_the_same_keys_and_then_nothing_is_written() {
    let files = cluster(-1, -1);
    let (old_cas, old_keys) = (cas(&files), keys(&files));
    assert_eq!(statuses(&files), ["expired"; RENEWED + CAS.len()]);

    assert_eq!(changed(&node(&files, "extend").expect(0)).len(), RENEWED);
    node(&files, "check").expect(0);
    assert_eq!((statuses(&files), keys(&files)), (vec!["ok".to_owned(); 14], old_keys));
    for (new, old) in cas(&files).iter().zip(&old_cas) {
        assert!(new.len() == 1 && new[0].is_same_ca(&old[0]));
        assert_eq!(new[0].validity().lifetime(), days(3650));
    }
    assert_eq!(cas_in_admin_conf(&files), cas(&files)[0]);

    let before = tree(files.dir.path());
    assert!(changed(&node(&files, "extend").expect(0)).is_empty());
    assert_eq!(tree(files.dir.path()), before);
}

#[test]
fn only_the_leaves_that_their_ca_had_cut_short_are_renewed() {
    let files = cluster(40, 20);
    assert!(changed(&node(&files, "extend --lifetime 100d").expect(0)).is_empty());
    node(&files, "renew --all").expect(0);
    assert_eq!(changed(&node(&files, "extend --lifetime 2y").expect(0)).len(), RENEWED);
    assert_eq!(cas(&files).map(|it| it[0].validity().lifetime()), [days(730); 3]);
    node(&files, "check").expect(0);
}

#[test]
fn the_kubelets_expired_certificate_comes_back_too() {
    let files = cluster(-1, -1);
    files.add_kubelet(&files.ca.issue(&Spec::new("node").days(-366, -1)));
    assert!(changed(&node(&files, "extend").expect(0)).contains(&"kubelet-client".to_owned()));
    node(&files, "check").expect(0);
}

#[test]
fn a_ca_is_never_shortened_and_another_ca_in_its_file_stays() {
    let (files, path) = (cluster(400, 300), format!("{PKI}/ca.crt"));
    let (own, other) = (files.dir.read(&path), Ca::new("people"));
    files.dir.write(&path, format!("# ours\n{own}{}", other.pem()));
    let before = cas(&files);
    node(&files, "extend --lifetime 1y").expect(0);
    assert_eq!(cas(&files), before);

    node(&files, "extend").expect(0);
    let new = &cas(&files)[0][0];
    assert_eq!(new.validity().lifetime(), days(3650));
    assert_eq!(files.dir.read(&path), format!("# ours\n{}{}", new.to_pem(), other.pem()));
}

#[test]
fn a_dry_run_lists_the_files_of_the_real_run_and_writes_nothing() {
    let files = cluster(-1, -1);
    let before = tree(files.dir.path());
    let planned = node(&files, "extend --dry-run").expect(0);
    assert_eq!(tree(files.dir.path()), before);
    let done = node(&files, "extend").expect(0);
    assert_eq!(changed(&planned), changed(&done));
    assert_eq!(planned.json()["edited"], done.json()["edited"]);
    assert_eq!(done.json()["edited"].as_array().unwrap().len(), CAS.len());
}

#[test]
fn a_cluster_ca_that_this_node_cannot_sign_is_refused_and_nothing_is_written() {
    type Damage = fn(&Tree);
    let cases: [(Damage, &str); 4] = [
        (|it| fs::remove_file(it.dir.join(PKI).join("ca.key")).unwrap(), "external-ca"),
        (|it| drop(it.dir.write(&format!("{PKI}/ca.key"), &it.etcd_ca.own.key)), "key-mismatch"),
        (|it| drop(it.dir.write(&format!("{PKI}/ca.key"), "damaged")), "unreadable"),
        (|it| it.put("ca", &Ca::new("company").intermediate("kubernetes").own), "external-ca"),
    ];
    for (damage, code) in cases {
        let files = cluster(-1, -1);
        damage(&files);
        let before = tree(&files.dir.join("etc"));
        let output = node(&files, "extend");
        assert_eq!((output.status != 0, output.codes()), (true, vec![code.to_owned()]));
        assert_eq!(tree(&files.dir.join("etc")), before, "{code}");
        assert_eq!(node(&files, "rollback --list").json()["backups"], serde_json::json!([]));
    }
}

#[test]
fn another_ca_without_its_key_is_left_out_and_named() {
    let files = cluster(40, 20);
    fs::remove_file(files.dir.join(PKI).join("front-proxy-ca.key")).unwrap();
    let (before, output) = (cas(&files), node(&files, "extend").expect(0));
    assert!(output.stderr.contains("the front-proxy CA is left out"), "{}", output.stderr);
    let is_kept: Vec<_> = cas(&files).iter().zip(&before).map(|(new, old)| new == old).collect();
    assert_eq!(is_kept, [false, true, false]);
}

#[test]
fn a_lifetime_out_of_range_is_refused() {
    let files = cluster(40, 20);
    let before = tree(files.dir.path());
    for (lifetime, reason) in
        [("18m", "m means minutes"), ("89d", "from 90d to 100y"), ("101y", "the limit of 100y")]
    {
        let output = node(&files, &format!("extend --lifetime {lifetime}")).expect(2);
        assert!(output.stderr.contains(reason), "{}", output.stderr);
    }
    assert_eq!(tree(files.dir.path()), before);
}

#[test]
fn a_rollback_restores_the_leaves_from_before_an_extension_and_keeps_the_longer_cas() {
    let files = cluster(100, 20);
    node(&files, "renew --all").expect(0);
    let leaf = || certificates(&files.dir, &format!("{PKI}/apiserver.crt"));
    let (old_leaf, old_ca) = (leaf(), files.dir.read(&format!("{PKI}/ca.crt")));
    let backup = node(&files, "extend").expect(0).json()["backup"].as_str().unwrap().to_owned();
    let saved = fs::read_dir(files.dir.join(&backup)).unwrap();
    let mut saved = saved.filter_map(|entry| fs::read_to_string(entry.unwrap().path()).ok());
    assert!(saved.any(|text| text == old_ca), "the backup has the CA's old certificate");

    let extended = cas(&files);
    assert_ne!(leaf(), old_leaf);
    let id = backup.rsplit('/').next().unwrap();
    assert_eq!(changed(&node(&files, &format!("rollback {id}")).expect(0)).len(), RENEWED);
    assert_eq!(cas_in_admin_conf(&files), extended[0]);
    assert_eq!((leaf(), cas(&files)), (old_leaf, extended));
}
