//! `node` on file trees.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

use serde_json::Value;
use testkit::node::{PKI, RENEWED, Tree};
use testkit::{Ca, Output, Spec, forms};

use crate::support::{call, certificates, strings, tree};

#[track_caller]
pub(crate) fn node(tree: &Tree, arguments: &str) -> Output {
    call(&tree.dir, &format!("node {arguments} --root . -o json"))
}

#[track_caller]
pub(crate) fn changed(output: &Output) -> Vec<String> {
    strings(&output.json()["changed"], "name")
}

fn listed(tree: &Tree, name: &str) -> Value {
    node(tree, "check").json()["certificates"]
        .as_array()
        .unwrap()
        .iter()
        .find(|listed| listed["name"] == name)
        .unwrap()
        .clone()
}

fn fingerprints(tree: &Tree) -> Vec<String> {
    let mut all = strings(&node(tree, "check").json()["certificates"], "sha256");
    all.sort();
    all
}

#[test]
fn what_is_due_is_renewed_and_then_nothing_is_written() {
    let cases = [
        ((-270, 95), "", 0),
        ((-280, 85), "", RENEWED),
        ((-19, 11), "", 0),
        ((-21, 9), "", RENEWED),
        ((-400, -35), "", RENEWED),
        ((-270, 95), "--renew-before 100d", RENEWED),
        ((-280, 85), "--renew-before 30d", 0),
    ];
    for ((from, until), flags, count) in cases {
        let files = Tree::new(from, until);
        assert_eq!(
            node(&files, &format!("check {}", flags.replace("renew-before", "warn"))).codes().len(),
            count
        );
        let before = tree(files.dir.path());
        assert_eq!(
            changed(&node(&files, &format!("renew --dry-run {flags}")).expect(0)).len(),
            count
        );
        assert_eq!(tree(files.dir.path()), before);

        assert_eq!(
            changed(&node(&files, &format!("renew {flags}")).expect(0)).len(),
            count,
            "{from} to {until} {flags}"
        );
        let before = tree(files.dir.path());
        assert_eq!(changed(&node(&files, &format!("renew {flags}")).expect(0)).len(), 0);
        assert_eq!(tree(files.dir.path()), before);
    }
}

#[test]
fn only_the_certificate_changes_in_each_file() {
    let files = Tree::new(-1, 364);
    let (dir, path) = (&files.dir, format!("{PKI}/apiserver.crt"));
    let old = certificates(dir, &path).remove(0);
    dir.write(
        &path,
        format!("# for the API\n{}{}", dir.read(&path), files.ca.pem()).replace('\n', "\r\n"),
    );
    fs::set_permissions(dir.join(&path), fs::Permissions::from_mode(0o640)).unwrap();
    fs::rename(dir.join("etc/kubernetes/admin.conf"), dir.join("elsewhere.conf")).unwrap();
    symlink("/elsewhere.conf", dir.join("etc/kubernetes/admin.conf")).unwrap();
    let (text, kubeconfig, key) =
        (dir.read(&path), dir.read("elsewhere.conf"), dir.read(&format!("{PKI}/apiserver.key")));
    let inode = dir.join(&path).metadata().unwrap().ino();

    node(&files, "renew --all --lifetime 2y").expect(0);
    let new = certificates(dir, &path).remove(0);
    assert_eq!(
        dir.read(&path),
        text.replace(&old.to_pem().replace('\n', "\r\n"), &new.to_pem().replace('\n', "\r\n"))
    );
    assert!(
        new.serial() != old.serial()
            && new.subject() == old.subject()
            && new.validity().lifetime() == certshift_core::duration::days(730)
    );
    let metadata = dir.join(&path).metadata().unwrap();
    assert_eq!(
        (
            metadata.mode() & 0o777,
            metadata.ino() == inode,
            dir.read(&format!("{PKI}/apiserver.key"))
        ),
        (0o640, false, key)
    );

    let renewed = dir.read("elsewhere.conf");
    let differing: Vec<_> =
        renewed.lines().zip(kubeconfig.lines()).filter(|(new, old)| new != old).collect();
    assert!(
        differing.len() == 1
            && differing[0].0.starts_with("    client-certificate-data: ")
            && dir.join("etc/kubernetes/admin.conf").is_symlink()
    );
}

#[test]
fn no_leaf_outlives_its_ca_and_one_that_cannot_be_extended_is_reported() {
    let files =
        Tree::with_ca(Ca::from_spec(&Ca::spec("kubernetes").days(-3600, 40), None), -350, 15);
    assert_eq!(node(&files, "renew").expect(0).codes(), ["expiring"]);
    assert_eq!(listed(&files, "apiserver")["not_after"], listed(&files, "ca")["not_after"]);
    assert!(
        listed(&files, "etcd-peer")["not_after"].as_str()
            > listed(&files, "ca")["not_after"].as_str()
    );

    let output = node(&files, "renew --renew-before 90d").expect(1);
    assert!(
        changed(&output).is_empty()
            && output.stdout.contains("no leaf may outlive, so apiserver, "),
        "{}",
        output.stdout
    );
}

#[test]
fn paths_come_from_the_manifests_and_an_external_etcds_client_is_listed() {
    let files = Tree::new(-1, 364);
    let dir = &files.dir;
    fs::rename(dir.join(PKI), dir.join("etc/kubernetes/ssl")).unwrap();
    fs::remove_dir_all(dir.join("etc/kubernetes/ssl/etcd")).unwrap();
    let client = files.etcd_ca.issue(&Spec::new("node-cp1").days(-300, 10));
    for (name, text) in
        [("ca.pem", files.etcd_ca.pem()), ("node.pem", &client.pem), ("node-key.pem", &client.key)]
    {
        dir.write(&format!("etc/ssl/etcd/{name}"), text);
    }
    dir.write(
        "etc/kubernetes/manifests/kube-apiserver.yaml",
        "metadata: {name: kube-apiserver}\nspec:\n  containers:\n  - name: kube-apiserver\n    command: [kube-apiserver, --tls-cert-file, /in/apiserver.crt]\n\
         \x20   args: [--etcd-cafile=/etcd/ca.pem, --etcd-certfile=/etcd/node.pem, --etcd-keyfile=/etcd/node-key.pem]\n\
         \x20   volumeMounts: [{name: a, mountPath: /in, subPath: ssl}, {name: b, mountPath: /etcd}]\n\
         \x20 volumes: [{name: a, hostPath: {path: /etc/kubernetes}}, {name: b, hostPath: {path: /etc/ssl/etcd}}]\n",
    );
    let etcd_client = listed(&files, "apiserver-etcd-client");
    assert_eq!(
        [&etcd_client["source"], &etcd_client["status"], &etcd_client["renewed_by"]],
        ["./etc/ssl/etcd/node.pem", "expiring", "external"]
    );
    let output = node(&files, "renew --all").expect(1);
    assert_eq!((changed(&output).len(), &output.codes()[0]), (7, &"external-ca".to_owned()));

    dir.write("etc/ssl/etcd/ca-key.pem", &files.etcd_ca.own.key);
    assert_eq!(changed(&node(&files, "renew").expect(0)), ["apiserver-etcd-client"]);
    assert_eq!(
        changed(&node(&files, "renew --all --lifetime 100d").expect(0)).len(),
        7,
        "it is not shortened"
    );
}

#[test]
fn the_kubelets_certificate_is_left_to_it_until_it_has_failed_to_rotate() {
    for (until, is_renewed) in [(40, false), (-1, true)] {
        let files = Tree::new(-1, 364);
        files.add_kubelet(&files.ca.issue(&Spec::new("node").days(until - 365, until)));
        let serving = Ca::new("cp1-ca").issue(&Spec::new("cp1").days(-366, -1));
        files.dir.write("var/lib/kubelet/pki/kubelet.crt", &serving.pem);
        files.dir.write("var/lib/kubelet/pki/kubelet.key", &serving.key);
        let old = files.dir.read("var/lib/kubelet/pki/kubelet-client-old.pem");

        let output = node(&files, "renew --all").expect(0);
        assert_eq!(
            (changed(&output).contains(&"kubelet-client".to_owned()), output.codes()),
            (is_renewed, vec!["expired".to_owned()])
        );
        assert_eq!(
            [
                listed(&files, "kubelet-client")["status"].clone(),
                listed(&files, "kubelet-server")["status"].clone()
            ],
            ["ok", "expired"]
        );
        assert_eq!(files.dir.read("var/lib/kubelet/pki/kubelet-client-old.pem"), old);
    }
}

#[test]
fn stray_manifests_and_outdated_copies_of_admin_conf_are_pointed_out() {
    let files = Tree::new(-1, 364);
    let pod = "metadata: {name: vip}\nspec: {containers: [{name: vip}]}";
    for (name, text) in [
        ("vip.yaml", pod),
        ("a-copy.yaml", pod),
        ("vip.yaml.bak", pod),
        ("notes", "x"),
        (".hidden", "x"),
        ("old/vip.yaml", pod),
    ] {
        files.dir.write(&format!("etc/kubernetes/manifests/{name}"), text);
    }
    files.dir.write("home/ops/.kube/config", files.dir.read("etc/kubernetes/admin.conf"));
    files.dir.write(
        "root/.kube/config",
        files.kubeconfig(&Ca::new("kubernetes").issue(&Spec::new("admin").days(-9, 9))),
    );
    let flagged = |output: Output| {
        strings(&output.json()["problems"], "source")
            .join(" ")
            .replace("./etc/kubernetes/manifests/", "")
    };
    assert_eq!(flagged(node(&files, "check").expect(1)), "a-copy.yaml notes vip.yaml.bak");
    assert!(
        flagged(node(&files, "renew --all").expect(0))
            .ends_with("vip.yaml.bak ./home/ops/.kube/config")
    );
}

#[test]
fn a_rollback_restores_the_files_and_repeating_it_changes_nothing() {
    let files = Tree::new(-1, 364);
    let (before, admin) = (fingerprints(&files), files.dir.read("etc/kubernetes/admin.conf"));
    let backup = files.dir.join(node(&files, "renew --all").json()["backup"].as_str().unwrap());
    let modes = [backup.parent().unwrap(), &backup, &backup.join("admin.conf")]
        .map(|path| path.metadata().unwrap().mode() & 0o777);
    assert_eq!(
        (modes, backup.join("apiserver").metadata().unwrap().nlink()),
        ([0o700, 0o700, 0o600], 1)
    );

    assert_eq!(changed(&node(&files, "rollback --dry-run").expect(0)).len(), RENEWED);
    assert_eq!(changed(&node(&files, "rollback --only admin.conf").expect(0)), ["admin.conf"]);
    assert_eq!(changed(&node(&files, "rollback").expect(0)).len(), RENEWED - 1);
    assert_eq!(
        (fingerprints(&files), files.dir.read("etc/kubernetes/admin.conf")),
        (before, admin)
    );
    assert!(changed(&node(&files, "rollback").expect(0)).is_empty());
}

#[test]
fn a_backup_that_is_expired_or_for_another_key_is_not_restored() {
    let expired = Tree::new(-400, -35);
    node(&expired, "renew").expect(0);
    let rekeyed = Tree::new(-1, 364);
    node(&rekeyed, "renew --all").expect(0);
    rekeyed.put("apiserver", &rekeyed.ca.leaf("apiserver"));
    for (files, code) in [(expired, "expired"), (rekeyed, "key-mismatch")] {
        let before = tree(files.dir.path());
        assert_eq!(node(&files, "rollback").expect(1).codes()[0], code);
        assert_eq!(tree(files.dir.path()), before);
    }
}

#[test]
fn ten_backups_are_kept() {
    let files = Tree::new(-1, 364);
    (0..12).for_each(|_| drop(node(&files, "renew --all").expect(0)));
    let ids = strings(&node(&files, "rollback --list").json()["backups"], "id");
    assert_eq!((ids.len(), &ids[0][..5], &ids[9][..5]), (10, "0003-", "0012-"));
    assert_eq!(fs::read_dir(files.dir.join("var/lib/certshift/backups")).unwrap().count(), 10);
}

#[test]
fn a_backup_of_format_version_1_is_restored() {
    let files = Tree::new(-1, 364);
    let (path, saved) =
        (format!("{PKI}/apiserver.crt"), "var/lib/certshift/backups/0001-20260101T000000Z");
    let (text, owner) = (files.dir.read(&path), files.dir.path().metadata().unwrap());
    files.dir.write(&format!("{saved}/apiserver"), &text);
    let entry = format!(
        r#"{{"name": "apiserver", "path": "/{path}", "mode": 416, "uid": {}, "gid": {}}}"#,
        owner.uid(),
        owner.gid()
    );
    files.dir.write(&format!("{saved}/backup.json"), format!(r#"{{"version": 1, "created": "2026-01-01T00:00:00Z", "before": "renew", "files": [{entry}]}}"#));
    fs::remove_file(files.dir.join(&path)).unwrap();
    node(&files, "rollback").expect(0);
    assert_eq!(
        (files.dir.read(&path), files.dir.join(&path).metadata().unwrap().mode() & 0o777),
        (text, 0o640)
    );
}

#[test]
fn a_rollback_keeps_later_edits_to_a_kubeconfig_and_never_brings_back_its_old_key() {
    let (files, path) = (Tree::new(-1, 364), "etc/kubernetes/scheduler.conf");
    let edit = |text: String| text.replace("127.0.0.1:1", "127.0.0.1:2");
    let before = files.dir.read(path);
    node(&files, "renew --all").expect(0);
    files.dir.write(path, edit(files.dir.read(path)));
    node(&files, "rollback").expect(0);
    assert_eq!(files.dir.read(path), edit(before));

    files.dir.write(path, files.kubeconfig(&files.ca.leaf("scheduler")));
    assert_eq!(node(&files, "rollback").expect(1).codes(), ["key-mismatch"]);
}

#[test]
fn an_expired_ca_inside_a_kubeconfig_is_reported() {
    let (files, path) = (Tree::new(-1, 364), "etc/kubernetes/admin.conf");
    let embedded = forms::base64(files.ca.pem().to_owned() + files.etcd_ca.pem());
    let expired = Ca::from_spec(&Ca::spec("kubernetes").days(-3650, -1), None);
    files.dir.write(path, files.dir.read(path).replace(&embedded, &forms::base64(expired.pem())));
    let output = node(&files, "renew --all").expect(1);
    assert!(
        output.codes() == ["expired"]
            && output.stdout.contains("the CA inside ./etc/kubernetes/admin.conf")
    );
}

#[test]
fn manifests_are_read_as_the_kubelet_reads_them_and_one_that_cannot_be_is_an_error() {
    let (files, path) = (Tree::new(-1, 364), "etc/kubernetes/manifests/kube-scheduler.yaml");
    fs::rename(files.dir.join("etc/kubernetes/scheduler.conf"), files.dir.join("moved.conf"))
        .unwrap();
    let pod = "metadata: {name: a, name: kube-scheduler}\nspec: {containers: [{name: kube-scheduler, args: [--kubeconfig=/moved.conf]}]}\n";
    files.dir.write(path, format!("# ours\n---\n{pod}---\nsecond: document\n"));
    assert_eq!(changed(&node(&files, "renew --all").expect(0)).len(), RENEWED);
    files.dir.write(path, &pod[..60]);
    assert!(node(&files, "renew").expect(1).stdout.contains("does not parse as a pod's manifest"));
}

#[test]
fn a_clock_that_is_behind_and_a_kubelet_folder_elsewhere_cause_no_renewal() {
    let files = Tree::new(30, 395);
    files.add_kubelet(&files.ca.issue(&Spec::new("node").days(-300, 65)));
    files.dir.write(
        "data/pki/kubelet-client-current.pem",
        files.dir.read("var/lib/kubelet/pki/kubelet-client-old.pem"),
    );
    files.dir.write(
        "etc/kubernetes/kubelet.conf",
        files.dir.read("etc/kubernetes/kubelet.conf").replace("/var/lib/kubelet", "/data"),
    );
    let output = node(&files, "renew").expect(1);
    assert_eq!(
        (changed(&output).len(), output.codes()),
        (0, vec!["not-yet-valid".to_owned(); RENEWED])
    );
    assert_eq!(listed(&files, "kubelet-client")["source"], "./data/pki/kubelet-client-current.pem");
}

#[test]
fn check_holds_each_certificate_and_kubeconfig_against_the_nodes_cas() {
    let problems = |files: &Tree| {
        let report = node(files, "check").json();
        strings(&report["problems"], "code").into_iter().zip(strings(&report["problems"], "source"))
    };
    let one = |code: &str, source: &str| vec![(code.to_owned(), source.to_owned())];
    let (files, namesake) = (Tree::new(-1, 364), Ca::new("kubernetes"));
    let client = format!("./{PKI}/apiserver-kubelet-client.crt");

    files.put("apiserver-kubelet-client", &namesake.leaf("client"));
    assert_eq!(problems(&files).collect::<Vec<_>>(), one("ca-mismatch", &client));
    assert_eq!(listed(&files, "apiserver-kubelet-client")["status"], "ca-mismatch");

    let for_servers = Spec { server_only: true, ..Spec::new("client") };
    files.put("apiserver-kubelet-client", &files.ca.issue(&for_servers));
    assert_eq!(problems(&files).collect::<Vec<_>>(), one("chain-invalid", &client));

    let not_a_ca = Ca::impostor("impostor");
    files.dir.write(&format!("{PKI}/ca.crt"), files.ca.pem().to_owned() + not_a_ca.pem());
    files.put("apiserver-kubelet-client", &not_a_ca.leaf("client"));
    assert!(problems(&files).any(|problem| problem == one("chain-invalid", &client)[0]));

    let files = Tree::new(-1, 364);
    let embedded = forms::base64(files.ca.pem().to_owned() + files.etcd_ca.pem());
    let kubeconfig = files.dir.read("etc/kubernetes/admin.conf");
    files.dir.write(
        "etc/kubernetes/admin.conf",
        kubeconfig.replace(&embedded, &forms::base64(namesake.pem())),
    );
    assert_eq!(
        problems(&files).collect::<Vec<_>>(),
        one("ca-mismatch", "the CA inside ./etc/kubernetes/admin.conf")
    );
}
