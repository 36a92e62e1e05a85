//! Endpoints that take more than one plain handshake to see whole.

use std::io::{Read, Write};

use serde_json::Value;
use testkit::{Ca, Dir, KeyKind, Leaf, Process, Spec, certshift, net, output};

use crate::support::{shell, shell_command};

/// Starts `openssl s_server`, and returns it with its address.
fn s_server(dir: &Dir, flags: &str) -> (Process, String) {
    let address = net::free_address();
    let serve = format!("exec openssl s_server -www -accept {address} {flags}");
    let server = Process::start(&mut shell_command(dir, &serve));
    server.wait_for("ACCEPT");
    (server, address)
}

fn write(dir: &Dir, name: &str, leaf: &Leaf) {
    dir.write(&format!("{name}.crt"), &leaf.pem);
    dir.write(&format!("{name}.key"), &leaf.key);
}

fn check(dir: &Dir, arguments: &str) -> testkit::Output {
    output(&mut certshift(dir, &format!("check -o json {arguments}")))
}

fn field<'a>(list: &'a Value, name: &str) -> Vec<&'a str> {
    list.as_array().unwrap().iter().map(|item| item[name].as_str().unwrap()).collect()
}

#[test]
fn both_certificates_of_a_port_are_seen_and_neither_makes_the_other_stale() {
    let (dir, ca) = (Dir::new(), Ca::new("root"));
    let rsa = || Spec::new("web").key(KeyKind::Rsa);
    write(&dir, "ec", &ca.leaf("web"));
    write(&dir, "rsa", &ca.issue(&rsa().days(-300, 5)));
    write(&dir, "next", &ca.issue(&Spec { common_name: "renamed".into(), ..rsa() }));
    for version in ["-tls1_2", "-tls1_3"] {
        let flags = format!("{version} -cert ec.crt -key ec.key -dcert rsa.crt -dkey rsa.key");
        let (_server, address) = s_server(&dir, &flags);
        let report = check(&dir, &address).expect(1);
        assert_eq!(field(&report.json()["certificates"], "key"), ["RSA-2048", "P-256"]);
        assert_eq!(report.codes(), ["expiring"]);
        for (files, expected) in
            [("rsa.crt", 0), ("ec.crt", 0), ("next.crt", 1), ("ec.crt next.crt", 1)]
        {
            let codes = check(&dir, &format!("{files} --warn 1d --served {address}")).codes();
            assert_eq!(codes, vec!["stale"; expected], "{version} {files}");
        }

        let admin = net::free_address();
        let watch = format!(
            "watch --cert rsa.crt --key rsa.key --exec true --verify {address} --admin {admin}"
        );
        let _watch = Process::start(&mut certshift(&dir, &watch));
        testkit::wait::until("it is verified", || {
            net::status(&admin)["watch"]["delivered"] == true
        });
        assert_eq!(net::status(&admin)["watch"]["actions"], 0);
    }
}

#[test]
fn a_server_with_only_old_ciphers_shows_its_chain() {
    let (dir, mid) = (Dir::new(), Ca::new("root").intermediate("mid"));
    write(&dir, "rsa", &mid.issue(&Spec::new("web").key(KeyKind::Rsa).days(-300, 5)));
    write(&dir, "ec", &mid.issue(&Spec::new("web").days(-300, 5)));
    dir.write("mid.crt", mid.pem());
    for (name, flags) in [
        ("rsa", "-tls1_2 -cipher AES256-GCM-SHA384"),
        ("rsa", "-tls1_2 -cipher ECDHE-RSA-AES256-SHA384 -max_send_frag 512"),
        ("rsa", "-tls1 -cipher AES128-SHA@SECLEVEL=0"),
        ("ec", "-tls1_2 -cipher ECDHE-ECDSA-AES128-SHA"),
    ] {
        let files = format!("-cert {name}.crt -key {name}.key -cert_chain mid.crt");
        let (_server, address) = s_server(&dir, &format!("{files} {flags}"));
        let report = check(&dir, &address).expect(1).json();
        assert_eq!(field(&report["certificates"], "subject"), ["CN=web", "CN=mid"], "{flags}");
        assert_eq!(field(&report["problems"], "code"), ["expiring"], "{flags}");
        assert!(report["not_checked"].to_string().contains("only old ciphers"), "{report}");
    }

    let (_server, address) = s_server(&dir, "-nocert -tls1_2 -cipher aNULL@SECLEVEL=0");
    let report = check(&dir, &address).expect(1);
    assert!(report.codes() == ["unreachable"] && report.stdout.contains("cipher"), "{report:?}");
}

#[test]
fn a_server_that_openssl_finds_unsuitable_is_invalid() {
    let (dir, ca) = (Dir::new(), Ca::new("root"));
    write(&dir, "ca", &ca.own);
    for extension in
        ["extendedKeyUsage=anyExtendedKeyUsage", "nsCertType=client", "keyUsage=nonRepudiation"]
    {
        let script = format!(
            "openssl req -new -newkey ed25519 -nodes -keyout key -subj /CN=web -out request
            openssl x509 -req -in request -CA ca.crt -CAkey ca.key -days 90 -extfile <(echo {extension}) -out web
            ! openssl verify -purpose sslserver -trusted ca.crt web"
        );
        shell(&dir, &script);
        let leaf = Leaf { chain: dir.read("web"), key: dir.read("key"), ..ca.own.clone() };
        let report = check(&dir, &format!("{} --ca ca.crt", net::tls_server(&leaf)));
        assert!(
            report.codes() == ["chain-invalid"] && report.stdout.contains("OpenSSL refuses"),
            "{report:?}"
        );
    }
}

/// What a server waits for and then replies, in turn, before it starts TLS.
type Dialogue = &'static [(&'static [u8], &'static [u8])];

fn starttls_server(leaf: &Leaf, dialogue: Dialogue) -> String {
    let config = std::sync::Arc::new(net::server_config(leaf));
    net::server(move |mut stream| {
        for (awaited, reply) in dialogue {
            let mut received = Vec::new();
            while !received.ends_with(awaited) {
                let mut byte = [0];
                // A TLS record in place of the request ends the session.
                if stream.read_exact(&mut byte).is_err() || (received.is_empty() && byte == [22]) {
                    return;
                }
                received.extend(byte);
            }
            stream.write_all(reply).unwrap();
        }
        let connection = rustls::ServerConnection::new(config.clone()).unwrap();
        let _ = rustls::StreamOwned::new(connection, stream).read(&mut [0]);
    })
}

#[test]
fn starttls_is_spoken_to_servers_that_openssl_speaks_it_to() {
    const MYSQL: &[u8] =
        b"\x20\0\0\0\x0a8.4.0\0\x01\0\0\0abcdefgh\0\xff\xff\x21\x02\0\xff\xff\x15\0\0\0\0";
    const LDAP: &[u8] = b"\x30\x0c\x02\x01\x01\x78\x07\x0a\x01\0\x04\0\x04\0";
    let (dir, leaf) = (Dir::new(), Ca::new("root").issue(&Spec::new("db").days(-9, -1)));
    let servers: [(&str, Dialogue); 3] = [
        ("postgres", &[(b"\x04\xd2\x16\x2f", b"S")]),
        ("mysql", &[(b"", MYSQL), (&[0; 23], b"")]),
        ("ldap", &[(b"1.3.6.1.4.1.1466.20037", LDAP)]),
    ];
    for (protocol, dialogue) in servers {
        let address = starttls_server(&leaf, dialogue);
        let client = format!("openssl s_client -starttls {protocol} -connect {address} || true");
        assert!(shell(&dir, &client).stdout.contains(leaf.pem.trim()), "{protocol}");
        let report = check(&dir, &format!("{protocol}://app:hunter2@{address}/shop"));
        assert!(report.codes() == ["expired"] && !report.stdout.contains("hunter2"), "{report:?}");
        assert!(check(&dir, &address).expect(1).stdout.contains("STARTTLS"), "{protocol}");
    }
}

#[test]
fn starttls_is_spoken_to_nginxs_mail_servers() {
    let (dir, smtp, imap) = (Dir::new(), net::free_address(), net::free_address());
    write(&dir, "tls", &Ca::new("root").leaf("mail"));
    dir.write(
        "nginx.conf",
        format!(
            "load_module /usr/lib/nginx/modules/ngx_mail_module.so; daemon off; pid pid; events {{}}
            mail {{
                auth_http 127.0.0.1:1; ssl_certificate tls.crt; ssl_certificate_key tls.key;
                server {{ listen {smtp}; protocol smtp; starttls on; }}
                server {{ listen {imap}; protocol imap; starttls on; }}
            }}"
        ),
    );
    let _nginx =
        Process::start(&mut shell_command(&dir, "exec nginx -e stderr -p $PWD -c nginx.conf"));
    net::wait_for_listener(&imap);
    check(&dir, &format!("tls.crt --served smtp://{smtp} --served imap://{imap}")).expect(0);
    assert!(
        check(&dir, &format!("imap://{smtp}")).expect(1).stdout.contains("does not speak IMAP")
    );
}

#[cfg(feature = "root")]
#[test]
fn every_address_of_a_name_is_probed() {
    let (dir, ca, address) = (Dir::new(), Ca::new("root"), net::free_address());
    let port = address.rsplit(':').next().unwrap();
    write(&dir, "new", &ca.leaf("web"));
    write(&dir, "old", &ca.leaf("web"));
    let _servers = [(2, "new"), (3, "new"), (4, "old")].map(|(host, name)| {
        let serve = format!(
            "exec openssl s_server -www -accept 127.0.0.{host}:{port} -cert {name}.crt -key {name}.key"
        );
        let server = Process::start(&mut shell_command(&dir, &serve));
        server.wait_for("ACCEPT");
        server
    });
    let with_hosts = |hosts: &[u8], arguments: &str| {
        dir.write(
            "hosts",
            hosts.iter().map(|host| format!("127.0.0.{host} web\n")).collect::<String>(),
        );
        dir.write("host.conf", "multi on\n");
        let script = format!(
            "mount --bind hosts /etc/hosts; RESOLV_HOST_CONF=host.conf exec $CERTSHIFT {arguments} web:{port}"
        );
        shell_command(&dir, &format!("exec unshare --mount bash -euc '{script}'"))
    };
    for (hosts, code, source) in [
        ([2, 3], None, None),
        ([2, 4], Some("stale"), Some(format!("web:{port} (127.0.0.4)"))),
        ([2, 5], Some("unreachable"), Some(format!("web:{port} (127.0.0.5)"))),
    ] {
        let report = output(&mut with_hosts(&hosts, "check -o json new.crt --served")).json();
        assert_eq!(field(&report["problems"], "code"), Vec::from_iter(code));
        assert_eq!(field(&report["problems"], "source"), Vec::from_iter(source));
    }
    let watch = "watch --cert new.crt --key new.key --exec true --verify";
    Process::start(&mut with_hosts(&[2, 4], watch))
        .wait_for("(127.0.0.4) serves another certificate");
}
