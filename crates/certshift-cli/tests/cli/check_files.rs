use std::os::unix::fs::symlink;

use testkit::{Ca, Dir, Leaf, Spec, forms};

use crate::support::{call, strings};

/// The problem codes, having checked that the exit status agrees.
#[track_caller]
pub(crate) fn codes(dir: &Dir, arguments: &str) -> Vec<String> {
    let output = call(dir, &format!("check -o json {arguments}"));
    let codes = output.codes();
    output.expect((!codes.is_empty()).into());
    codes
}

fn sources(dir: &Dir, arguments: &str) -> Vec<String> {
    let mut sources = strings(
        &call(dir, &format!("check -o json {arguments}")).expect(0).json()["certificates"],
        "source",
    );
    sources.sort();
    sources
}

#[test]
fn dates_give_their_codes_and_a_short_life_on_schedule_gives_none() {
    let (dir, ca) = (Dir::new(), Ca::new("root"));
    let cases: [((i64, i64), &str, &[&str]); 8] = [
        ((-10, -1), "", &["expired"]),
        ((1, 400), "", &["not-yet-valid"]),
        ((-340, 25), "", &["expiring"]),
        ((-335, 30), "", &[]),
        ((-4, 3), "", &[]),
        ((-6, 1), "", &["expiring"]),
        ((-4, 3), "--warn 28d", &["expiring"]),
        ((-340, 25), "--warn 1d", &[]),
    ];
    for ((from, until), flags, expected) in cases {
        dir.write("tls.crt", ca.issue(&Spec::new("web").days(from, until)).pem);
        assert_eq!(codes(&dir, &format!("tls.crt {flags}")), expected, "{from} to {until} {flags}");
    }
}

#[test]
fn the_earliest_end_in_the_chain_counts_wherever_the_issuer_is_found() {
    let (dir, root) = (Dir::new(), Ca::new("root"));
    let mid = Ca::from_spec(&Ca::spec("mid").days(-300, 5), Some(&root));
    let leaf = mid.leaf("web");
    dir.write("chain.crt", &leaf.chain);
    dir.write("leaf.crt", &leaf.pem);
    dir.write("mid.crt", mid.pem());
    for arguments in ["chain.crt", "leaf.crt --ca mid.crt"] {
        assert_eq!(codes(&dir, arguments), ["expiring", "outlives-issuer"]);
        let first = &call(&dir, &format!("check -o json {arguments}")).json()["certificates"][0];
        assert!(
            first["subject"] == "CN=web"
                && first["status"] == "expiring"
                && first["expires"].as_str() < first["not_after"].as_str()
        );
    }
}

#[test]
fn a_chain_is_incomplete_only_on_evidence() {
    let (dir, root) = (Dir::new(), Ca::new("root"));
    let leaf = root.intermediate("mid").leaf("web");
    for (name, text) in
        [("leaf", &leaf.pem), ("chain", &leaf.chain), ("gap", &(leaf.pem.clone() + root.pem()))]
    {
        dir.write(name, text);
    }
    dir.write("cas/root.crt", root.pem());
    dir.write("namesake", Ca::new("root").pem());
    for fine in ["leaf", "chain", "chain --ca cas", "leaf chain --ca cas/root.crt"] {
        assert_eq!(codes(&dir, fine), [""; 0], "{fine}");
    }
    for incomplete in ["leaf --ca cas", "gap", "chain --ca namesake"] {
        assert_eq!(codes(&dir, incomplete), ["chain-incomplete"], "{incomplete}");
    }
}

#[test]
fn a_key_is_found_in_the_file_beside_it_or_by_flag() {
    let ca = Ca::new("root");
    let (leaf, other) = (ca.leaf("web"), ca.leaf("other"));
    for (certificate, key) in
        [("tls.crt", "tls.key"), ("fullchain.pem", "privkey.pem"), ("web.pem", "web-key.pem")]
    {
        let dir = Dir::new();
        dir.write(certificate, &leaf.pem);
        dir.write(key, &leaf.key);
        assert_eq!(codes(&dir, &format!("{certificate} {key}")), [""; 0]);
        dir.write(key, &other.key);
        assert_eq!([codes(&dir, certificate), codes(&dir, ".")], [["key-mismatch"]; 2]);
        dir.write("named", &leaf.key);
        assert_eq!(codes(&dir, &format!("{certificate} --key named")), [""; 0]);
    }
    let dir = Dir::new();
    dir.write("both", Leaf { key: other.key, ..leaf }.combined());
    assert_eq!(codes(&dir, "both"), ["key-mismatch"]);
}

#[test]
fn a_scan_lists_each_certificate_once_and_passes_over_the_rest() {
    let (dir, ca) = (Dir::new(), Ca::new("root"));
    dir.mount("tree/volume", &ca.leaf("web"), &[&ca]);
    dir.write("tree/deep/er/no-extension", &ca.leaf("deep").der);
    dir.write("outside.crt", ca.leaf("outside").pem);
    for (name, text) in [
        ("notes.md", "-----BEGIN CERTIFICATE-----\n…"),
        ("empty", ""),
        ("a.key", "junk"),
        ("chart.yaml", "users: {{ x\ncontexts: }}"),
    ] {
        dir.write(&format!("tree/{name}"), text);
    }
    for (target, name) in [
        ("..", "deep/loop"),
        ("..", "up"),
        ("self", "self"),
        ("deep/er/no-extension", "alias.pem"),
        ("/dev/zero", "zero.crt"),
    ] {
        symlink(target, dir.join("tree").join(name)).unwrap();
    }
    testkit::output(std::process::Command::new("mkfifo").arg(dir.join("tree/pipe.crt"))).expect(0);
    assert_eq!(
        sources(&dir, "tree tree/volume"),
        ["tree/deep/er/no-extension", "tree/volume/ca.crt", "tree/volume/tls.crt"]
    );
    assert_eq!(codes(&dir, "tree/pipe.crt"), ["unreadable"]);
}

#[test]
fn what_should_be_a_certificate_and_is_not_is_unreadable_and_hides_no_other() {
    let (dir, leaf) = (Dir::new(), Ca::new("root").leaf("web"));
    dir.write("pki/good.crt", &leaf.pem);
    dir.write("pki/cut.pem", &leaf.pem[..100]);
    std::fs::File::create(dir.join("pki/huge.crt")).unwrap().set_len(1 << 40).unwrap();
    dir.write("nothing/readme", "text");
    let report = call(&dir, "check -o json pki absent.crt").expect(1).json();
    assert_eq!(
        strings(&report["problems"], "source"),
        ["absent.crt", "pki/cut.pem", "pki/huge.crt"]
    );
    assert_eq!(strings(&report["certificates"], "source"), ["pki/good.crt"]);
    assert_eq!(codes(&dir, "nothing"), ["unreadable"]);
}

pub(crate) fn kubeconfig(ca: &Ca, user: &Leaf) -> String {
    let [ca, certificate, key] = [ca.pem(), &user.pem, &user.key].map(forms::base64);
    format!(
        "apiVersion: v1\nkind: Config\nclusters:\n- name: prod\n  cluster:\n    server: https://127.0.0.1:6443\n    certificate-authority-data: {ca}\n\
         contexts: null\nusers:\n- name: admin\n  user:\n    client-certificate-data: {certificate}\n    client-key-data: {key}\n\
         - name: files\n  user:\n    client-certificate: keys\\user.crt\n    client-key: keys/user.key\n- name: token\n  user:\n    token: hunter2\n"
    )
}

#[test]
fn kubeconfigs_are_read_embedded_and_by_reference_however_they_were_saved() {
    let (dir, ca) = (Dir::new(), Ca::new("root"));
    let (admin, user) = (ca.leaf("admin"), ca.leaf("user"));
    dir.write("kube/keys/user.crt", &user.pem);
    dir.write("kube/keys/user.key", &user.key);
    for (form, bytes) in forms::encodings(&kubeconfig(&ca, &admin)) {
        dir.write("kube/config", bytes);
        let expected =
            ["kube/config (cluster prod)", "kube/config (user admin)", "kube/config (user files)"];
        assert_eq!(sources(&dir, "kube/config"), expected, "{form}");
    }
    assert_eq!(sources(&dir, "kube").len(), 4);

    dir.write("kube/config", kubeconfig(&ca, &Leaf { key: user.key.clone(), ..admin.clone() }));
    assert_eq!(codes(&dir, "kube/config"), ["key-mismatch"]);
    dir.write(
        "kube/config",
        kubeconfig(&ca, &admin).replace("client-key-data: ", "client-key-data: [\""),
    );
    let output = call(&dir, "check kube").expect(1);
    assert!(
        output.stdout.contains("not a valid kubeconfig at line")
            && !output.stdout.contains(&forms::base64(&admin.key)[40..80])
    );
}

#[test]
fn certbots_archive_is_history_and_its_live_links_are_checked() {
    let (dir, ca) = (Dir::new(), Ca::new("root"));
    let current = ca.leaf("web");
    dir.write("le/archive/web/cert1.pem", ca.issue(&Spec::new("web").days(-99, -9)).pem);
    dir.write("le/live/web/README", "");
    for (name, text) in [("cert", &current.pem), ("privkey", &current.key)] {
        dir.write(&format!("le/archive/web/{name}2.pem"), text);
        symlink(
            format!("../../archive/web/{name}2.pem"),
            dir.join(&format!("le/live/web/{name}.pem")),
        )
        .unwrap();
    }
    assert_eq!(sources(&dir, "le"), ["le/live/web/cert.pem"]);
    dir.write("le/archive/web/privkey2.pem", ca.leaf("other").key);
    assert_eq!(codes(&dir, "le"), ["key-mismatch"]);
}
