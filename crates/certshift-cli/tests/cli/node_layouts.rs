//! `node check` on workers, on kubespray's layout, and under an intermediate CA.

use testkit::node::{PKI, Tree};
use testkit::{Ca, Spec, forms};

use crate::node::{changed, node};
use crate::support::{call, strings};

#[track_caller]
fn problems(files: &Tree) -> Vec<String> {
    let report = node(files, "check").json();
    let [codes, sources] = ["code", "source"].map(|field| strings(&report["problems"], field));
    codes.iter().zip(sources).map(|(code, source)| format!("{code} {source}")).collect()
}

#[test]
fn a_workers_certificate_is_verified_too() {
    let files = Tree::new(-1, 364);
    std::fs::remove_dir_all(files.dir.join("etc/kubernetes")).unwrap();
    files.dir.write(&format!("{PKI}/ca.crt"), files.ca.pem());
    files.add_kubelet(&files.ca.leaf("system:node:w1"));
    assert_eq!(problems(&files), [""; 0]);

    let (ca, kubeconfig) = (format!("{PKI}/ca.crt"), "etc/kubernetes/kubelet.conf");
    let codes = || node(&files, "check").codes();
    for (name, expected) in [("kubernetes", "ca-mismatch"), ("another", "chain-incomplete")] {
        files.dir.write(&ca, Ca::new(name).pem());
        assert_eq!(codes(), [expected]);
    }
    files.dir.write(&ca, files.ca.pem());

    let users = files.dir.read(kubeconfig);
    let expired = Ca::from_spec(&Ca::spec("another").days(-9, -1), None);
    for (trusted, expected) in
        [(&files.ca, &[][..]), (&Ca::new("another"), &["ca-mismatch"]), (&expired, &["expired"])]
    {
        let cluster = format!(
            "{{server: 'https://127.0.0.1:1', certificate-authority-data: {}}}",
            forms::base64(trusted.pem())
        );
        let rest = format!(
            "clusters: [{{name: k, cluster: {cluster}}}]\ncontexts: [{{name: c, context: {{cluster: k}}}}]\ncurrent-context: c\n"
        );
        files.dir.write(kubeconfig, users.clone() + &rest);
        assert_eq!(codes(), expected);
    }
    std::fs::remove_file(files.dir.join(kubeconfig)).unwrap();
    assert_eq!(problems(&files), [format!("unreadable ./{kubeconfig}")]);
}

#[test]
fn an_intermediate_that_ends_before_its_leaf_is_reported() {
    let files = Tree::new(-1, 364);
    let ending = Ca::from_spec(&Ca::spec("issuing").days(-700, 20), Some(&files.ca));
    files.put("apiserver-kubelet-client", &ending.issue(&Spec::new("client").days(-1, 364)));
    let output = node(&files, "check").expect(1);
    assert_eq!(problems(&files), [format!("expiring ./{PKI}/apiserver-kubelet-client.crt")]);
    assert!(output.json()["problems"][0]["message"].to_string().contains("issuing"));
}

#[test]
fn a_kubeconfig_whose_ca_is_another_one_is_reported() {
    let (files, path) = (Tree::new(-1, 364), "etc/kubernetes/scheduler.conf");
    let embedded = forms::base64(files.ca.pem().to_owned() + files.etcd_ca.pem());
    files
        .dir
        .write(path, files.dir.read(path).replace(&embedded, &forms::base64(files.etcd_ca.pem())));
    assert_eq!(problems(&files), [format!("ca-mismatch the CA inside ./{path}")]);
}

#[test]
fn an_etcd_on_the_host_is_checked_and_an_external_one_is_said_not_to_be() {
    let files = Tree::new(-1, 364);
    let (dir, ssl) = (&files.dir, "/etc/ssl/etcd/ssl");
    std::fs::remove_dir_all(dir.join(&format!("{PKI}/etcd"))).unwrap();
    dir.write(&format!("{}/ca.pem", &ssl[1..]), files.etcd_ca.pem());
    dir.write(
        "etc/kubernetes/manifests/kube-apiserver.yaml",
        format!("metadata: {{name: kube-apiserver}}\nspec: {{containers: [{{name: kube-apiserver, args: [--etcd-cafile={ssl}/ca.pem]}}]}}"),
    );
    let shown = call(dir, "node check --root .").expect(0).stdout;
    assert!(
        shown.contains("not checked:\n  the certificates of the external etcd's members"),
        "{shown}"
    );

    let member = files.etcd_ca.issue(&Spec::new("member").days(-400, -1));
    dir.write(&format!("{}/member.pem", &ssl[1..]), &member.pem);
    dir.write(&format!("{}/member-key.pem", &ssl[1..]), &member.key);
    dir.write(
        "etc/etcd.env",
        format!("ETCD_TRUSTED_CA_FILE={ssl}/ca.pem\nETCD_CERT_FILE={ssl}/member.pem\nETCD_KEY_FILE=\"{ssl}/member-key.pem\"\n"),
    );
    assert_eq!(problems(&files), [format!("expired .{ssl}/member.pem")]);
    dir.write(&format!("{}/ca-key.pem", &ssl[1..]), &files.etcd_ca.own.key);
    assert_eq!(changed(&node(&files, "renew").expect(0)), ["etcd-server"]);
}

#[test]
fn on_kubespray_the_kubelets_own_configuration_wins_over_kubeadms() {
    let files = Tree::new(-1, 364);
    let config = |folder: &str| {
        format!("tlsCertFile: /{folder}/tls.crt\ntlsPrivateKeyFile: /{folder}/tls.key\n")
    };
    files.dir.write("var/lib/kubelet/config.yaml", config("unused"));
    files.dir.write("etc/kubernetes/kubelet-config.yaml", config("used"));
    files.dir.write(
        "etc/kubernetes/kubelet.env",
        "KUBELET_ARGS=\"--config=/etc/kubernetes/kubelet-config.yaml \\\n--v=2\"\n",
    );
    let serving = files.ca.leaf("cp1");
    files.dir.write("used/tls.crt", &serving.pem);
    files.dir.write("used/tls.key", &serving.key);
    let sources = strings(&node(&files, "check").expect(0).json()["certificates"], "source");
    assert!(sources.contains(&"./used/tls.crt".to_owned()), "{sources:?}");
}
