use std::fs;

use certshift::{ClientTls, ServerTls};
use testkit::{Ca, Dir, Leaf, Spec, Writer, net, wait};

use crate::support::{brisk, codes, common_names, echo, server, two_sides};

fn admits(address: &str, server_ca: &Ca, client: &Leaf) -> bool {
    net::echoing(address, &net::client_config(&[server_ca], Some(client))).is_ok()
}

#[track_caller]
fn wait_for_roots(tls: &ServerTls, names: &[&str]) {
    wait::until(&format!("the roots are {names:?}"), || common_names(&tls.status()[1]) == names);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_folder_follows_added_changed_and_removed_files_down_to_nobody() {
    let (dir, own) = two_sides();
    let [a, b, c] = ["a", "b", "c"].map(Ca::new);
    dir.write("cas/a.crt", a.pem());
    let tls = server(&dir).client_roots(dir.join("cas")).watch().unwrap();
    let address = echo(&tls).await;
    let admitted = || [&a, &b, &c].map(|ca| admits(&address, &own, &ca.leaf("client")));
    assert_eq!(admitted(), [true, false, false]);

    dir.write("cas/b.pem", b.pem());
    wait_for_roots(&tls, &["a", "b"]);
    assert_eq!(admitted(), [true, true, false]);

    dir.write("cas/a.crt", &c.own.der);
    wait_for_roots(&tls, &["c", "b"]);
    assert_eq!(admitted(), [false, true, true]);

    for name in ["cas/a.crt", "cas/b.pem"] {
        fs::remove_file(dir.join(name)).unwrap();
    }
    wait_for_roots(&tls, &[]);
    assert_eq!((admitted(), codes(&tls.status()[1])), ([false; 3], vec!["no-trust"]));
    assert!(net::echoing(&address, &net::client_config(&[&own], None)).is_err());

    dir.write("cas/a.crt", a.pem());
    wait_for_roots(&tls, &["a"]);
    assert_eq!(admitted(), [true, false, false]);
}

#[test]
fn a_bad_file_is_reported_keeps_its_last_good_content_and_blocks_no_other() {
    let (dir, own) = two_sides();
    let [a, b, c] = ["a", "b", "c"].map(Ca::new);
    dir.write("cas/a.crt", a.pem());
    dir.write("cas/junk.txt", "not a certificate");
    dir.write("cas/c.crt~", c.pem());
    let named = dir.write("named.crt", own.pem());
    let tls = server(&dir).client_roots(dir.join("cas")).client_roots(&named).watch().unwrap();
    assert!(tls.status()[1].problems()[0].location().ends_with("junk.txt"));

    for bad in ["", &a.pem()[..100], Ca::from_spec(&Ca::spec("old").days(-9, -1), None).pem()] {
        dir.write("cas/a.crt", bad);
        dir.write("named.crt", bad);
        dir.write("cas/b.crt", b.pem());
        tls.reload().unwrap();
        assert_eq!(
            (common_names(&tls.status()[1]), tls.status()[1].problems().len()),
            (vec!["a", "b", "first"], 3)
        );
    }
    let next = own.leaf("next");
    dir.mount("server", &next, &[&own]);
    wait::until("the identity is loaded all the same", || {
        common_names(&tls.status()[0]) == ["next"]
    });

    fs::remove_dir_all(dir.join("cas")).unwrap();
    tls.reload().unwrap();
    assert_eq!(
        common_names(&tls.status()[1]),
        ["a", "b", "first"],
        "a missing folder is not an emptied one"
    );
}

#[test]
fn a_mounted_folder_of_cas_follows_the_kubelet() {
    let (dir, _) = two_sides();
    let [a, b] = ["a", "b"].map(Ca::new);
    Writer::Kubelet.write(&dir.join("cas"), &[("a.crt", a.pem())]);
    let tls = server(&dir).client_roots(dir.join("cas")).watch().unwrap();
    for _ in 0..3 {
        Writer::Kubelet.write(&dir.join("cas"), &[("a.crt", a.pem()), ("b.crt", b.pem())]);
        wait_for_roots(&tls, &["a", "b"]);
        Writer::Kubelet.write(&dir.join("cas"), &[("b.crt", b.pem())]);
        wait_for_roots(&tls, &["b"]);
    }
    assert_eq!(tls.status()[1].failures(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn crls_reload_and_each_binds_only_its_own_ca() {
    let (dir, own) = two_sides();
    // An old CA and its successor often share a name, and may have no CRL yet.
    let [old, new, without_crl] = ["clients", "clients", "plain"].map(Ca::new);
    let mid = new.intermediate("mid");
    let clients = [old.leaf("a"), new.leaf("b"), mid.leaf("c"), without_crl.leaf("d")];
    let bundle = dir.write("ca.crt", [old.pem(), new.pem(), without_crl.pem()].concat());
    dir.write("crls/1.crl", old.crl(1, &[]));
    let tls = server(&dir).client_roots(bundle).crls(dir.join("crls")).watch().unwrap();
    let address = echo(&tls).await;
    let admitted = || clients.each_ref().map(|leaf| admits(&address, &own, leaf));
    assert_eq!(admitted(), [true; 4]);

    dir.write("crls/2.crl", old.crl(2, &[&clients[0], &clients[1]]));
    wait::until("the newer list is in force", || admitted() == [false, true, true, true]);
    dir.write("crls/3.crl", new.crl(1, &[&mid.own]));
    wait::until("the intermediate is revoked", || admitted() == [false, true, false, true]);
    dir.write("crls/0.crl", old.crl(3, &[]));
    wait::until("the newest list lifts the hold", || admitted() == [true, true, false, true]);

    dir.write("crls/4.crl", Ca::new("plain").crl(1, &[&clients[3]]));
    wait::until("the foreign list is reported", || codes(&tls.status()[1]) == ["key-mismatch"]);
    assert!(admitted()[3]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_follows_its_roots_and_crls() {
    let (dir, [old, new]) = (Dir::new(), ["old", "new"].map(Ca::new));
    let revoked = new.leaf("revoked");
    let servers = [&old.leaf("a"), &new.leaf("b"), &revoked].map(net::tls_server);
    dir.write("crls/new.crl", new.crl(1, &[]));
    let builder = ClientTls::builder().roots(dir.write("ca.crt", old.pem())).crls(dir.join("crls"));
    let tls = builder.options(brisk()).watch().unwrap();
    let reached = async || {
        [
            tls.connect(&servers[0]).await.is_ok(),
            tls.connect(&servers[1]).await.is_ok(),
            tls.connect(&servers[2]).await.is_ok(),
        ]
    };
    assert_eq!(reached().await, [true, false, false]);
    dir.write("ca.crt", new.pem());
    wait::until_async("the new CA alone is trusted", async || {
        reached().await == [false, true, true]
    })
    .await;
    dir.write("crls/new.crl", new.crl(2, &[&revoked]));
    wait::until_async("the revocation is in force", async || {
        reached().await == [false, true, false]
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_self_signed_certificate_is_trusted_only_as_itself() {
    let dir = Dir::new();
    let [pinned, other] = [(); 2].map(|()| Ca::from_spec(&Spec::new("self"), None));
    let builder = ClientTls::builder().roots(dir.write("ca.crt", pinned.pem()));
    let tls = builder.clone().watch().unwrap();
    assert!(tls.connect(&net::tls_server(&pinned.own)).await.is_ok());
    assert!(tls.connect(&net::tls_server(&other.own)).await.is_err());
    assert!(
        builder
            .server_name("elsewhere")
            .watch()
            .unwrap()
            .connect(&net::tls_server(&pinned.own))
            .await
            .is_err()
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_root_that_is_a_leaf_expired_or_revoked_issues_nothing() {
    let (dir, own) = two_sides();
    let (not_a_ca, expired) =
        (Ca::impostor("alice"), Ca::from_spec(&Ca::spec("expired").days(-9, -1), None));
    let (revoked, brief) =
        (own.intermediate("revoked"), Ca::from_spec(&Ca::spec("brief").seconds(-60, 5), None));
    let roots = dir.write(
        "ca.crt",
        [own.pem(), not_a_ca.pem(), expired.pem(), revoked.pem(), brief.pem()].concat(),
    );
    let tls = server(&dir)
        .client_roots(roots)
        .crls(dir.write("crl", own.crl(1, &[&revoked.own])))
        .watch()
        .unwrap();
    let address = echo(&tls).await;
    let alone = |ca: &Ca| {
        Some(ca.leaf("bob")).map(|leaf| Leaf { chain: leaf.pem.clone(), ..leaf }).unwrap()
    };
    assert_eq!(
        [&brief, &own, &not_a_ca, &expired, &revoked].map(|ca| admits(&address, &own, &alone(ca))),
        [true, true, false, false, false]
    );
    assert!(admits(&address, &own, &not_a_ca.own), "it is still trusted as itself");
    wait::until("the brief one has expired", || !admits(&address, &own, &brief.leaf("bob")));
}

#[test]
fn a_hash_link_goes_with_the_ca_that_it_pointed_to() {
    let (dir, own) = two_sides();
    dir.write("cas/own.crt", own.pem());
    std::os::unix::fs::symlink(
        dir.write("cas/old.crt", Ca::new("old").pem()),
        dir.join("cas/8f911d2f.0"),
    )
    .unwrap();
    let tls = server(&dir).client_roots(dir.join("cas")).watch().unwrap();
    fs::remove_file(dir.join("cas/old.crt")).unwrap();
    wait_for_roots(&tls, &["first"]);
}

/// Loading took time that was cubic in the number of CAs, so that this would not end.
#[tokio::test(flavor = "multi_thread")]
async fn among_as_many_cas_of_one_name_as_allowed_each_list_binds_its_own() {
    let (dir, own) = two_sides();
    let cas: Vec<_> = (0..100).map(|_| Ca::new("same")).collect();
    let [revoked, lifted, framed] = [98, 50, 3].map(|index| cas[index].leaf("client"));
    let mut crls: Vec<_> =
        (10..).zip(&cas).map(|(n, ca)| ca.anonymous_crl(n, -1..7, &[])).collect();
    crls[98] = cas[98].anonymous_crl(1, -1..7, &[&revoked, &framed]);
    crls.push(cas[50].anonymous_crl(1, -9..-8, &[&lifted]));
    crls.reverse();
    let bundle: String = cas.iter().map(Ca::pem).collect();
    let tls = server(&dir).client_roots(dir.write("ca.crt", &bundle));
    let tls = tls.crls(dir.write("crls.pem", crls.concat())).watch().unwrap();
    let address = echo(&tls).await;
    let admitted = [&revoked, &lifted, &framed].map(|leaf| admits(&address, &own, leaf));
    assert_eq!((admitted, codes(&tls.status()[1])), ([false, true, true], vec![]));

    let extra = Ca::new("same");
    dir.write("ca.crt", bundle + extra.pem());
    tls.reload().unwrap();
    assert_eq!(codes(&tls.status()[1]), ["unverified"]);
    assert!(!admits(&address, &own, &revoked) && !admits(&address, &own, &extra.leaf("client")));
}

#[test]
fn an_overdue_list_is_reported_unless_its_own_ca_has_replaced_it() {
    let ((dir, _), [a, b]) = (two_sides(), ["same"; 2].map(Ca::new));
    let overdue = a.anonymous_crl(1, -9..-8, &[]);
    let tls = server(&dir).client_roots(dir.write("ca.crt", [a.pem(), b.pem()].concat()));
    for (successor, expected) in [(&b, vec!["expired"]), (&a, vec![])] {
        let crls = dir.write("crls.pem", successor.anonymous_crl(2, -1..7, &[]) + &overdue);
        assert_eq!(codes(&tls.clone().crls(crls).watch().unwrap().status()[1]), expected);
    }
}
