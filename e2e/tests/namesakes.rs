//! A certificate or a CRL that only bears the name of a CA is never signed or trusted.

use testkit::node::{PKI, Tree};
use testkit::{Ca, Dir, KeyKind, Output, Process, Spec, certshift, forms, net, output};

use crate::support::shell;

/// `ca NAME BITS` makes a CA named "kubernetes". `leaf CA FILE FLAG...` has it sign a client
/// certificate that carries no key identifier, so that only the signature tells two CAs apart.
const OPENSSL: &str = r"
ca() { openssl req -x509 -newkey rsa:$2 -nodes -keyout $1.key -out $1.crt -subj /CN=kubernetes -days 900; }
leaf() {
    openssl req -new -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout $2.key -subj /O=system:masters/CN=client |
        openssl x509 -req -CA $1.crt -CAkey $1.key -days 90 -out $2.crt ${@:3} \
            -extfile <(printf 'extendedKeyUsage=clientAuth\nauthorityKeyIdentifier=none')
}";
/// OpenSSL's flags for a signature that certshift can check, and for those that it cannot.
const CHECKABLE: [&str; 2] = ["-sha256", "-sha1"];
const UNCHECKABLE: [&str; 3] =
    ["-md5", "-sha224", "-sigopt rsa_padding_mode:pss -sigopt rsa_pss_saltlen:7"];

fn openssl(dir: &Dir, script: &str) -> Output {
    shell(dir, &format!("{OPENSSL}\n{script}"))
}

fn node_with_ca(key: KeyKind) -> Tree {
    Tree::with_ca(Ca::from_spec(&Ca::spec("kubernetes").key(key), None), -1, 364)
}

fn renew(tree: &Tree) -> Output {
    output(&mut certshift(&tree.dir, "node renew --all --root . -o json"))
}

#[test]
fn node_renew_signs_nothing_from_another_ca_of_the_same_name() {
    for key in [KeyKind::Rsa, KeyKind::P256] {
        let tree = node_with_ca(key);
        let file = format!("{PKI}/apiserver-kubelet-client");
        openssl(&tree.dir, "ca other 2048");
        for flags in CHECKABLE.into_iter().chain(UNCHECKABLE) {
            openssl(&tree.dir, &format!("leaf other {file} {flags}"));
            let planted = tree.dir.read(&format!("{file}.crt"));
            assert_eq!(renew(&tree).expect(1).codes(), ["external-ca"], "{key:?} {flags}");
            assert_eq!(tree.dir.read(&format!("{file}.crt")), planted, "{key:?} {flags}");
        }
    }
}

#[test]
fn node_renew_replaces_a_sha1_signature_that_the_nodes_ca_did_make() {
    for key in [KeyKind::Rsa, KeyKind::P256] {
        let tree = node_with_ca(key);
        let file = format!("{PKI}/apiserver-kubelet-client");
        openssl(&tree.dir, &format!("leaf {PKI}/ca {file} -sha1"));
        renew(&tree).expect(0);
        shell(&tree.dir, &format!("openssl verify -auth_level 2 -CAfile {PKI}/ca.crt {file}.crt"));
    }
}

#[test]
fn node_rollback_restores_nothing_from_another_ca_of_the_same_name() {
    let tree = node_with_ca(KeyKind::Rsa);
    let file = format!("{PKI}/apiserver-kubelet-client");
    openssl(&tree.dir, &format!("ca other 2048; leaf other {file} -sha1"));
    renew(&tree).expect(1);
    std::fs::remove_file(tree.dir.join(&format!("{file}.crt"))).unwrap();
    let rollback = output(&mut certshift(&tree.dir, "node rollback --root . -o json"));
    assert_eq!(rollback.expect(1).codes(), ["chain-incomplete"]);
}

#[test]
fn check_passes_no_chain_that_only_names_the_given_ca() {
    let dir = Dir::new();
    openssl(&dir, "ca other 2048; ca strong 2048; ca weak 1024");
    let codes = |ca: &str| {
        output(&mut certshift(&dir, &format!("check leaf.crt --ca {ca}.crt -o json"))).codes()
    };
    for (all_flags, expected) in
        [(&CHECKABLE[..], "chain-incomplete"), (&UNCHECKABLE, "unverified")]
    {
        for flags in all_flags {
            openssl(&dir, &format!("leaf other leaf {flags}"));
            for ca in ["strong", "weak"] {
                assert!(codes(ca).contains(&expected.to_owned()), "{flags} {ca}: {:?}", codes(ca));
            }
        }
    }
    openssl(&dir, "leaf weak leaf -sha256");
    assert_eq!(codes("weak"), [""; 0]);
}

#[test]
fn a_later_crl_that_only_claims_the_cas_key_lifts_no_revocation_and_hides_no_warning() {
    let (dir, ca) = (Dir::new(), Ca::new("kubernetes"));
    let leaf = ca.issue(&Spec::new("web"));
    for (name, text) in [("ca.crt", ca.pem()), ("ca.key", &ca.own.key), ("web.crt", &leaf.pem)] {
        dir.write(name, text);
    }
    dir.write(
        "cnf",
        "[ca]\ndefault_ca=d\n[d]\ndatabase=index\ndefault_md=sha256\ndefault_crl_days=7\ncrl_extensions=e\n\
         [e]\nauthorityKeyIdentifier=keyid\n",
    );
    shell(
        &dir,
        r#"touch index
        openssl ca -config cnf -cert ca.crt -keyfile ca.key -revoke web.crt
        openssl ca -config cnf -cert ca.crt -keyfile ca.key -gencrl -out real.crl \
            -crl_lastupdate 20200101000000Z -crl_nextupdate 20200201000000Z
        id=$(openssl x509 -in ca.crt -noout -ext subjectKeyIdentifier | tail -1 | tr -d ' ')
        openssl req -x509 -newkey rsa:2048 -nodes -keyout other.key -out other.crt -subj /CN=kubernetes \
            -addext subjectKeyIdentifier=$id -addext authorityKeyIdentifier=none
        : > index
        for hash in sha256 md5; do
            openssl ca -config cnf -cert other.crt -keyfile other.key -gencrl -md $hash -out $hash.crl \
                -crl_lastupdate $(date -ud '1 hour' +%Y%m%d%H%M%SZ)
        done"#,
    );
    for forged in ["sha256.crl", "md5.crl"] {
        let (address, upstream) = (net::free_address(), net::tls_server(&leaf));
        let proxy = Process::start(&mut certshift(
            &dir,
            &format!(
                "proxy --listen {address} --upstream {upstream} --upstream-name web --upstream-ca ca.crt \
                 --crl real.crl --crl {forged}"
            ),
        ));
        proxy.wait_for("proxy on");
        proxy.wait_for("real.crl has a CRL that was due for an update");
        let _connection = net::connect(&address).unwrap();
        proxy.wait_for("its certificate is revoked");
    }
}

#[test]
fn only_a_later_certificate_for_the_same_key_puts_off_a_cas_expiry() {
    let tree = Tree::with_ca(Ca::from_spec(&Ca::spec("kubernetes").days(-3600, 40), None), -1, 364);
    openssl(
        &tree.dir,
        &format!(
            "ca other 2048; openssl x509 -in {PKI}/ca.crt -key {PKI}/ca.key -days 900 -out same.crt
            again() {{ openssl req -x509 -key {PKI}/ca.key -subj /CN=kubernetes -days 900 \"$@\"; }}
            again -addext subjectKeyIdentifier=0102 -addext authorityKeyIdentifier=none -out other-id.crt
            again -addext basicConstraints=CA:false -addext subjectKeyIdentifier=none \\
                -addext authorityKeyIdentifier=none -out no-ca.crt"
        ),
    );
    let (file, kubeconfig) = (format!("{PKI}/ca.crt"), "etc/kubernetes/admin.conf");
    let original = tree.dir.read(kubeconfig);
    let embedded = forms::base64(tree.ca.pem().to_owned() + tree.etcd_ca.pem());
    let bundle = |later: &str| tree.ca.pem().to_owned() + &tree.dir.read(later);
    let is_reported = |source: &str| {
        let report = output(&mut certshift(&tree.dir, "node check --root . -o json")).json();
        report["problems"].as_array().unwrap().iter().any(|problem| problem["source"] == source)
    };
    for (later, expected) in
        [("other.crt", true), ("other-id.crt", true), ("no-ca.crt", true), ("same.crt", false)]
    {
        tree.dir.write(&file, bundle(later));
        assert_eq!(is_reported(&format!("./{file}")), expected, "{later} in the CA file");

        tree.dir.write(&file, bundle("same.crt"));
        tree.dir.write(kubeconfig, original.replace(&embedded, &forms::base64(bundle(later))));
        let source = format!("the CA inside ./{kubeconfig}");
        assert_eq!(is_reported(&source), expected, "{later} in a kubeconfig");
    }
}

#[test]
fn no_renewal_outlives_a_root_whose_signature_cannot_be_checked() {
    let tree = Tree::new(-1, 364);
    let file = format!("{PKI}/front-proxy-client");
    openssl(
        &tree.dir,
        &format!(
            "openssl req -x509 -newkey rsa:2048 -nodes -keyout root.key -out root.crt -subj /CN=root -days 200
            openssl req -new -key {PKI}/front-proxy-ca.key -subj /CN=front-proxy-ca |
                openssl x509 -req -CA root.crt -CAkey root.key -sha224 -days 900 -out {PKI}/front-proxy-ca.crt \\
                    -extfile <(echo basicConstraints=critical,CA:true)
            leaf {PKI}/front-proxy-ca {file}
            cat root.crt >> {PKI}/front-proxy-ca.crt"
        ),
    );
    renew(&tree).expect(0);
    let expiry = |file: &str| {
        shell(&tree.dir, &format!("openssl x509 -in {file}.crt -noout -enddate")).stdout
    };
    assert_eq!(expiry(&file), expiry("root"));
}
