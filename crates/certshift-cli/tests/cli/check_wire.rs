use testkit::{Ca, Dir, Spec, net};

use crate::check_files::codes;
use crate::support::{Daemon, call, strings};

#[test]
fn an_endpoint_is_read_though_expired_untrusted_or_asking_for_a_client_certificate() {
    let (dir, ca) = (Dir::new(), Ca::new("root").intermediate("mid"));
    assert_eq!(
        codes(&dir, &net::tls_server(&ca.issue(&Spec::new("web").days(-9, -1)))),
        ["expired"]
    );

    dir.mount("web", &ca.leaf("web"), &[&ca]);
    let address = net::free_address();
    let files = "--cert web/tls.crt --key web/tls.key --client-ca web/ca.crt";
    let proxy = Daemon::start(
        &dir,
        &format!("proxy --listen {address} --upstream {} {files}", net::echo_server()),
    );
    let report = call(&dir, &format!("check -o json https://{address}/path")).expect(0).json();
    assert_eq!(strings(&report["certificates"], "subject"), ["CN=web", "CN=mid"]);
    assert_eq!(
        proxy.metric("certshift_proxy_failures_total", "handshake"),
        Some(0),
        "a probe is no failed client"
    );
}

#[test]
fn an_endpoint_must_reach_the_given_ca_even_if_its_certificate_is_marked_as_a_ca() {
    let (dir, root) = (Dir::new(), Ca::new("root"));
    dir.write("root.crt", root.pem());
    let cases: [(&Ca, &[&str]); 3] =
        [(&Ca::new("root"), &["chain-incomplete"]), (&root.intermediate("web"), &[]), (&root, &[])];
    for (served, expected) in cases {
        let address = net::tls_server(&served.own);
        assert_eq!(codes(&dir, &format!("{address} --ca root.crt")), expected);
        assert_eq!(codes(&dir, &address), [""; 0]);
    }
}

#[test]
fn what_shows_no_certificate_is_unreachable_with_its_cause() {
    let silent = net::server(|stream| drop(std::io::copy(&mut &stream, &mut std::io::sink())));
    let plain = net::server(|stream| {
        let _ = std::io::Write::write_all(&mut &stream, b"HTTP/1.1 400 Bad Request\r\n\r\n")
            .and_then(|()| std::io::copy(&mut &stream, &mut std::io::sink()));
    });
    for (address, flags, cause) in [
        (net::free_address(), "", "refused"),
        (plain, "", "does not speak TLS"),
        (silent, "--timeout 100ms", "within 100ms"),
    ] {
        let output = call(&Dir::new(), &format!("check -o json {address} {flags}")).expect(1);
        assert!(
            output.codes() == ["unreachable"] && output.stdout.contains(cause),
            "{}",
            output.stdout
        );
    }
}

#[test]
fn served_compares_the_wire_with_the_file() {
    let (dir, ca) = (Dir::new(), Ca::new("root"));
    let old = ca.leaf("web");
    let arguments = format!("web --served {}", net::tls_server(&old));
    dir.mount("web", &old, &[&ca]);
    assert_eq!(codes(&dir, &arguments), [""; 0]);
    dir.mount("web", &ca.leaf("web"), &[&ca]);
    assert_eq!(codes(&dir, &arguments), ["stale"]);
    call(&dir, "check --served 127.0.0.1:1").expect(2);
}

#[test]
fn the_exporter_follows_the_files() {
    let (dir, ca) = (Dir::new(), Ca::new("root"));
    dir.write("pki/web.crt", ca.leaf("web").pem);
    let mut exporter = Daemon::start(&dir, "check pki --interval 100ms");
    assert_eq!(exporter.metric("x509_cert_expired", "subject_CN=\"web\""), Some(0));

    dir.write("pki/web.crt", ca.issue(&Spec::new("old").days(-9, -1)).pem);
    exporter.wait_for_problems(&["expired"]);
    assert_eq!(
        ["old", "web"]
            .map(|name| exporter.metric("x509_cert_expired", &format!("subject_CN=\"{name}\""))),
        [Some(1), None]
    );
    assert_eq!(exporter.process.stop(), 0);
}

#[test]
fn an_endpoint_that_leaves_out_the_files_intermediate_is_incomplete() {
    let (dir, leaf) = (Dir::new(), Ca::new("root").intermediate("mid").leaf("web"));
    dir.write("fullchain.pem", &leaf.chain);
    let address = net::tls_server(&testkit::Leaf { chain: leaf.pem.clone(), ..leaf });
    assert_eq!(codes(&dir, &format!("fullchain.pem --served {address}")), ["chain-incomplete"]);
}

#[test]
fn a_change_of_only_the_intermediate_makes_an_endpoint_stale() {
    let (dir, root) = (Dir::new(), Ca::new("root"));
    let mid = root.intermediate("mid");
    let (leaf, renewed) = (mid.leaf("web"), mid.reissued(&Ca::spec("mid"), Some(&root)));
    let address = net::tls_server(&leaf);
    let served = |files: &str| codes(&dir, &format!("{files} --served {address}"));
    dir.write("tls.key", &leaf.key);
    dir.write("cert.pem", &leaf.pem);
    dir.write("tls.crt", leaf.chain.clone() + root.pem());
    assert_eq!([served("tls.crt"), served("cert.pem")], [[""; 0]; 2]);

    let watch = Daemon::start(
        &dir,
        &format!("watch --cert tls.crt --key tls.key --exec true --verify {address}"),
    );
    testkit::wait::until("it is verified", || watch.status()["watch"]["delivered"] == true);
    dir.write("tls.crt", leaf.pem.clone() + &renewed.pem);
    dir.write("chain.pem", &renewed.pem);
    for files in ["tls.crt", "tls.crt cert.pem", "cert.pem chain.pem"] {
        assert_eq!(served(files), ["stale"], "{files}");
    }
    watch.wait_for_problems(&["stale"]);
}

#[test]
fn a_served_certificate_must_be_for_servers() {
    let (dir, ca) = (Dir::new(), Ca::new("root"));
    let leaf = ca.issue(&Spec { client_only: true, ..Spec::new("web") });
    dir.write("tls.crt", &leaf.pem);
    assert_eq!(codes(&dir, "tls.crt"), [""; 0]);
    assert_eq!(codes(&dir, &net::tls_server(&leaf)), ["chain-invalid"]);
}

#[test]
fn a_url_that_names_no_endpoint_is_refused_without_its_password() {
    for command in ["check", "check file --served", "watch --cert file --exec true --verify"] {
        let refused =
            call(&Dir::new(), &format!("{command} postgres://app:hunter2@a,b/shop")).expect(2);
        assert!(
            refused.stderr.contains("one host") && !refused.stderr.contains("hunter2"),
            "{refused:?}"
        );
    }
}

#[test]
fn what_a_server_sends_beside_a_good_path_is_no_alarm() {
    let (dir, root) = (Dir::new(), Ca::new("root"));
    let leaf = root.intermediate("mid").leaf("web");
    let stray = Ca::from_spec(&Ca::spec("old").days(-900, -1), None);
    let address =
        net::tls_server(&testkit::Leaf { chain: leaf.chain.clone() + stray.pem(), ..leaf });
    dir.write("root.crt", root.pem());
    for flags in ["root.crt", "--ca root.crt"] {
        assert_eq!(codes(&dir, &format!("{address} {flags}")), [""; 0], "{flags}");
    }
}
