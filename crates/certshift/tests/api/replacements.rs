//! A replacement that cannot do the job does not displace one that can.

use testkit::{Ca, Dir, Leaf, Spec, net, wait};

use crate::support::{client, codes, common_names, echo, holds, mutual_server, server, two_sides};

fn server_only(ca: &Ca) -> Leaf {
    ca.issue(&Spec { server_only: true, ..Spec::new("server-only") })
}

fn client_only(ca: &Ca) -> Leaf {
    ca.issue(&Spec { client_only: true, ..Spec::new("client-only") })
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_keeps_its_certificate_when_the_renewal_has_lost_the_client_usage() {
    let (dir, ca) = two_sides();
    let address = echo(&mutual_server(&dir).watch().unwrap()).await;
    let tls = client(&dir).watch().unwrap();
    dir.mount("client", &server_only(&ca), &[&ca]);
    let error = tls.reload().unwrap_err();
    assert!(error.message().contains("is not for clients (clientAuth)"), "{error}");
    assert_eq!(codes(&tls.status()[0]), ["chain-invalid"]);
    assert!(net::echoing(&address, &tls.rustls_config()).is_ok());

    let next = client_only(&ca);
    dir.mount("client", &next, &[&ca]);
    wait::until("a good one is taken", || holds(&tls.status()[0], &next));
    assert!(tls.status()[0].problems().is_empty());
}

#[test]
fn a_server_refuses_only_what_its_clients_would() {
    let (dir, ca) = two_sides();
    let for_clients = Ca::from_spec(&Spec { client_only: true, ..Ca::spec("mid") }, Some(&ca));
    let cases = [
        (client_only(&ca), Some("chain-invalid")),
        (for_clients.leaf("below"), Some("chain-invalid")),
        (ca.issue(&Spec::new("nameless").names(&[])), Some("nonconforming")),
        (server_only(&ca), None),
        (ca.issue(&Spec::new("renamed").names(&["spiffe://example.org/db"])), None),
    ];
    let tls = server(&dir).watch().unwrap();
    for (leaf, code) in cases {
        dir.mount("server", &leaf, &[&ca]);
        assert_eq!(tls.reload().err().map(|error| error.code()), code);
        assert_eq!(holds(&tls.status()[0], &leaf), code.is_none());
    }
}

#[test]
fn the_good_certificate_is_kept_only_while_it_is_valid() {
    let (dir, ca) = two_sides();
    dir.mount("client", &ca.issue(&Spec::new("brief").seconds(-60, 4)), &[&ca]);
    let (tls, renewal) = (client(&dir).watch().unwrap(), server_only(&ca));
    dir.mount("client", &renewal, &[&ca]);
    assert!(tls.reload().is_err());
    wait::until("the renewal is taken", || holds(&tls.status()[0], &renewal));
    assert_eq!(codes(&tls.status()[0]), ["chain-invalid"]);
}

#[test]
fn with_nothing_better_a_certificate_is_used_and_reported() {
    let (dir, ca) = (Dir::new(), Ca::new("root"));
    dir.mount("client", &server_only(&ca), &[&ca]);
    let (tls, renewal) = (client(&dir).watch().unwrap(), server_only(&ca));
    dir.mount("client", &renewal, &[&ca]);
    tls.reload().unwrap();
    let status = &tls.status()[0];
    assert!(holds(status, &renewal) && status.is_usable());
    assert_eq!(codes(status), ["chain-invalid"]);
}

#[test]
fn a_cross_signature_that_peers_do_not_need_does_not_hold_a_renewal_back() {
    let (dir, root) = two_sides();
    let for_clients = Spec { client_only: true, ..Ca::spec("first") };
    let cross = root.reissued(&for_clients, Some(&Ca::new("older")));
    let leaf = root.intermediate("mid").leaf("next");
    let tls = server(&dir).watch().unwrap();
    dir.mount("server", &Leaf { chain: leaf.chain + &cross.pem, ..leaf }, &[&root]);
    tls.reload().unwrap();
    let status = &tls.status()[0];
    assert_eq!((common_names(status), codes(status)), (vec!["next", "mid", "first"], vec![]));
}

#[test]
fn a_renewal_without_its_intermediate_is_reported_until_the_chain_is_back() {
    let (dir, root) = two_sides();
    let mid = root.intermediate("mid");
    let tls = server(&dir).watch().unwrap();
    for is_whole in [true, false, false, true] {
        let leaf = mid.leaf("web");
        let chain = if is_whole { leaf.chain.clone() } else { leaf.pem.clone() };
        dir.mount("server", &Leaf { chain, ..leaf }, &[&root]);
        tls.reload().unwrap();
        assert_eq!(
            codes(&tls.status()[0]),
            if is_whole { vec![] } else { vec!["chain-incomplete"] }
        );
    }
}

#[test]
fn a_leaf_does_not_displace_a_ca() {
    let (dir, ca) = two_sides();
    let tls = server(&dir).client_roots(dir.write("ca.crt", ca.pem())).watch().unwrap();
    dir.write("ca.crt", ca.leaf("leaf").pem);
    tls.reload().unwrap();
    let status = &tls.status()[1];
    assert_eq!((common_names(status), codes(status)), (vec!["first"], vec!["no-trust"]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_list_from_another_key_lifts_no_revocation_and_applies_once_its_ca_is_trusted() {
    let (dir, own) = two_sides();
    let [old, new] = ["clients"; 2].map(Ca::new);
    let [first, second] = [&old, &new].map(|ca| ca.leaf("client"));
    let tls = server(&dir).client_roots(dir.write("ca.crt", old.pem()));
    let tls = tls.crls(dir.write("crl.pem", old.crl(1, &[&first]))).watch().unwrap();
    let address = echo(&tls).await;
    let admits = |leaf| net::echoing(&address, &net::client_config(&[&own], Some(leaf))).is_ok();

    dir.write("crl.pem", new.crl(2, &[&second]));
    tls.reload().unwrap();
    assert_eq!((admits(&first), codes(&tls.status()[1])), (false, vec!["key-mismatch"; 2]));

    dir.write("ca.crt", new.pem());
    tls.reload().unwrap();
    assert_eq!((admits(&second), codes(&tls.status()[1])), (false, vec![]));
    assert!(admits(&new.leaf("another")));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wrong_list_lifts_no_revocation_and_holds_back_no_other() {
    let (dir, own) = two_sides();
    let [a, b, namesake, unrelated] = ["a", "b", "a", "unrelated"].map(Ca::new);
    let [of_a, of_b] = [&a, &b].map(|ca| ca.leaf("client"));
    let first = a.crl(5, &[&of_a]) + &b.crl(5, &[]);
    let cases = [
        ("an older list", a.crl(4, &[]) + &b.crl(6, &[&of_b]), [false, false], true),
        ("another key", namesake.crl(6, &[]) + &b.crl(6, &[&of_b]), [false, false], true),
        ("another CA", unrelated.crl(6, &[]), [false, true], true),
        ("a newer list", a.crl(6, &[]) + &b.crl(5, &[]), [true, true], false),
        ("one list fewer", b.crl(6, &[&of_b]), [true, false], false),
    ];
    for (case, replacement, admitted, is_reported) in cases {
        let tls = server(&dir).client_roots(dir.write("ca.crt", [a.pem(), b.pem()].concat()));
        let tls = tls.crls(dir.write("crl.pem", &first)).watch().unwrap();
        let address = echo(&tls).await;
        let admits =
            |leaf| net::echoing(&address, &net::client_config(&[&own], Some(leaf))).is_ok();
        // The second load must not forget what the first one kept.
        for padding in ["", "\n"] {
            dir.write("crl.pem", replacement.clone() + padding);
            tls.reload().unwrap();
            assert_eq!([&of_a, &of_b].map(admits), admitted, "{case}");
            assert_eq!(!tls.status()[1].problems().is_empty(), is_reported, "{case}");
        }
        dir.write("crl.pem", a.crl(7, &[]));
        tls.reload().unwrap();
        assert!(admits(&of_a), "{case}");
    }
}
