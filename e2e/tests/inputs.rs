//! Files that OpenSSL wrote, and OpenSSL's reading of the same files.

use std::collections::BTreeSet;

use certshift::ServerTls;
use serde_json::Value;
use testkit::{Dir, Process, certshift, net, output};

use crate::support::{shell, shell_command};

fn field(report: &Value, name: &str) -> BTreeSet<String> {
    report["certificates"]
        .as_array()
        .unwrap()
        .iter()
        .map(|certificate| certificate[name].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn every_form_gives_the_clean_result_or_names_its_cause_in_check_proxy_and_the_library() {
    let (dir, upstream) = (Dir::new(), net::http_server(|_| 200));
    shell(&dir, concat!(env!("CARGO_MANIFEST_DIR"), "/make-inputs ."));
    let cases: Vec<_> = std::fs::read_dir(dir.path())
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect();
    assert!(cases.len() > 40);

    for case in cases.iter().filter(|case| *case != "root.crt") {
        let file = |name| Some(format!("{case}/{name}")).filter(|path| dir.join(path).exists());
        let (cert, key) = (file("cert").unwrap(), file("key").or(file("cert")).unwrap());
        let flags = format!(
            "--key {key} {}",
            file("password").map(|path| format!("--password-file {path}")).unwrap_or_default()
        );
        let builder = ServerTls::builder().identity(dir.join(&cert), dir.join(&key));
        let library = file("password")
            .iter()
            .fold(builder, |builder, path| builder.password_file(dir.join(path)))
            .watch();
        let check =
            output(&mut certshift(&dir, &format!("check -o json {cert} --ca root.crt {flags}")));
        let address = net::free_address();
        let mut proxy = Process::start(&mut certshift(
            &dir,
            &format!("proxy --listen {address} --upstream {upstream} --cert {cert} {flags}"),
        ));

        if let Some(words) = dir.read(&format!("{case}/expect")).trim().strip_prefix("error: ") {
            assert_eq!((check.status, proxy.wait()), (1, 1), "{case}");
            // Without the case's own name, which is in every path.
            for text in [
                library.unwrap_err().to_string(),
                check.json()["problems"].to_string(),
                proxy.log(),
            ] {
                assert!(text.replace(&format!("{case}/"), "").contains(words), "{case}: {text}");
            }
            continue;
        }
        let status = library.unwrap_or_else(|error| panic!("{case}: {error}")).status().remove(0);
        let [leaf, mid] = status.certificates() else { panic!("{case}: {status:?}") };
        assert_eq!(mid.subject(), "O=Müller GmbH, CN=mid");
        assert!(
            field(&check.expect(0).json(), "sha256")
                .is_superset(&[leaf.sha256(), mid.sha256()].into()),
            "{case}"
        );
        proxy.wait_for("proxy on");
        let port = address.rsplit(':').next().unwrap();
        let curl = format!(
            "curl -sS --noproxy '*' --cacert root.crt --resolve localhost:{port}:127.0.0.1 https://localhost:{port}/"
        );
        assert_eq!(shell(&dir, &curl).stdout, "hello\n", "{case}");
    }
}

#[test]
fn serial_fingerprint_and_dates_agree_with_openssl_for_the_whole_system_bundle() {
    const BUNDLE: &str = "/etc/ssl/certs/ca-certificates.crt";
    let dir = Dir::new();
    let script = format!(
        "csplit -sz {BUNDLE} '/BEGIN CERT/' '{{*}}'
        for one in xx*; do openssl x509 -in $one -noout -serial -fingerprint -sha256 -dates -dateopt iso_8601 | cut -d= -f2 | paste -sd,; done"
    );
    let normal = |line: &str| {
        let [serial, fingerprint, from, until] = line.split(',').collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        [
            serial.to_lowercase(),
            fingerprint.replace(':', "").to_lowercase(),
            from.replace(' ', "T"),
            until.replace(' ', "T"),
        ]
    };
    let expected: BTreeSet<_> = shell(&dir, &script).stdout.lines().map(normal).collect();
    let report = output(&mut certshift(&dir, &format!("check -o json {BUNDLE}"))).json();
    let fields = |certificate: &Value| {
        ["serial", "sha256", "not_before", "not_after"]
            .map(|name| certificate[name].as_str().unwrap().to_owned())
    };
    assert!(expected.len() > 100);
    assert_eq!(
        report["certificates"].as_array().unwrap().iter().map(fields).collect::<BTreeSet<_>>(),
        expected
    );
    println!("{} certificates agree with OpenSSL", expected.len());
}

#[test]
fn what_tls_would_refuse_is_read_and_said_in_files_and_on_the_wire() {
    let dir = Dir::new();
    shell(
        &dir,
        "openssl req -x509 -newkey rsa:2048 -nodes -keyout ca.key -subj /CN=ca -days 3650 -out ca.crt
        openssl req -new -newkey rsa:2048 -nodes -keyout key -subj /CN=web -out request
        echo subjectAltName=DNS:localhost > v3
        sign() { openssl x509 -req -in request -CA ca.crt -CAkey ca.key -days 90 -out \"$@\"; }
        sign v1; sign sha1 -extfile v3 -sha1; sign zero -extfile v3 -set_serial 0; sign negative -extfile v3 -set_serial -300",
    );
    let cases = [
        ("v1", "nonconforming", "version 1"),
        ("sha1", "weak-signature", "SHA-1"),
        ("zero", "nonconforming", "serial 0"),
        ("negative", "nonconforming", "negative serial"),
    ];
    for (file, code, words) in cases {
        let address = net::free_address();
        let serve = format!(
            "exec openssl s_server -accept {address} -www -cert {file} -key key -cipher DEFAULT@SECLEVEL=0 -tls1_2 -Verify 1"
        );
        let server = Process::start(&mut shell_command(&dir, &serve));
        server.wait_for("ACCEPT");
        let serial = shell(&dir, &format!("openssl x509 -in {file} -noout -serial"))
            .stdout
            .trim()
            .replace("serial=", "")
            .to_lowercase();
        for target in [file, &address] {
            let report =
                output(&mut certshift(&dir, &format!("check -o json {target} --ca ca.crt")))
                    .expect(1);
            assert!(
                report.codes() == [code] && report.json()["problems"].to_string().contains(words),
                "{}",
                report.stdout
            );
            assert_eq!(field(&report.json(), "serial"), [serial.clone()].into());
        }
    }
}

#[test]
fn a_version_1_crl_from_openssl_ca_revokes_and_ssl_cert_file_stands_for_the_system() {
    let (dir, ca) = (Dir::new(), testkit::Ca::new("root"));
    let leaf = ca.leaf("web");
    for (name, text) in
        [("ca.crt", ca.pem()), ("ca.key", &ca.own.key), ("web.crt", &leaf.pem), ("index", "")]
    {
        dir.write(name, text);
    }
    dir.write("cnf", "[ca]\ndefault_ca=d\n[d]\ndatabase=index\ndefault_md=sha256\ncertificate=ca.crt\nprivate_key=ca.key\ndefault_crl_days=7\n");
    shell(&dir, "openssl ca -config cnf -gencrl -out ca.crl");
    let (address, admin, upstream) =
        (net::free_address(), net::free_address(), net::tls_server(&leaf));
    let command = format!(
        "proxy --listen {address} --upstream {upstream} --upstream-name web --crl ca.crl --admin {admin}"
    );
    let proxy = Process::start(
        certshift(&dir, &command)
            .env("SSL_CERT_FILE", dir.join("ca.crt"))
            .env_remove("SSL_CERT_DIR"),
    );
    proxy.wait_for("proxy on");
    assert_eq!(net::status(&admin)["loaded"][0]["certificates"][0]["subject"], "CN=root");

    shell(
        &dir,
        "openssl ca -config cnf -revoke web.crt; openssl ca -config cnf -gencrl -out ca.crl; openssl crl -in ca.crl -text | grep 'Version 1'",
    );
    proxy.wait_for("loaded");
    let _connection = net::connect(&address).unwrap();
    proxy.wait_for("its certificate is revoked");

    // A later list from another CA of the same name must not lift that.
    let namesake = testkit::Ca::new("root");
    for (name, text) in
        [("other/ca.crt", namesake.pem()), ("other/ca.key", &namesake.own.key), ("other/index", "")]
    {
        dir.write(name, text);
    }
    shell(
        &dir,
        "cd other; openssl ca -config ../cnf -gencrl -crl_lastupdate $(date -ud '1 hour' +%Y%m%d%H%M%SZ) >> ../ca.crl",
    );
    proxy.wait_for_nth("loaded", 2);
    let _connection = net::connect(&address).unwrap();
    testkit::wait::until("it is refused again", || {
        net::metric(&admin, "certshift_proxy_failures_total", "upstream") == Some(2)
    });
}
