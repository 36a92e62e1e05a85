use testkit::{Ca, Dir, Spec, certshift, net, output};
use unicode_width::UnicodeWidthStr;

use crate::check_files::kubeconfig;
use crate::support::{Daemon, call};

#[test]
fn the_table_is_soonest_first_and_fits_the_width() {
    let (dir, ca) = (Dir::new(), Ca::new("root"));
    for (name, from, until) in
        [("late", -1, 399), ("soon", -300, 100), ("幅の広い名前".repeat(5).as_str(), -200, 200)]
    {
        dir.write(
            &format!("{}/{until}.crt", "folder/".repeat(12)),
            ca.issue(&Spec::new(name).names(&[]).days(from, until)).pem,
        );
    }
    for width in [40, 60, 80, 200] {
        let table =
            output(certshift(&dir, "check").env("COLUMNS", width.to_string())).expect(0).stdout;
        assert!(
            table.lines().all(|line| line.width() <= width) && !table.contains('\x1b'),
            "{table}"
        );
        assert!(
            table
                .lines()
                .skip(1)
                .zip(["100.crt", "200.crt", "399.crt"])
                .all(|(line, name)| line.ends_with(name)),
            "{table}"
        );
    }
    let table = call(&dir, "check").stdout;
    assert!(
        table
            .lines()
            .skip(1)
            .zip(["██████░░", "████░░░░", "░░░░░░░░"])
            .all(|(line, bar)| line.contains(bar)),
        "{table}"
    );
    assert!(table.ends_with("3 certificates, 0 problems\n"));
}

#[test]
fn names_from_certificates_and_files_stay_text() {
    let dir = Dir::new();
    let hostile = "a\x1b[2J\u{9b}\u{202e}\n\"} 1\\";
    dir.write(
        &format!("{hostile}.crt"),
        Ca::new("root").issue(&Spec::new(hostile).names(&[]).days(-9, -1)).pem,
    );
    for format in ["table", "prometheus", "json"] {
        let text = call(&dir, &format!("check -o {format}")).expect(1).stdout;
        assert!(
            !text.contains(['\x1b', '\u{9b}', '\u{202e}'])
                && text.lines().all(|line| !line.starts_with('"')),
            "{text}"
        );
    }
    let exporter = Daemon::start(&dir, "check --log-format json");
    exporter.process.wait_for("expired");
    let status = net::http("GET", &exporter.admin, "/status").unwrap().1;
    assert!(status.contains(r"\u009b\u202e"), "{status}");
    let fatal =
        call(&dir, "check --log-format json --admin 127.0.0.1:0 --ca \u{9b}\u{202e}").stderr;
    assert!(fatal.contains(r#""source":"\u009b\u202e""#), "{fatal}");
    assert!(![status, fatal, exporter.process.log()].concat().contains(['\u{9b}', '\u{202e}']));
    let metrics = call(&dir, "check -o prometheus").stdout;
    assert!(metrics.contains(r#"subject_CN="a\\u{1b}[2J\\u{9b}\\u{202e}\\n\"} 1\\""#), "{metrics}");
    assert_eq!(
        call(&dir, "check -o json").json()["certificates"][0]["source"],
        format!("./{hostile}.crt")
    );
}

#[test]
fn json_and_metrics_have_the_promised_fields() {
    let (dir, ca) = (Dir::new(), Ca::new("root"));
    let leaf = ca.leaf("admin");
    dir.write("admin.conf", kubeconfig(&ca, &leaf));
    let report = call(&dir, "check admin.conf -o json").expect(1).json();
    let (certificate, problem) = (&report["certificates"][0], &report["problems"][0]);
    assert_eq!(
        [&certificate["subject"], &certificate["issuer"], &certificate["serial"]],
        ["CN=admin", "CN=root", &format!("{:04x}", leaf.serial)]
    );
    assert_eq!(certificate["sha256"], certshift_core::Fingerprint::of(&leaf.der).to_string());
    assert!(
        ["code", "severity", "source", "message", "fix"]
            .iter()
            .all(|field| problem[field].is_string())
    );

    let not_after =
        certificate["not_after"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second();
    let labels = format!(
        r#"filename="admin.conf",filepath="admin.conf",embedded_kind="user",embedded_key="admin",serial_number="{}",subject_CN="admin",issuer_CN="root""#,
        leaf.serial
    );
    let metrics = call(&dir, "check admin.conf -o prometheus").stdout;
    for line in
        [format!("x509_cert_not_after{{{labels}}} {not_after}"), "x509_read_errors 1".to_owned()]
    {
        assert!(metrics.lines().any(|own| own == line), "{line} is not in {metrics}");
    }
}
