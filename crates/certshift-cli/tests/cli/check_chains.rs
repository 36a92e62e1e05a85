//! Which chains `check` passes, and which CAs it holds them against.

use testkit::chains::{self, Quirk};
use testkit::{Ca, Dir, Spec, certshift, output};

use crate::check_files::{codes, kubeconfig};
use crate::support::call;

const NONE: [&str; 0] = [];

#[test]
fn a_fault_is_reported_once_wherever_the_root_is_found() {
    use Quirk::*;
    let cases: [(&[&[Quirk]], &str, &str); 6] = [
        (
            &[&[Permits("DNS:example.org")], &[], &[Name("DNS:example.net")]],
            "chain-invalid",
            "forbid example.net",
        ),
        (&[&[PathLength(0)], &[], &[]], "chain-invalid", "pathlen of 0"),
        (&[&[], &[ClientsOnly], &[]], "chain-invalid", "not for servers"),
        (&[&[], &[CriticalPolicies], &[]], "nonconforming", "certshift's own TLS"),
        (&[&[], &[], &[RespelledIssuer]], "nonconforming", "spells or encodes"),
        (&[&[Permits("O:Shop")], &[], &[]], "nonconforming", "name constraints"),
    ];
    for (spec, code, words) in cases {
        let (dir, chain) = (Dir::new(), chains::build(spec));
        dir.write("roots/root.crt", &chain[0]);
        dir.write("web/tls.crt", [&*chain[2], &chain[1]].concat());
        for arguments in ["web --ca roots", "."] {
            let report = call(&dir, &format!("check -o json {arguments}")).expect(1);
            assert!(
                report.codes() == [code] && report.stdout.contains(words),
                "{spec:?} {report:?}"
            );
        }
    }
}

#[test]
fn a_cross_signature_is_no_alarm_while_another_path_is_good() {
    let old = Ca::from_spec(&Ca::spec("old").days(-3000, -30), None);
    let new = Ca::new("new");
    let leaf = new.intermediate("mid").leaf("web");
    for until in [700, -30] {
        let (dir, cross) =
            (Dir::new(), new.reissued(&Ca::spec("new").days(-900, until), Some(&old)));
        dir.write("web/fullchain.pem", [&*leaf.chain, &cross.pem, old.pem()].concat());
        dir.write("new/root.crt", new.pem());
        dir.write("both", [old.pem(), new.pem()].concat());
        for fine in ["web --ca both", "web new"] {
            assert_eq!(codes(&dir, fine), NONE, "{fine} {until}");
        }
        assert!(call(&dir, "check web new").stdout.contains("CN=new (not needed)"));
        for (system_roots, status) in [("new/root.crt", 0), ("web/fullchain.pem", 1)] {
            let mut check = certshift(&dir, "check web");
            check.env("SSL_CERT_FILE", dir.join(system_roots)).env_remove("SSL_CERT_DIR");
            output(&mut check).expect(status);
        }
    }
}

#[test]
fn an_intermediate_or_a_root_that_is_in_use_is_not_excused_by_a_copy_elsewhere() {
    let (dir, root) = (Dir::new(), Ca::new("root"));
    let mid = root.intermediate("mid");
    let expired = mid.reissued(&Ca::spec("mid").days(-9, -1), Some(&root));
    dir.write("a/tls.crt", mid.leaf("web").pem + &expired.pem);
    dir.write("a/renewed.crt", [mid.pem(), root.pem()].concat());
    assert_eq!(codes(&dir, "a"), ["expired", "outlives-issuer"]);

    dir.write(
        "b/ca.crt",
        mid.pem().to_owned() + &root.reissued(&Ca::spec("root").days(-9, -1), None).pem,
    );
    assert_eq!(codes(&dir, "b a/renewed.crt"), ["expired"]);
}

#[test]
fn a_leaf_is_held_against_a_ca_of_its_issuers_name_that_is_stored_with_it() {
    let (dir, old, new) = (Dir::new(), Ca::new("team"), Ca::new("team"));
    let leaf = old.leaf("web");
    dir.mount("rekeyed", &leaf, &[&new]);
    dir.mount("both", &leaf, &[&new, &old]);
    dir.mount("other-name", &leaf, &[&Ca::new("clients")]);
    dir.write("one/file.pem", leaf.pem.clone() + new.pem());
    dir.write("kube/keys/user.crt", &leaf.pem);
    dir.write("kube/keys/user.key", &leaf.key);
    dir.write("kube/config", kubeconfig(&new, &new.leaf("admin")));
    for broken in ["rekeyed", "rekeyed/tls.crt", "rekeyed both", "one", "kube/config"] {
        assert_eq!(codes(&dir, broken), ["ca-mismatch"], "{broken}");
    }
    for fine in
        ["both", "other-name", "other-name rekeyed/ca.crt", "rekeyed/tls.crt --ca both/ca.crt"]
    {
        assert_eq!(codes(&dir, fine), NONE, "{fine}");
    }
}

#[test]
fn a_kubeconfigs_user_is_held_only_against_the_clusters_of_its_contexts() {
    let (dir, a, b) = (Dir::new(), Ca::new("kubernetes"), Ca::new("kubernetes"));
    for (name, text) in [("a", a.pem()), ("b", b.pem()), ("user", &a.leaf("admin").pem)] {
        dir.write(name, text);
    }
    for (cluster, expected) in [("a", &NONE[..]), ("b", &["ca-mismatch"]), ("unverified", &NONE)] {
        dir.write(
            "config",
            format!(
                "clusters:\n- {{name: a, cluster: {{certificate-authority: a}}}}\n\
                 - {{name: b, cluster: {{certificate-authority: b}}}}\n- {{name: unverified}}\n\
                 users: [{{name: admin, user: {{client-certificate: user}}}}]\n\
                 contexts: [{{name: c, context: {{cluster: {cluster}, user: admin}}}}]\n"
            ),
        );
        assert_eq!(codes(&dir, "config"), expected, "{cluster}");
    }
}

#[test]
fn each_leaf_finds_its_own_among_many_cas_of_one_name() {
    let (dir, mut cas) = (Dir::new(), String::new());
    for number in 0..40 {
        let chain = chains::build(&[[Quirk::NoKeyIdentifier]; 2]);
        dir.write(&format!("pki/{number}.crt"), &chain[1]);
        cas += &chain[0];
    }
    dir.write("pki/cas.crt", cas);
    assert_eq!([codes(&dir, "pki"), codes(&dir, "pki --ca pki/cas.crt")], [NONE; 2]);
}

#[test]
fn a_stored_ca_must_reach_the_given_ca_unless_it_is_only_there_to_be_trusted() {
    let (dir, root, stranger) = (Dir::new(), Ca::new("root"), Ca::new("stranger"));
    dir.write("root.crt", root.pem());
    dir.write("trusted/stranger.crt", stranger.pem());
    dir.write("bundle.crt", [stranger.pem(), root.pem()].concat());
    dir.write("own/mid.crt", root.intermediate("mid").pem());
    dir.write("foreign/mid.crt", stranger.intermediate("mid").pem());
    dir.mount("identity", &stranger.own, &[&root]);
    for fine in ["trusted", "bundle.crt", "own", "root.crt"] {
        assert_eq!(codes(&dir, &format!("{fine} --ca root.crt")), NONE, "{fine}");
    }
    for broken in ["trusted/stranger.crt", "foreign", "identity"] {
        assert_eq!(
            codes(&dir, &format!("{broken} --ca root.crt")),
            ["chain-incomplete"],
            "{broken}"
        );
    }
}

#[test]
fn an_expired_root_in_a_public_bundle_counts_only_if_it_is_in_use() {
    let (dir, expired) = (Dir::new(), Ca::from_spec(&Ca::spec("expired").days(-900, -1), None));
    let others = |count| (0..count).map(|it| Ca::new(&format!("{it}")).own.pem).collect::<String>();
    dir.write("private.crt", others(2) + expired.pem());
    dir.write("public.crt", others(20) + expired.pem());
    dir.write("web.crt", expired.issue(&Spec::new("web")).pem);
    assert_eq!(codes(&dir, "private.crt"), ["expired"]);
    assert_eq!(codes(&dir, "public.crt"), NONE);
    assert_eq!(
        call(&dir, "check public.crt -o json").json()["certificates"][0]["status"],
        "expired"
    );
    assert_eq!(codes(&dir, "public.crt web.crt"), ["expired", "outlives-issuer"]);
}

#[test]
fn no_second_copy_of_a_ca_hides_a_wrong_one() {
    let (root, rekeyed) = (Ca::new("root"), Ca::new("root"));
    let (mid, other_mid) = (root.intermediate("mid"), root.intermediate("mid"));
    let leaf = mid.leaf("web");
    let (with_root, wrong) = (leaf.chain.clone() + root.pem(), leaf.pem.clone() + other_mid.pem());
    let layouts: [&[(&str, &str)]; 5] = [
        &[("tls.crt", &with_root), ("ca.crt", rekeyed.pem())],
        &[("tls.crt", &leaf.chain), ("ca.crt", rekeyed.pem()), ("previous.crt", root.pem())],
        &[("web.crt", &leaf.chain), ("ca.crt", rekeyed.pem()), ("ca.crt.bak", root.pem())],
        &[("fullchain.pem", &wrong), ("chain.pem", mid.pem())],
        &[("cert.pem", &leaf.pem), ("chain.pem", other_mid.pem()), ("fullchain.pem", &leaf.chain)],
    ];
    for files in layouts {
        let dir = Dir::new();
        files.iter().for_each(|(name, text)| drop(dir.write(name, text)));
        assert_eq!([codes(&dir, "."), codes(&dir, files[0].0)], [["ca-mismatch"]; 2], "{files:?}");
    }

    let dir = Dir::new();
    dir.write("tls.crt", with_root);
    dir.write("ca.crt", root.reissued(&Ca::spec("root").days(-9, -1), None).pem);
    assert!(codes(&dir, "tls.crt").contains(&"expired".to_owned()));
}

#[test]
fn the_given_cas_overrule_a_namesake_that_only_shares_the_folder() {
    let (dir, a, b) = (Dir::new(), Ca::new("kubernetes"), Ca::new("kubernetes"));
    dir.write("pki/ca.crt", a.pem());
    dir.write("pki/b.crt", b.leaf("b").pem);
    dir.write("both", [a.pem(), b.pem()].concat());
    assert_eq!(codes(&dir, "pki --ca both"), NONE);
    assert_eq!(codes(&dir, "pki"), ["ca-mismatch"]);
}

#[test]
fn a_given_intermediate_does_not_hide_its_given_root() {
    let (dir, chain) = (Dir::new(), chains::build(&[&[Quirk::PathLength(0)][..], &[], &[]]));
    dir.write("leaf", &chain[2]);
    dir.write("intermediate", &chain[1]);
    dir.write("both", chain[..2].concat());
    assert_eq!(codes(&dir, "leaf --ca intermediate"), NONE);
    assert_eq!(codes(&dir, "leaf --ca both"), ["chain-invalid"]);
}

#[test]
fn a_kubeconfig_is_held_against_its_purpose_and_its_server() {
    let (dir, ca) = (Dir::new(), Ca::new("kubernetes"));
    let config = |ca: &Ca, user: &Spec, server: &str| {
        let user = ca.issue(user);
        dir.write("keys/user.crt", ca.leaf("user").combined());
        dir.write("keys/user.key", dir.read("keys/user.crt"));
        dir.write("config", kubeconfig(ca, &user).replace("127.0.0.1:6443", server));
        codes(&dir, &format!("config {server}"))
    };
    let (server, admin) = (testkit::net::tls_server(&ca.leaf("api")), Spec::new("admin"));
    assert_eq!(config(&ca, &admin, &server), NONE);
    assert_eq!(config(&Ca::new("kubernetes"), &admin, &server), ["ca-mismatch"]);
    assert_eq!(config(&ca, &Spec { server_only: true, ..admin }, &server), ["chain-invalid"]);
}
