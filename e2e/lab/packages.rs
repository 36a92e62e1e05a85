//! The image and the packages hold the same binary, and other tools can read them.

use std::process::Command;

use serde_json::json;
use testkit::{Dir, Output, output};

use crate::lab::DIST;

const VERSION: &str = env!("CARGO_PKG_VERSION");

fn shell(dir: &Dir, script: &str) -> Output {
    let mut command = Command::new("bash");
    command.args(["-euo", "pipefail", "-c", script]).current_dir(dir.path());
    output(command.env("DIST", DIST).env("VERSION", VERSION)).expect(0)
}

#[test]
fn the_image_is_valid_in_both_formats_and_runs_as_a_numeric_user() {
    let dir = Dir::new();
    for format in ["oci-archive", "docker-archive"] {
        // A copy verifies every digest.
        let script = format!(
            "skopeo --insecure-policy copy --quiet {format}:$DIST/image.tar dir:{format}; skopeo inspect --config dir:{format}"
        );
        let config = shell(&dir, &script).json()["config"].take();
        assert_eq!(
            (&config["User"], &config["Entrypoint"]),
            (&json!("65532:65532"), &json!(["/usr/local/bin/certshift"]))
        );
    }
    let unpack = "tar -xf oci-archive/$(jq -r '.layers[0].digest[7:]' oci-archive/manifest.json)
        cmp usr/local/bin/certshift $DIST/certshift; chroot --userspec 65532:65532 . certshift --version";
    assert_eq!(
        shell(&dir, &format!("chmod 755 .; {unpack}")).stdout,
        format!("certshift {VERSION}\n")
    );
}

#[test]
fn the_deb_and_the_rpm_install_the_same_files() {
    let script = r#"mkdir deb rpm tar
        dpkg-deb --extract $DIST/certshift_${VERSION}_*.deb deb
        rpm2archive - < $DIST/certshift-$VERSION-*.rpm | tar -xz -C rpm
        chmod 1777 tar; tar -xf $DIST/certshift-$VERSION-*.tar.gz -C tar; test -k tar
        diff -r deb rpm; cmp deb/usr/bin/certshift $DIST/certshift; cmp tar/certshift $DIST/certshift
        test -s deb/usr/share/man/man1/certshift-node-agent.1.gz
        grep -o '^ExecStart=[^ ]*' deb/usr/lib/systemd/system/certshift-agent.service"#;
    assert_eq!(shell(&Dir::new(), script).stdout, "ExecStart=/usr/bin/certshift\n");
}

#[test]
fn the_sbom_lists_what_is_linked_and_nothing_of_the_tests() {
    let script = "jq -r '.components[] | select(.licenses[0].expression != \"\") | .name' $DIST/certshift-$VERSION-*.cdx.json";
    let names = shell(&Dir::new(), script).stdout;
    let listed = ["rustls", "aws-lc-sys", "kube", "proptest", "tonic"]
        .map(|name| names.lines().any(|it| it == name));
    assert_eq!(listed, [true, true, true, false, false]);
}
