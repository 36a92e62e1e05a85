//! `node renew --lifetime` and `--new-keys`, on file trees.

use std::os::unix::fs::symlink;

use certshift_core::duration::days;
use certshift_core::read::Contents;
use testkit::node::{PKI, RENEWED, Tree};
use testkit::{Ca, KeyKind, Spec};

use crate::node::{changed, node};
use crate::support::{certificates, tree};

fn lifetime(files: &Tree, name: &str) -> std::time::Duration {
    certificates(&files.dir, &format!("{PKI}/{name}.crt"))[0].validity().lifetime()
}

#[test]
fn the_default_lifetime_is_a_year_with_a_warning_where_that_is_longer() {
    for (old, flags, new, codes) in [
        (90, "", 365, &["lifetime-extended"][..]),
        (365, "", 365, &[]),
        (90, "--lifetime 1y", 365, &[]),
        (90, "--lifetime keep", 90, &[]),
        (730, "--lifetime keep", 730, &[]),
    ] {
        let files = Tree::new(10 - old, 10);
        assert_eq!(
            node(&files, &format!("renew {flags}")).expect(0).codes(),
            codes,
            "{old} {flags}"
        );
        assert!(lifetime(&files, "apiserver").abs_diff(days(new)) < days(1), "{old} {flags}");
    }
}

#[test]
fn keep_follows_kubeadms_configuration() {
    let files = Tree::new(-80, 10);
    let config = "kind: InitConfiguration\n---\nkind: ClusterConfiguration\ncertificateValidityPeriod: 720.0h\n";
    files.dir.write("etc/kubernetes/kubeadm-config.yaml", config);
    node(&files, "renew --all --lifetime keep").expect(0);
    assert_eq!(lifetime(&files, "apiserver"), days(30));
}

#[test]
fn new_keys_replace_each_key_and_a_rollback_brings_them_back() {
    let files = Tree::new(-1, 364);
    let etc = || tree(&files.dir.join("etc"));
    let read = || {
        [format!("{PKI}/etcd/peer.key"), "etc/kubernetes/admin.conf".to_owned()]
            .map(|it| files.dir.read(&it))
    };
    let key_line = |kubeconfig: &str| kubeconfig.lines().last().unwrap().to_owned();
    let (before, [old_key, old_admin]) = (etc(), read());
    node(&files, "renew --all --new-keys --dry-run").expect(0);
    assert_eq!(etc(), before);

    let report = node(&files, "renew --all --new-keys").expect(0).json();
    let keys_changed =
        report["changed"].as_array().unwrap().iter().filter(|it| it["key_changed"] == true);
    let [new_key, new_admin] = read();
    assert_eq!(keys_changed.count(), RENEWED);
    assert!(new_key != old_key && key_line(&new_admin) != key_line(&old_admin));
    node(&files, "check").expect(0);

    assert_eq!(changed(&node(&files, "rollback").expect(0)).len(), RENEWED);
    assert_eq!(read(), [old_key, old_admin]);
}

#[test]
fn a_key_that_stays_is_named() {
    let files = Tree::new(-1, 364);
    files.put("apiserver", &files.ca.issue(&Spec::new("apiserver").days(-300, 65)));
    let output = node(&files, "renew --new-keys").expect(0);
    assert_eq!(
        (changed(&output), output.codes()),
        (vec!["apiserver".into()], vec!["keys-kept".into()])
    );

    let key = files.dir.join(&format!("{PKI}/apiserver.key"));
    std::fs::rename(&key, files.dir.join("elsewhere.key")).unwrap();
    symlink("/elsewhere.key", &key).unwrap();
    let output = node(&files, "renew --all --new-keys").expect(1);
    assert_eq!((changed(&output).len(), output.codes()), (RENEWED, vec!["keys-kept".into()]));
}

#[test]
fn keep_never_shortens_a_certificate_that_ends_with_its_ca() {
    let files = Tree::with_ca(Ca::from_spec(&Ca::spec("kubernetes").days(-1, 1000), None), -1, 364);
    node(&files, "renew --all --lifetime 5y").expect(0);
    for name in ["apiserver-etcd-client", "etcd/server", "etcd/peer", "etcd/healthcheck-client"] {
        files.put(name, &files.etcd_ca.leaf(name));
    }
    files.put("front-proxy-client", &files.front_proxy_ca.leaf("client"));
    node(&files, "renew --all --lifetime keep").expect(0);
    assert!(lifetime(&files, "apiserver") > days(999));
}

#[test]
fn each_kind_of_key_signs_and_is_replaced_by_its_own_kind() {
    use KeyKind::{Ed25519, MlDsa65, P256, P384, P521, Rsa};
    for kind in [Rsa, P256, P384, P521, Ed25519, MlDsa65] {
        let files = Tree::with_ca(Ca::from_spec(&Ca::spec("kubernetes").key(kind), None), -1, 364);
        files.put("apiserver", &files.ca.issue(&Spec::new("apiserver").key(kind)));
        let read = || {
            let text = files.dir.read(&format!("{PKI}/apiserver.key"));
            Contents::parse("", text.as_bytes(), None).unwrap().keys.remove(0)
        };
        let old = read();
        node(&files, "renew --all --new-keys").expect(0);
        node(&files, "check").expect(0);
        assert!(read() != old && read().algorithm() == old.algorithm(), "{kind:?}");
    }
}
