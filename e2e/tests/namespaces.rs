//! Conditions that take a namespace to make.

use testkit::{Ca, Dir, Process, Writer, net, wait};

use crate::support::{shell, shell_command};

/// `script` ends by running `$CERTSHIFT`, in new namespaces of the given kinds.
fn unshared(dir: &Dir, kinds: &str, script: &str) -> Process {
    dir.write("script", script);
    Process::start(&mut shell_command(dir, &format!("exec unshare {kinds} bash -eu script")))
}

#[test]
fn with_no_inotify_at_all_the_poll_follows_the_files() {
    let (dir, ca, address) = (Dir::new(), Ca::new("root"), net::free_address());
    dir.write("web.pem", ca.leaf("first").combined());
    let proxy = format!(
        "exec $CERTSHIFT proxy --listen {address} --upstream {} --cert web.pem",
        net::echo_server()
    );
    let proxy = unshared(
        &dir,
        "--user --map-root-user",
        &format!("echo 0 > /proc/sys/user/max_inotify_instances; {proxy}"),
    );
    proxy.wait_for("changes are found by polling");
    proxy.wait_for("proxy on");
    for _ in 0..3 {
        let leaf = ca.leaf("next");
        dir.write("web.pem", leaf.combined());
        wait::until("it is served", || {
            net::served(&net::echoing(&address, &net::client_config(&[&ca], None)).unwrap())[0]
                == leaf.der
        });
    }
}

#[test]
fn single_file_and_sub_path_mounts_are_reported_and_a_whole_volume_is_not() {
    let (dir, admin) = (Dir::new(), net::free_address());
    Writer::Kubelet.write(&dir.join("volume"), &[("token", "x")]);
    dir.write("host/token", "x");
    let script = format!(
        "touch 'single file' sub-path; mkdir whole
        mount --bind host/token 'single file'; mount --bind volume/token sub-path; mount --bind volume whole
        exec $CERTSHIFT watch --file 'single file' --file sub-path --file whole/token --file whole --exec true --admin {admin}"
    );
    let watch = unshared(&dir, "--mount", &script);
    watch.wait_for("watching");
    assert_eq!(watch.count("[never-updates]"), 2);
    let problems = net::status(&admin)["problems"].to_string();
    assert!(
        problems.contains("is a single-file bind mount")
            && problems.contains("is a subPath mount")
            && !problems.contains("/whole")
    );
}

#[test]
fn as_pid_1_watch_reaps_orphans_and_passes_on_a_signal_and_the_status() {
    let dir = Dir::new();
    dir.write("token", "x");
    dir.write(
        "program",
        r#"trap 'exit 9' TERM; test $PPID = 1
        orphan=$(sh -c 'sleep 0.1 > /dev/null & echo $!')
        while test -e /proc/$orphan; do sleep 0.05; done
        kill -TERM 1; while :; do sleep 0.05; done"#,
    );
    let mut watch = unshared(
        &dir,
        "--pid --fork --kill-child --mount-proc",
        "exec $CERTSHIFT watch --file token -- sh -e program",
    );
    wait::until("it has ended", || !watch.is_running());
    assert_eq!(watch.wait(), 9);
}

#[test]
fn on_a_full_disk_run_keeps_its_files_and_catches_up_when_there_is_room() {
    let (dir, admin) = (Dir::new(), net::free_address());
    dir.write("run.toml", format!("admin = '{admin}'\n[[certificate]]\ndir = 'disk/web'\nnames = ['web']\nkey-owner = 'nobody'\n"));
    let run = unshared(
        &dir,
        "--mount",
        "mkdir disk; mount -t tmpfs -o size=256k tmpfs disk; exec $CERTSHIFT run run.toml",
    );
    run.wait_for("admin endpoint");
    let disk =
        std::path::PathBuf::from(format!("/proc/{}/root{}", run.id(), dir.join("disk").display()));
    let leaf = || std::fs::read_to_string(disk.join("web/tls.crt")).unwrap();
    assert_eq!(
        std::os::unix::fs::MetadataExt::uid(&disk.join("web/tls.key").metadata().unwrap()),
        65534
    );

    let before = leaf();
    std::fs::write(disk.join("filler"), vec![0; 1 << 20]).unwrap_err();
    shell(
        &dir,
        &format!("nsenter --target {} --mount --wd $CERTSHIFT rotate --config run.toml", run.id()),
    );
    run.wait_for("the disk is full");
    assert_eq!(leaf(), before);
    std::fs::remove_file(disk.join("filler")).unwrap();
    wait::until("the leaf is renewed", || {
        leaf() != before && net::status(&admin)["problems"] == serde_json::json!([])
    });
}
