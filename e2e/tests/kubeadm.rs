//! File trees that the real kubeadm made, and then reads again.

use std::collections::BTreeMap;

use serde_json::Value;
use testkit::{Dir, Output, certshift, output};

use crate::support::shell;

/// In a network namespace of its own, so that kubeadm can reach nothing.
const KUBEADM: &str = concat!(
    "kubeadm() { unshare --net ",
    env!("CARGO_MANIFEST_DIR"),
    "/kubelab tool kubeadm --rootfs $PWD \"$@\" --config /kubeadm.yaml; }"
);

pub(crate) fn kubeadm(dir: &Dir, script: &str) -> Output {
    shell(dir, &format!("{KUBEADM}\n{script}"))
}

pub(crate) fn made_by_kubeadm(algorithm: &str) -> Dir {
    made_for_address(algorithm, "192.0.2.1", "10.96.0.0/12")
}

pub(crate) fn made_for_address(algorithm: &str, address: &str, services: &str) -> Dir {
    let dir = Dir::new();
    dir.write(
        "kubeadm.yaml",
        format!(
            "apiVersion: kubeadm.k8s.io/v1beta4\nkind: InitConfiguration\nlocalAPIEndpoint: {{advertiseAddress: '{address}'}}\n\
             nodeRegistration: {{name: cp1, criSocket: 'unix:///none'}}\n---\napiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\n\
             kubernetesVersion: v1.34.3\nencryptionAlgorithm: {algorithm}\ncertificateValidityPeriod: 24h\napiServer: {{certSANs: [api.example]}}\n\
             networking: {{serviceSubnet: '{services}'}}\n"
        ),
    );
    kubeadm(
        &dir,
        "for phase in 'certs all' 'kubeconfig all' 'control-plane all' 'etcd local'; do kubeadm init phase $phase; done",
    );
    dir
}

pub(crate) fn copy_of(tree: &Dir) -> Dir {
    let dir = Dir::new();
    shell(&dir, &format!("cp -a {}/. .", tree.path().display()));
    dir
}

#[track_caller]
pub(crate) fn node(dir: &Dir, arguments: &str) -> Output {
    output(&mut certshift(dir, &format!("node {arguments} --root . -o json")))
}

pub(crate) fn ends(report: &Value, lists: &[&str], field: &str) -> BTreeMap<String, String> {
    let entries = lists.iter().flat_map(|list| report[list].as_array().unwrap());
    entries
        .map(|entry| {
            (entry["name"].as_str().unwrap().to_owned(), entry[field].as_str().unwrap().to_owned())
        })
        .collect()
}

/// When each certificate ends, having checked that kubeadm and certshift say the same.
#[track_caller]
pub(crate) fn agreed_ends(dir: &Dir) -> BTreeMap<String, String> {
    let theirs = kubeadm(dir, "kubeadm certs check-expiration -o json").json();
    let mut ours = ends(&node(dir, "check").expect(0).json(), &["certificates"], "not_after");
    assert!(ours.remove("kubelet.conf").is_some());
    assert_eq!(ours, ends(&theirs, &["certificates", "certificateAuthorities"], "expirationDate"));
    ours
}

#[test]
fn kubeadm_still_accepts_an_rsa_and_an_ecdsa_tree() {
    let describe = "for file in $(find etc -name '*.crt' | sort); do openssl x509 -in $file -noout -text -certopt no_serial,no_validity,no_sigdump; done
        find etc -type f -printf '%p %m %U:%G\\n' | sort; cat $(find etc -name '*.key' -o -name '*.yaml' | sort)
        getfacl -n etc/kubernetes/admin.conf; grep -hv client-certificate-data etc/kubernetes/*.conf";
    for algorithm in ["RSA-2048", "ECDSA-P256"] {
        let dir = made_by_kubeadm(algorithm);
        // What kubeadm's own renewal drops: repeated groups, other attributes, names and extensions.
        shell(
            &dir,
            "cd etc/kubernetes/pki; chown 12:34 apiserver.crt; setfacl -m u:56:r ../admin.conf
            openssl req -x509 -key apiserver-kubelet-client.key -CA ca.crt -CAkey ca.key -days 1 -out apiserver-kubelet-client.crt \
                -subj '/C=DE/O=one/O=two/OU=x+OU=y/CN=client' -addext 'subjectAltName=URI:spiffe://a/b,email:a@example.org' \
                -addext extendedKeyUsage=clientAuth -addext 1.2.3.4=ASN1:UTF8String:kept -addext basicConstraints=CA:FALSE",
        );
        let (before, described) = (agreed_ends(&dir), shell(&dir, describe).stdout);
        assert_eq!(
            node(&dir, "renew --all").expect(0).json()["changed"].as_array().unwrap().len(),
            12
        );
        assert!(
            shell(&dir, describe).stdout == described,
            "something but serials and dates changed"
        );
        shell(
            &dir,
            "cd etc/kubernetes/pki; cat ca.crt etcd/ca.crt front-proxy-ca.crt > ../../../cas; openssl verify -no-CApath -no-CAstore -CAfile ../../../cas *.crt etcd/*.crt",
        );
        assert_eq!(
            agreed_ends(&dir).iter().filter(|(name, end)| **end > before[*name]).count(),
            11
        );

        let renewed = kubeadm(&dir, "kubeadm certs renew all").stdout;
        assert_eq!(
            renewed.lines().filter(|line| line.ends_with(" renewed")).count(),
            11,
            "{renewed}"
        );
        agreed_ends(&dir);
    }
}

#[test]
fn the_offered_kubeadm_commands_work() {
    let dir = made_by_kubeadm("ECDSA-P256");
    shell(
        &dir,
        "cd etc/kubernetes; rm pki/apiserver.crt; truncate -s 100 pki/etcd/peer.crt; echo : > scheduler.conf",
    );
    let problems = node(&dir, "check").expect(1).json()["problems"].as_array().unwrap().clone();
    assert_eq!(problems.len(), 3);
    for problem in problems {
        let command = problem["fix"].as_str().unwrap().strip_prefix("recreate it: ").unwrap();
        kubeadm(&dir, command.strip_suffix("--rootfs . --config YOUR_KUBEADM_CONFIG").unwrap());
    }
    agreed_ends(&dir);
}

#[test]
fn a_full_or_read_only_disk_is_named_and_the_rest_is_renewed() {
    let dir = made_by_kubeadm("ECDSA-P256");
    let cases = [
        ("mount --bind -o ro etc/kubernetes/pki/etcd etc/kubernetes/pki/etcd", "read-only", 9),
        (
            "cp -a etc/kubernetes/pki copy; mount -t tmpfs -o size=1m x etc/kubernetes/pki; cp -a copy/. etc/kubernetes/pki; ! cat /dev/zero > etc/kubernetes/pki/filler",
            "disk is full",
            5,
        ),
        ("mount -t tmpfs -o size=8k x var", "disk is full", 0),
    ];
    for (spoil, words, renewed) in cases {
        dir.write("script", format!("{spoil}\n$CERTSHIFT node renew --all --lifetime 1y --root . -o json && exit 9\n$CERTSHIFT node check --root . >&2; find etc var -name '.*' >&2"));
        let result = shell(&dir, "unshare --mount bash -eu script");
        let report = result.json();
        assert!(
            result.codes().iter().all(|code| code == "cannot-write")
                && report["problems"][0].to_string().contains(words),
            "{report}"
        );
        assert!(
            report["changed"].as_array().map_or(0, Vec::len) == renewed
                && result.stderr.ends_with("no process was looked at\n"),
            "{result:?}"
        );
    }
}

#[test]
fn with_root_alone_no_socket_is_opened_and_no_process_is_looked_at() {
    let dir = made_by_kubeadm("ECDSA-P256");
    let trace = "strace -f -o trace -e trace=socket,connect,kill,pidfd_open,openat $CERTSHIFT node";
    for command in ["check", "renew --all", "rollback"] {
        shell(
            &dir,
            &format!(
                "{trace} {command} --root .; ! grep -E '(socket|connect|kill|pidfd_open)\\(|\"/proc(\"|/[0-9])' trace"
            ),
        );
    }
}
