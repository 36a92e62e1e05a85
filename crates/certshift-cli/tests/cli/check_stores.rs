//! The places other than plain PEM files in which `check` finds certificates and CRLs.

use std::os::unix::fs::symlink;

use serde_json::json;
use testkit::{Ca, Dir, Spec, forms};

use crate::check_files::codes;
use crate::support::{call, strings};

#[test]
fn the_json_stores_of_k3s_and_traefik_are_read_with_their_keys() {
    let (dir, ca) = (Dir::new(), Ca::new("root"));
    let (expired, good) = (ca.issue(&Spec::new("old").days(-9, -1)), ca.leaf("web"));
    let [old, old_key, web] = [&expired.pem, &expired.key, &good.pem].map(forms::base64);
    let entry = |domain, certificate| json!({ "domain": { "main": domain }, "certificate": certificate, "key": old_key });
    let secret = json!({ "data": { "tls.crt": old, "tls.key": old_key } });
    // A real store is often larger than what is read of a file with an unknown name.
    let traefik = json!({
        "le": { "Account": { "PrivateKey": "x".repeat(2 << 20) }, "Certificates": [entry("a.example", &old), entry("b.example", &web)] },
        "unused": { "Certificates": null },
    });
    dir.write("k3s/dynamic-cert.json", secret.to_string());
    dir.write("traefik/acme.json", format!("\u{feff}{traefik:#}"));
    let report = call(&dir, "check -o json k3s traefik").expect(1);
    assert_eq!(report.codes(), ["expired", "expired", "key-mismatch"]);
    assert_eq!(
        strings(&report.json()["problems"], "source"),
        [
            "k3s/dynamic-cert.json (tls.crt)",
            "traefik/acme.json (a.example)",
            "traefik/acme.json (b.example)"
        ]
    );

    dir.write("k3s/dynamic-cert.json", &secret.to_string()[..200]);
    assert_eq!(codes(&dir, "k3s"), ["unreadable"]);
}

#[test]
fn a_java_keystore_is_listed_without_its_password() {
    let (dir, keystore) =
        (Dir::new(), include_bytes!("../../../certshift-core/tests/samples/store.jks"));
    dir.write("app/cacerts", keystore);
    let report = call(&dir, "check -o json app --ca app/cacerts").json();
    assert_eq!(strings(&report["certificates"], "source"), ["app/cacerts"]);
    assert!(!strings(&report["problems"], "code").contains(&"unreadable".to_owned()));
    dir.write("cut.jks", &keystore[..keystore.len() - 30]);
    assert!(call(&dir, "check cut.jks").expect(1).stdout.contains("is a damaged Java keystore"));
}

#[test]
fn earlier_generations_beside_a_current_link_are_history() {
    let ca = Ca::new("root");
    let (expired, good) =
        (ca.issue(&Spec::new("old").days(-9, -1)).combined(), ca.leaf("new").combined());
    let kubelet = [
        "kubelet-client-2024-01-09.pem",
        "kubelet-client-2024-10-01.pem",
        "kubelet-client-current.pem",
    ];
    for ([old, new, link], inside) in [(kubelet, ""), (["v9", "v10", "current"], "/tls.pem")] {
        let dir = Dir::new();
        let point_at = |target| {
            let _ = std::fs::remove_file(dir.join(link));
            symlink(target, dir.join(link)).unwrap();
        };
        dir.write(&format!("{old}{inside}"), &expired);
        dir.write(&format!("{new}{inside}"), &good);
        point_at(new);
        assert_eq!(codes(&dir, "."), [""; 0]);
        assert!(call(&dir, "check").stdout.contains(&format!("not checked: ./{old}")));
        assert_eq!(codes(&dir, old), ["expired"]);
        point_at(old);
        assert_eq!(codes(&dir, "."), ["expired"]);
        point_at(new);
        dir.write("kubelet-server-2020-01-01.pem", &expired);
        assert_eq!(codes(&dir, "."), ["expired"]);
    }
    let dir = Dir::new();
    dir.write(kubelet[0], &good);
    symlink("gone.pem", dir.join(kubelet[2])).unwrap();
    assert_eq!(codes(&dir, "."), ["unreadable"]);
}

#[test]
fn a_crl_is_judged_by_its_dates_and_by_the_ca_beside_it() {
    let (dir, ca) = (Dir::new(), Ca::new("root"));
    dir.write("pki/ca.crt", ca.pem());
    let overdue = ca.crl_for_days(1, -9, -1, &[]);
    let cases: [(String, &[&str]); 7] = [
        (ca.crl_for_days(1, -5, 2, &[]), &[]),
        (ca.crl_for_days(1, -99, 1, &[]), &["expiring"]),
        (ca.crl_for_days(1, 1, 9, &[]), &["not-yet-valid"]),
        (overdue.clone(), &["expired"]),
        (overdue.clone() + &ca.crl(2, &[]), &[]),
        (overdue.clone() + &Ca::new("root").crl(2, &[]), &["expired", "ca-mismatch"]),
        (Ca::new("other").crl(1, &[]), &[]),
    ];
    for (index, (list, expected)) in cases.into_iter().enumerate() {
        dir.write("pki/ca.crl", list);
        assert_eq!(codes(&dir, "pki"), expected, "case {index}");
    }

    dir.write("pki/ca.crl", Ca::new("root").crl(1, &[]));
    assert_eq!(codes(&dir, "pki/ca.crl"), ["ca-mismatch"]);

    dir.write("pki/ca.crl", overdue);
    let listed = &call(&dir, "check pki/ca.crl -o json").expect(1).json()["crls"][0];
    assert_eq!(
        [&listed["issuer"], &listed["number"], &listed["status"]],
        ["CN=root", "1", "expired"]
    );
    assert!(call(&dir, "check pki").stdout.ends_with("1 certificate, 1 CRL, 1 problem\n"));
    let due =
        listed["next_update"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second();
    let labels = r#"{filename="ca.crl",filepath="pki/ca.crl",issuer_CN="root",crl_number="1"}"#;
    let metrics = call(&dir, "check pki -o prometheus").stdout;
    for line in [format!("x509_crl_next_update{labels} {due}"), format!("x509_crl_stale{labels} 1")]
    {
        assert!(metrics.lines().any(|own| own == line), "{line} is not in {metrics}");
    }
}
