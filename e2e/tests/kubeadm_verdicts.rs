//! What `node check` finds on trees that the real kubeadm made, after the mistakes that people make.

use testkit::Dir;

use crate::kubeadm::{copy_of, kubeadm, made_by_kubeadm, made_for_address, node};
use crate::support::shell;

/// Returns each problem as its code and the last part of its source.
#[track_caller]
fn problems(dir: &Dir) -> Vec<String> {
    let report = node(dir, "check").json();
    let describe = |problem: &serde_json::Value| {
        let source = problem["source"].as_str().unwrap();
        format!("{} {}", problem["code"].as_str().unwrap(), source.rsplit('/').next().unwrap())
    };
    let mut problems: Vec<_> =
        report["problems"].as_array().unwrap().iter().map(describe).collect();
    problems.sort();
    problems
}

#[test]
fn a_ca_that_was_made_anew_is_found_before_and_after_kubeadms_renewal() {
    let dir = made_by_kubeadm("ECDSA-P256");
    shell(
        &dir,
        "cd etc/kubernetes/pki; openssl req -x509 -newkey rsa:2048 -nodes -keyout ca.key -subj /CN=kubernetes -days 9000 -out ca.crt",
    );
    let before = problems(&dir);
    assert!(
        before.len() == 7 && before.iter().all(|it| it.starts_with("ca-mismatch")),
        "{before:?}"
    );
    kubeadm(&dir, "kubeadm certs renew all");
    assert_eq!(problems(&dir), ["ca-mismatch kubelet.conf"; 2]);
}

#[test]
fn another_nodes_certificates_are_found_on_ipv4_and_ipv6() {
    for (own, other, services) in [
        ("192.0.2.1", "192.0.2.2", "10.96.0.0/12"),
        ("2001:db8::1", "2001:db8::2", "fd00:96::/108"),
    ] {
        let dir = made_for_address("ECDSA-P256", own, services);
        assert_eq!(problems(&dir), [""; 0], "{own}");
        dir.write("kubeadm.yaml", dir.read("kubeadm.yaml").replace(own, other));
        kubeadm(&dir, "kubeadm init phase control-plane all; kubeadm init phase etcd local");
        let expected =
            ["apiserver.crt", "peer.crt", "server.crt"].map(|it| format!("name-mismatch {it}"));
        assert_eq!(problems(&dir), expected, "{own}");
    }
}

#[test]
fn a_bundle_in_the_signers_file_is_an_error_and_in_a_file_of_its_own_is_none() {
    let dir = made_by_kubeadm("ECDSA-P256");
    shell(&dir, "cd etc/kubernetes/pki; cp ca.crt signer.crt; cat front-proxy-ca.crt >> ca.crt");
    assert_eq!(problems(&dir), ["nonconforming ca.crt"]);
    shell(
        &dir,
        "sed -i '/cluster-signing-cert-file/s/ca.crt/signer.crt/' etc/kubernetes/manifests/kube-controller-manager.yaml",
    );
    assert_eq!(problems(&dir), [""; 0]);
}

#[test]
fn the_schedulers_kubeconfig_is_the_one_that_its_config_names() {
    let dir = made_by_kubeadm("ECDSA-P256");
    dir.write(
        "etc/kubernetes/pki/scheduler.yaml",
        "clientConnection: {kubeconfig: /etc/kubernetes/pki/moved.conf}",
    );
    dir.write(
        "etc/kubernetes/manifests/kube-scheduler.yaml",
        "metadata: {name: kube-scheduler}\nspec:\n  volumes: [{name: a, hostPath: {path: /etc/kubernetes/pki}}]\n  containers:\n\
         \x20 - {name: kube-scheduler, args: [--config=/etc/kubernetes/pki/scheduler.yaml], volumeMounts: [{name: a, mountPath: /etc/kubernetes/pki}]}\n",
    );
    shell(&dir, "cd etc/kubernetes; mv scheduler.conf pki/moved.conf");
    let before = dir.read("etc/kubernetes/pki/moved.conf");
    node(&dir, "renew --all").expect(0);
    assert_ne!(dir.read("etc/kubernetes/pki/moved.conf"), before);
}

#[test]
fn keep_ignores_a_lifetime_that_the_ca_had_capped() {
    let dir = made_by_kubeadm("ECDSA-P256");
    let set_ca_days = |days: u32| {
        let reissue = format!(
            "cd etc/kubernetes/pki; openssl x509 -in ca.crt -key ca.key -days {days} -out new; mv new ca.crt"
        );
        shell(&dir, &reissue);
    };
    let lasts = |days: u32| {
        let check = format!(
            "openssl x509 -in etc/kubernetes/pki/apiserver.crt -noout -checkend {} || true",
            days * 86_400
        );
        shell(&dir, &check).stdout.contains("will not expire")
    };
    set_ca_days(10);
    kubeadm(&dir, "rm etc/kubernetes/*.conf; kubeadm init phase kubeconfig all");
    node(&dir, "renew --all --lifetime 90d").expect(0);
    assert!(lasts(9) && !lasts(11));
    set_ca_days(3650);
    node(&dir, "renew --all --lifetime keep").expect(0);
    assert!(lasts(89) && !lasts(91));
}

/// `flag COMPONENT FLAG` adds a flag, which wins over an earlier one of its name. `foreign FILE
/// DAYS` makes a CA that has nothing to do with the node.
const EDITS: &str = r#"cd etc/kubernetes; P=/etc/kubernetes/pki
flag() { sed -i "0,/^    image:/s##    - --$2\n&#" manifests/kube-$1.yaml; }
foreign() { faketime -f -400d openssl req -x509 -newkey rsa:2048 -nodes -keyout $1.key -out $1.crt -subj /CN=corp -days $2; }
"#;

#[test]
fn each_edit_that_breaks_a_component_is_found_and_no_other() {
    let original = made_by_kubeadm("ECDSA-P256");
    for (edit, expected) in [
        (
            "sed -i /certificate-authority-data/d scheduler.conf",
            &["ca-mismatch scheduler.conf"][..],
        ),
        (
            "sed -i 's/^    cluster: .*/    cluster: none/' kubelet.conf",
            &["unreadable kubelet.conf"],
        ),
        ("cp controller-manager.conf scheduler.conf", &["name-mismatch scheduler.conf"]),
        ("cp pki/sa.pub pki/sa.key", &["unreadable sa.key"]),
        ("cp pki/ca.crt pki/ca.key", &["unreadable ca.key"]),
        (
            "cp pki/etcd/ca.crt unmounted.crt; flag apiserver etcd-cafile=/etc/kubernetes/unmounted.crt",
            &["unreadable unmounted.crt"],
        ),
        (
            "foreign pki/old 9; flag controller-manager requestheader-client-ca-file=$P/old.crt",
            &["expired old.crt"],
        ),
        (
            "foreign pki/old 9; flag controller-manager tls-cert-file=$P/old.crt; flag controller-manager tls-private-key-file=$P/old.key",
            &["expired old.crt"],
        ),
        (
            "foreign pki/own 4000; flag controller-manager tls-cert-file=$P/own.crt; flag controller-manager tls-private-key-file=$P/sa.key",
            &["key-mismatch sa.key"],
        ),
        ("flag apiserver 'advertise-address=$(HOST_IP)'", &[]),
        ("flag apiserver advertise-address=0.0.0.0", &[]),
    ] {
        let dir = copy_of(&original);
        shell(&dir, &format!("{EDITS}{edit}"));
        assert_eq!(problems(&dir), expected, "{edit}");
    }
}

#[test]
fn a_key_that_something_else_uses_stays_while_its_certificate_is_renewed() {
    let original = made_by_kubeadm("ECDSA-P256");
    for edit in [
        "flag apiserver tls-sni-cert-key=$P/other.crt,$P/apiserver.key:example.org",
        "flag controller-manager tls-cert-file=$P/other.crt; flag controller-manager tls-private-key-file=$P/apiserver.key",
        "flag apiserver service-account-key-file=$P/apiserver.key",
    ] {
        let dir = copy_of(&original);
        shell(&dir, &format!("{EDITS}cp pki/apiserver.crt pki/other.crt; {edit}"));
        let read =
            || ["crt", "key"].map(|it| dir.read(&format!("etc/kubernetes/pki/apiserver.{it}")));
        let [certificate, key] = read();
        assert_eq!(
            node(&dir, "renew --all --new-keys --lifetime 1y").expect(1).codes(),
            ["keys-kept"],
            "{edit}"
        );
        assert!(read()[0] != certificate && read()[1] == key, "{edit}");
    }
}
