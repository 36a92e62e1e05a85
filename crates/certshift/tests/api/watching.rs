use std::fs;
use std::io::Write;
use std::time::Duration;

use certshift::{ServerTls, WatchOptions};
use testkit::{Ca, Dir, Leaf, Spec, Writer, wait};

use crate::support::{
    Barrier, NEVER, brisk, codes, common_names, events_only, holds, mutual_server, server,
};

fn write(writer: Writer, dir: &Dir, leaf: &Leaf) {
    writer.write(&dir.join("server"), &[("tls.crt", &leaf.chain), ("tls.key", &leaf.key)]);
}

fn started(writer: Writer, leaf: &Leaf, options: WatchOptions) -> (Dir, ServerTls) {
    let dir = Dir::new();
    write(writer, &dir, leaf);
    let tls = server(&dir).options(options).watch().unwrap();
    (dir, tls)
}

fn follows_every_writer(options: WatchOptions) {
    let ca = Ca::new("root").intermediate("mid");
    for writer in Writer::ALL {
        let (dir, tls) = started(writer, &ca.leaf("first"), options);
        for round in 1..=3 {
            let leaf = ca.leaf("next");
            write(writer, &dir, &leaf);
            wait::until(&format!("{writer:?}'s round {round} is loaded"), || {
                holds(&tls.status()[0], &leaf) && tls.status()[0].certificates().len() == 2
            });
        }
    }
}

#[test]
fn events_alone_follow_every_writer() {
    follows_every_writer(brisk().poll_interval(NEVER));
}

#[test]
fn the_poll_alone_follows_every_writer() {
    follows_every_writer(brisk().file_events(false));
}

#[test]
fn a_rename_or_a_close_needs_no_quiet_time() {
    let ca = Ca::new("root");
    for writer in [
        Writer::InPlace,
        Writer::Rename,
        Writer::Kubelet,
        Writer::DeleteThenCreate,
        Writer::HardLinkedBackup,
    ] {
        let (dir, tls) = started(writer, &ca.leaf("first"), events_only());
        let barrier = Barrier::new();
        for _ in 0..3 {
            let leaf = ca.leaf("next");
            write(writer, &dir, &leaf);
            wait::until(&format!("{writer:?}'s files are loaded"), || {
                holds(&tls.status()[0], &leaf)
            });
            barrier.pass();
        }
    }
}

#[test]
fn a_write_through_a_hard_link_elsewhere_is_found_by_the_poll() {
    let (ca, elsewhere) = (Ca::new("root"), Dir::new());
    let (dir, tls) = started(Writer::InPlace, &ca.leaf("first"), brisk());
    for name in ["tls.crt", "tls.key"] {
        fs::hard_link(dir.join("server").join(name), elsewhere.join(name)).unwrap();
    }
    for _ in 0..3 {
        let leaf = ca.leaf("next");
        Writer::InPlace
            .write(elsewhere.path(), &[("tls.crt", &leaf.chain), ("tls.key", &leaf.key)]);
        wait::until("it is loaded", || holds(&tls.status()[0], &leaf));
    }
}

#[test]
fn a_key_that_comes_long_after_its_certificate_completes_the_pair() {
    let ca = Ca::new("root");
    let mut current = ca.leaf("first");
    let (dir, tls) = started(Writer::Rename, &current, brisk());
    for round in 1..=3 {
        let next = ca.leaf("next");
        dir.write("server/tls.crt", &next.chain);
        wait::until("the mismatch is reported", || codes(&tls.status()[0]) == ["key-mismatch"]);
        assert!(holds(&tls.status()[0], &current));

        dir.write("server/tls.key", &next.key);
        wait::until("the pair is loaded", || holds(&tls.status()[0], &next));
        let status = &tls.status()[0];
        assert_eq!(
            (status.generation(), status.failures(), status.problems().len()),
            (round + 1, round, 0)
        );
        current = next;
    }
}

#[test]
fn a_slow_writer_is_waited_for_though_its_file_already_parses() {
    let (dir, first) = (Dir::new(), Ca::new("first"));
    dir.write("server/tls.crt", first.leaf("web").combined());
    dir.write("server/ca.crt", first.pem());
    let path = |name| dir.join("server").join(name);
    let builder = ServerTls::builder()
        .identity(path("tls.crt"), path("tls.crt"))
        .client_roots(path("ca.crt"));
    let (tls, barrier) = (builder.options(events_only()).watch().unwrap(), Barrier::new());

    for round in 0..3 {
        let mut file = fs::File::options().append(true).open(path("ca.crt")).unwrap();
        for name in ["second", "third"] {
            file.write_all(Ca::new(name).pem().as_bytes()).unwrap();
            // Another event that says "finished" must not let the open file in.
            fs::File::options().append(true).open(path("tls.crt")).unwrap();
            barrier.pass();
            assert_eq!(tls.status()[1].certificates().len(), 1 + 2 * round);
        }
        drop(file);
        wait::until("the whole bundle is loaded", || {
            tls.status()[1].certificates().len() == 3 + 2 * round
        });
        assert_eq!(tls.status()[1].generation(), 2 + round as u64);
    }
}

#[test]
fn a_shorter_chain_and_less_trust_wait_for_the_quiet_time() {
    let (dir, root, other) = (Dir::new(), Ca::new("root"), Ca::new("other"));
    let mid = root.intermediate("mid");
    dir.mount("server", &mid.leaf("first"), &[&root, &other]);
    let patient = mutual_server(&dir).options(events_only()).watch().unwrap();
    let (prompt, barrier) = (mutual_server(&dir).watch().unwrap(), Barrier::new());

    let next = mid.leaf("next");
    dir.mount("server", &Leaf { chain: next.pem.clone(), ..next }, &[&root]);
    barrier.pass();
    wait::until("a short quiet time has passed", || {
        prompt.status().iter().all(|status| status.generation() == 2)
    });
    assert_eq!(
        patient.status().iter().map(common_names).collect::<Vec<_>>(),
        [["first", "mid"], ["root", "other"]]
    );

    assert!(patient.reload().unwrap());
    assert_eq!(patient.status().iter().map(common_names).collect::<Vec<_>>(), [["next"], ["root"]]);
}

#[test]
fn what_the_poll_finds_waits_for_the_quiet_time() {
    let ca = Ca::new("root");
    let (dir, patient) =
        started(Writer::Kubelet, &ca.leaf("first"), brisk().file_events(false).quiet_time(NEVER));
    let prompt = server(&dir)
        .options(brisk().file_events(false).quiet_time(Duration::from_millis(200)))
        .watch()
        .unwrap();
    write(Writer::Kubelet, &dir, &ca.leaf("next"));
    wait::until("many polls have passed", || prompt.status()[0].generation() == 2);
    assert_eq!(patient.status()[0].generation(), 1);
}

#[test]
fn no_bad_replacement_displaces_a_good_one() {
    let ca = Ca::new("root").intermediate("mid");
    let (good, other) = (ca.leaf("good"), ca.leaf("other"));
    let expired_ca = Ca::from_spec(&Ca::spec("old").days(-9, -1), Some(&ca));
    let cases = [
        (Leaf { chain: String::new(), ..other.clone() }, "unreadable"),
        (Leaf { key: String::new(), ..other.clone() }, "unreadable"),
        (
            Leaf { chain: other.chain[..other.chain.len() - 99].to_owned(), ..other.clone() },
            "unreadable",
        ),
        (Leaf { key: good.key.clone(), ..other.clone() }, "key-mismatch"),
        (ca.issue(&Spec::new("expired").days(-9, -1)), "expired"),
        (expired_ca.leaf("orphan"), "expired"),
        (ca.issue(&Spec::new("early").days(1, 9)), "not-yet-valid"),
    ];
    let (dir, tls) = started(Writer::Kubelet, &good, brisk());
    for (count, (bad, code)) in (1..).zip(cases) {
        write(Writer::Kubelet, &dir, &bad);
        wait::until("it is refused", || tls.status()[0].failures() == count);
        let status = &tls.status()[0];
        assert!(holds(status, &good) && status.generation() == 1 && status.is_usable());
        assert_eq!((codes(status), tls.reload().unwrap_err().code()), (vec![code], code));
        assert_eq!(server(&dir).watch().unwrap_err().code(), code, "it is an error at the start");
        assert!(!format!("{status:?}").contains(good.key_sample()));
    }
    fs::remove_dir_all(dir.join("server")).unwrap();
    wait::until("the loss is reported", || codes(&tls.status()[0]) == ["unreadable"]);
    write(Writer::Kubelet, &dir, &good);
    wait::until("the problem is gone", || tls.status()[0].problems().is_empty());
    assert_eq!(tls.status()[0].generation(), 1);
}

#[test]
fn a_certificate_from_the_near_future_is_loaded_when_its_time_comes() {
    let ca = Ca::new("root");
    let (dir, tls) = started(Writer::Kubelet, &ca.leaf("first"), brisk());
    let early = ca.issue(&Spec::new("early").seconds(2, 3600));
    write(Writer::Kubelet, &dir, &early);
    wait::until("it is loaded", || holds(&tls.status()[0], &early));
    assert!(tls.status()[0].loaded_at() >= tls.status()[0].certificates()[0].not_before());
}

#[test]
fn an_identity_that_expires_in_use_is_reported() {
    let (_dir, tls) = started(
        Writer::Kubelet,
        &Ca::new("root").issue(&Spec::new("brief").seconds(-60, 4)),
        brisk(),
    );
    wait::until("it has expired", || !tls.status()[0].is_usable());
    assert_eq!(codes(&tls.status()[0]), ["expired"]);
}

#[test]
fn the_same_content_notifies_no_one_but_a_new_intermediate_does() {
    let root = Ca::new("root");
    let mid = root.intermediate("mid");
    let leaf = mid.leaf("web");
    let (dir, tls) =
        started(Writer::Rename, &Leaf { chain: leaf.pem.clone(), ..leaf.clone() }, events_only());
    let barrier = Barrier::new();
    for same in [leaf.pem.clone(), leaf.pem.replace('\n', "\r\n")] {
        dir.write("server/tls.crt", same);
        barrier.pass();
        assert_eq!((tls.status()[0].generation(), tls.reload()), (1, Ok(false)));
    }
    dir.write("server/tls.crt", &leaf.chain);
    wait::until("the longer chain is loaded", || tls.status()[0].generation() == 2);
}

#[tokio::test]
async fn files_can_be_waited_for_and_changes_subscribed_to() {
    let (dir, ca) = (Dir::new(), Ca::new("root"));
    let error = server(&dir).watch().unwrap_err();
    assert_eq!(
        (error.location(), error.message()),
        (dir.join("server/tls.crt").to_str().unwrap(), "does not exist")
    );

    let (tls, ()) = tokio::join!(biased; mutual_server(&dir).watch_when_ready(), async { dir.mount("server", &ca.leaf("first"), &[&ca]) });
    let tls = tls.unwrap();
    let (mut changes, next) = (tls.changes(), ca.leaf("next"));
    dir.mount("server", &next, &[&ca]);
    wait::done("the change is announced", changes.changed()).await;
    assert!(holds(&tls.status()[0], &next));

    assert_eq!(ServerTls::builder().watch_when_ready().await.unwrap_err().code(), "invalid-config");
}

#[test]
fn huge_files_and_devices_are_refused() {
    let dir = Dir::new();
    fs::File::create(dir.join("huge")).unwrap().set_len(1 << 40).unwrap();
    for (path, words) in [
        (dir.join("huge"), "16 MiB"),
        ("/dev/zero".into(), "device"),
        (dir.path().into(), "a folder"),
    ] {
        assert!(
            ServerTls::builder()
                .identity(&path, &path)
                .watch()
                .unwrap_err()
                .message()
                .contains(words)
        );
    }
}

#[test]
fn one_inotify_instance_serves_the_process_and_lets_go_of_dropped_files() {
    let inotify = || -> Vec<String> {
        let descriptors = fs::read_dir("/proc/self/fd").unwrap().flatten();
        let own = descriptors.filter(|entry| {
            fs::read_link(entry.path()).is_ok_and(|target| target.ends_with("anon_inode:inotify"))
        });
        own.map(|entry| {
            fs::read_to_string(format!("/proc/self/fdinfo/{}", entry.file_name().display()))
                .unwrap()
        })
        .collect()
    };
    let leaf = Ca::new("root").leaf("web");
    let (dirs, watching): (Vec<_>, Vec<_>) =
        (0..20).map(|_| started(Writer::Rename, &leaf, events_only())).unzip();
    let inode = format!(
        " ino:{:x} ",
        std::os::unix::fs::MetadataExt::ino(&dirs[0].join("server").metadata().unwrap())
    );
    assert_eq!(inotify().len(), 1);
    wait::until("the folder is watched", || inotify()[0].contains(&inode));
    drop(watching);
    wait::until("its watch is removed", || !inotify()[0].contains(&inode));
}
