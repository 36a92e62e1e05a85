//! `node renew` and `node rollback`, killed on trees that the real kubeadm made.

use std::collections::BTreeMap;

use testkit::{Dir, Process, certshift, output};

use crate::kubeadm::{agreed_ends, copy_of, ends, kubeadm, made_by_kubeadm, node};
use crate::support::{shell, shell_command};

/// After a kill, every file must be whole and belong to its key, and the same command must finish the job.
fn assert_usable_and_finished_by(
    dir: &Dir,
    command: &str,
    is_done: impl Fn(&BTreeMap<String, String>) -> bool,
) {
    assert_eq!(node(dir, "check").expect(0).json()["certificates"].as_array().unwrap().len(), 15);
    node(dir, command).expect(0);
    assert!(is_done(&ends(&node(dir, "check").expect(0).json(), &["certificates"], "not_after")));
    assert_eq!(shell(dir, "find etc var -name '.*'").stdout, "", "scratch files are left");
}

#[test]
fn killed_at_every_write_in_turn_the_tree_is_usable_and_the_next_run_finishes() {
    let original = made_by_kubeadm("ECDSA-P256");
    let first = ends(&node(&original, "check").json(), &["certificates"], "not_after");
    let mut kills = 0;
    let renewed = copy_of(&original);
    node(&renewed, "renew --all").expect(0);
    for (command, start) in [("renew --renew-before 2d", &original), ("rollback", &renewed)] {
        // It is killed before each file is whole, and before and after each rename.
        for call in ["fchmod", "fsync", "/^rename", "/^mkdir"] {
            for dir in (1..).map_while(|nth| killed_at(start, command, call, nth)) {
                kills += 1;
                let renewed = |ends: &BTreeMap<_, _>| {
                    ends.iter().filter(|(name, end)| **end != first[*name]).count()
                };
                assert_usable_and_finished_by(&dir, command, |ends| {
                    renewed(ends) == if command == "rollback" { 0 } else { 12 }
                });
            }
        }
    }
    println!("node was killed at {kills} writes");
    assert!(kills > 150, "only {kills} writes were hit");
}

#[test]
fn killed_at_random_times_the_tree_is_usable_and_the_next_run_finishes() {
    let dir = made_by_kubeadm("RSA-2048");
    let start = std::time::Instant::now();
    node(&dir, "renew --all").expect(0);
    let whole_run = start.elapsed();
    for round in 0..40u32 {
        let mut run = Process::start(&mut certshift(&dir, "node renew --all --root ."));
        // The moment of the kill, spread over a run's length; nothing is being waited for.
        std::thread::sleep(whole_run * (round * 37 % 40) / 40);
        run.kill();
        assert_usable_and_finished_by(&dir, "renew --all", |ends| ends.len() == 15);
    }
    agreed_ends(&dir);
}

/// Prints the public key of each pair of files, having checked that OpenSSL reads the same from both.
const PUBLIC_KEYS: &str = r#"cd etc/kubernetes/pki
    for name in apiserver{,-etcd-client,-kubelet-client} front-proxy-client etcd/{server,peer,healthcheck-client}; do
        key=$(openssl pkey -in $name.key -pubout)
        test "$key" = "$(openssl x509 -in $name.crt -noout -pubkey)"
        echo $key
    done"#;

#[test]
fn killed_at_every_write_of_a_key_change_each_pair_fits_and_the_next_run_finishes() {
    let original = made_by_kubeadm("ECDSA-P256");
    let renew = "renew --all --new-keys --lifetime 1y";
    let keys = |dir: &Dir| shell(dir, PUBLIC_KEYS).stdout;
    let files = |dir: &Dir| shell(dir, "find etc -printf '%p %y %m\\n' | sort").stdout;
    let (old_keys, old_files) = (keys(&original), files(&original));
    let renewed = copy_of(&original);
    node(&renewed, renew).expect(0);

    // Only a rename changes what a component reads. A kill at the others leaves a scratch file.
    let calls = ["/^rename", "/^symlink", "/^unlink", "fchmod", "fsync", "/^mkdir"];
    let mut kills = 0;
    for (command, start) in [(renew, &original), ("rollback", &renewed)] {
        for call in &calls[..if cfg!(feature = "long") { 6 } else { 1 }] {
            for dir in (1..).map_while(|nth| killed_at(start, command, call, nth)) {
                kills += 1;
                keys(&dir);
                let report = node(&dir, "check").json();
                let problems = report["problems"].as_array().unwrap();
                assert!(problems.iter().all(|it| it["severity"] == "warning"), "{problems:?}");

                node(&dir, command).expect(0);
                let kept = keys(&dir).lines().filter(|key| old_keys.contains(key)).count();
                assert_eq!(kept, if command == "rollback" { 7 } else { 0 });
                assert_eq!(files(&dir), old_files, "{command}, killed at {call}");
                node(&dir, "check").expect(0);
            }
        }
    }
    println!("a key change was killed at {kills} writes");
    assert!(kills > 90, "only {kills} writes were hit");
    agreed_ends(&renewed);
}

#[test]
fn a_killed_key_change_is_not_passed_off_as_done_and_survives_kubeadms_renewal() {
    let original = made_by_kubeadm("ECDSA-P256");
    let is_linked = |dir: &Dir| dir.join("etc/kubernetes/pki/apiserver.crt").is_symlink();
    let mut killed =
        (1..).map_while(|nth| killed_at(&original, "renew --all --new-keys", "/^rename", nth));
    let dir = killed.find(is_linked).unwrap();
    assert_eq!(node(&copy_of(&dir), "renew").expect(0).codes(), ["keys-kept"]);

    // kubeadm writes the new certificate through the link, over the key.
    kubeadm(&dir, "kubeadm certs renew apiserver");
    let report = node(&dir, "check").expect(1).json();
    let fix = report["problems"][0]["fix"].as_str().unwrap();
    shell(&dir, &format!("$CERTSHIFT {}", fix.split_once(": certshift ").unwrap().1));
    assert!(!is_linked(&dir));
    assert_eq!(shell(&dir, PUBLIC_KEYS).stdout, shell(&original, PUBLIC_KEYS).stdout);
    node(&dir, "check").expect(0);
}

/// Runs `command` on a copy of `tree`, and has strace kill it on entering the nth `call`. Returns
/// `None` if it makes fewer such calls.
fn killed_at(tree: &Dir, command: &str, call: &str, nth: usize) -> Option<Dir> {
    let dir = copy_of(tree);
    let inject = format!(
        "exec strace -o /dev/null -e trace={call} -e inject={call}:signal=KILL:when={nth} $CERTSHIFT node {command} --root ."
    );
    (output(&mut shell_command(&dir, &inject)).status != 0).then_some(dir)
}
