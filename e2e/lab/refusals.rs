//! Input and hosts that `kubelab` refuses before it changes anything.

use std::process::Command;

use testkit::{Dir, output};

const KUBELAB: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/kubelab");

#[test]
fn bad_input_is_refused_before_anything_is_created() {
    let cases = [
        ("KUBELAB_NAME=../tools", "down", "KUBELAB_NAME must be"),
        ("KUBELAB_NAME=a.cp1", "down", "KUBELAB_NAME must be"),
        ("KUBELAB_HOME=a,b", "up", "KUBELAB_HOME must be"),
        ("KUBELAB_INIT=runit", "up", "KUBELAB_INIT must be"),
        ("KUBELAB_DNS=yes", "up", "KUBELAB_DNS must be"),
        ("KUBELAB_VERSION=1.30", "up", "a full version"),
        ("KUBELAB_VERSION=1.29.4", "up", "1.30.0 or later"),
        ("KUBELAB_VERSION=1.30.3", "tool kubeadm version", "1.30.3 is not installed"),
        ("KUBELAB_VERSION=1.30.3 KUBELAB_CERT_VALIDITY=5m", "up", "needs Kubernetes 1.31"),
        ("KUBELAB_CERT_VALIDITY=1d", "up", "a positive duration"),
        ("KUBELAB_CERT_VALIDITY=0s", "up", "a positive duration"),
        ("", "up 4", "NODES must be"),
        ("", "up 1 10", "WORKERS must be"),
        ("", "on cp1 true", "is not running"),
    ];
    for (variables, arguments, message) in cases {
        let home = Dir::new();
        let mut command = Command::new("env");
        command.args(variables.split_whitespace()).arg(KUBELAB).args(arguments.split(' '));
        let refusal = output(command.current_dir(home.path()).env("KUBELAB_HOME", home.path()));
        assert!(refusal.status == 1 && refusal.stderr.contains(message), "{message}: {refusal:?}");
        assert_eq!(home.path().read_dir().unwrap().count(), 0, "{message}");
    }
}

#[test]
fn a_home_that_belongs_to_another_user_is_refused() {
    let home = Dir::new();
    std::os::unix::fs::chown(home.path(), Some(65534), None).unwrap();
    let refusal = output(Command::new(KUBELAB).arg("install").env("KUBELAB_HOME", home.path()));
    assert!(refusal.status == 1 && refusal.stderr.contains("another user"), "{refusal:?}");
}

#[test]
fn a_host_without_usable_cgroups_is_refused() {
    // A tmpfs in a private mount namespace stands in for the host's cgroup file system.
    let v2 = "touch /sys/fs/cgroup/cgroup.controllers";
    let cases = [
        ("true".to_owned(), "needs cgroup v2"),
        (v2.to_owned(), "needs cgroup.kill"),
        (format!("{v2}; mount -o remount,bind,ro /sys/fs/cgroup"), "cannot create a cgroup"),
    ];
    for (setup, message) in cases {
        let script = format!("mount -t tmpfs tmpfs /sys/fs/cgroup; {setup}; exec \"$0\" preflight");
        let arguments = ["--mount", "--propagation", "private", "sh", "-ec", &script, KUBELAB];
        let refusal = output(Command::new("unshare").args(arguments));
        assert!(refusal.status == 1 && refusal.stderr.contains(message), "{message}: {refusal:?}");
    }
}
