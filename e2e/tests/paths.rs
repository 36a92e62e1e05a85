//! `check`'s verdicts on chains and roots, beside OpenSSL's.

use std::cell::Cell;
use std::process::Command;

use proptest::prelude::*;
use proptest::test_runner::TestRunner;
use testkit::property::seeded;
use testkit::{Dir, certshift, chains, output};

use crate::support::shell;

#[test]
fn a_generated_chain_gets_an_error_exactly_if_openssl_refuses_it() {
    let (dir, accepted, refused) = (Dir::new(), Cell::new(0), Cell::new(0));
    let result = TestRunner::new(seeded(400)).run(&chains::any_chain(), |spec| {
        let chain = chains::build(&spec);
        dir.write("root.pem", &chain[0]);
        dir.write("sent.pem", chain[1..].iter().rev().cloned().collect::<String>());
        let flags = "verify -purpose sslserver -trusted root.pem -untrusted sent.pem sent.pem";
        let openssl =
            output(Command::new("openssl").args(flags.split(' ')).current_dir(dir.path()));
        let report = output(&mut certshift(&dir, "check sent.pem --ca root.pem -o json")).json();
        let problems = report["problems"].as_array().unwrap();
        let has_error = problems.iter().any(|problem| problem["severity"] == "error");
        prop_assert_eq!(has_error, openssl.status != 0, "{:?} {:?}", openssl.stderr, problems);
        if has_error { &refused } else { &accepted }.update(|count| count + 1);
        Ok(())
    });
    result.unwrap_or_else(|failure| panic!("{failure}"));
    assert!(accepted.get() > 80 && refused.get() > 80, "{accepted:?} {refused:?}");
    println!(
        "OpenSSL and check both accept {} chains and refuse {}",
        accepted.get(),
        refused.get()
    );
}

#[test]
fn a_roots_oddities_are_only_noted_even_beside_its_key() {
    let dir = Dir::new();
    shell(
        &dir,
        r#"mkdir zero v1
        new() { openssl req -newkey rsa:2048 -nodes -keyout $1.key -subj /CN=$2 "${@:3}"; }
        new zero/ca kubernetes -x509 -days 3000 -set_serial 0 -sha1 -addext subjectAltName=DNS:kubernetes -out zero/ca.crt
        printf 'kind: Config\nclusters: [{name: c, cluster: {certificate-authority-data: %s}}]' $(base64 -w0 zero/ca.crt) > config
        new v1/ca old -out request; openssl x509 -req -in request -key v1/ca.key -days 3000 -out v1/ca.crt
        new v1/web web | openssl x509 -req -CA v1/ca.crt -CAkey v1/ca.key -days 90 -extfile <(echo subjectAltName=DNS:web) -out v1/web.crt"#,
    );
    for (target, note) in [("zero", "(serial 0)"), ("config", "(serial 0)"), ("v1", "CN=old")] {
        let table = output(&mut certshift(&dir, &format!("check {target}"))).expect(0).stdout;
        assert!(table.contains(note), "{table}");
    }
}

#[test]
fn a_leaf_that_names_its_cas_old_serial_is_refused_as_by_openssl() {
    let dir = Dir::new();
    shell(
        &dir,
        "ca() { openssl req -x509 -key ca.key -subj /CN=ca -days 900 -out $1; }
        openssl genpkey -algorithm ed25519 -out ca.key; ca first.pem; ca second.pem
        openssl req -new -newkey ed25519 -nodes -keyout key -subj /CN=web | openssl x509 -req -CA first.pem \
            -CAkey ca.key -days 90 -extfile <(echo authorityKeyIdentifier=keyid,issuer:always) -out web
        ! openssl verify -trusted second.pem web",
    );
    let codes = |ca| output(&mut certshift(&dir, &format!("check web -o json --ca {ca}"))).codes();
    assert_eq!([codes("first.pem"), codes("second.pem")], [vec![], vec!["chain-invalid"]]);
}

#[test]
fn a_rejected_certificate_is_listed_and_never_trusted() {
    let dir = Dir::new();
    shell(
        &dir,
        "openssl req -x509 -newkey ed25519 -nodes -keyout key -subj /CN=mail -days 5 |
            openssl x509 -trustout -addtrust emailProtection -addreject serverAuth -out mail.crt",
    );
    assert_eq!(
        output(&mut certshift(&dir, "check mail.crt --warn 9d -o json")).codes(),
        ["expiring"]
    );
    let as_ca = output(&mut certshift(&dir, "check mail.crt --ca mail.crt"));
    assert!(as_ca.status != 0 && as_ca.stderr.contains("marked as rejected"), "{as_ca:?}");
}
