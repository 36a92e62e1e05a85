use std::collections::BTreeMap;

use certshift::Secret;
use testkit::{Dir, Writer, forms, wait};

use crate::support::{Barrier, brisk, codes, events_only};

#[test]
fn a_password_follows_every_writer() {
    for writer in Writer::ALL {
        let dir = Dir::new();
        writer.write(&dir.join("secret"), &[("password", "first\n")]);
        let password = Secret::text(dir.join("secret/password")).options(brisk()).watch().unwrap();
        for next in ["second one", "3rd", " fourth "] {
            writer.write(&dir.join("secret"), &[("password", &format!("{next}\n"))]);
            wait::until(&format!("{writer:?} wrote {next}"), || password.get().expose() == next);
        }
    }
}

#[test]
fn text_is_the_same_however_it_was_saved_and_bytes_are_exact() {
    let dir = Dir::new();
    for (form, bytes) in forms::encodings("pass wörd\n") {
        let path = dir.write("password", &bytes);
        assert_eq!(Secret::text(&path).watch().unwrap().get().expose(), "pass wörd", "{form}");
        assert_eq!(Secret::bytes(&path).watch().unwrap().get().expose(), bytes, "{form}");
    }
    assert!(
        Secret::text(dir.write("password", b"w\xf6rd"))
            .watch()
            .unwrap_err()
            .message()
            .contains("UTF-8")
    );
}

#[test]
fn an_empty_token_is_refused_and_a_shorter_one_waits() {
    let dir = Dir::new();
    let path = dir.write("token", "a-long-token");
    let (token, barrier) =
        (Secret::text(&path).options(events_only()).watch().unwrap(), Barrier::new());
    std::fs::write(&path, "b-lo").unwrap();
    barrier.pass();
    assert_eq!(token.get().expose(), "a-long-token");
    for empty in ["", "\n"] {
        std::fs::write(&path, empty).unwrap();
        assert_eq!(token.reload().unwrap_err().message(), "is empty");
    }
    std::fs::write(&path, "b-long-token").unwrap();
    wait::until("the whole token is loaded", || token.get().expose() == "b-long-token");
    assert_eq!(token.status().generation(), 2);
}

#[test]
fn a_mounted_folder_is_never_seen_between_two_generations() {
    let dir = Dir::new();
    let write = |round: u32| {
        let (value, extra) = (round.to_string(), format!("only-{round}"));
        Writer::Kubelet.write(
            dir.path(),
            &[("user", &value), ("password", &value), (".dotted", &value), (&extra, "")],
        );
    };
    write(0);
    let parse = |keys: &certshift::SecretFolder| {
        let round = keys.text("user").unwrap().to_owned();
        let whole = keys.names().eq([".dotted", &format!("only-{round}"), "password", "user"])
            && keys.text("password") == Some(&round);
        Ok::<_, String>((round, whole))
    };
    let secret = Secret::folder(dir.path()).parse(parse).options(brisk()).watch().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| (1..=300).for_each(write));
        wait::until("the last is loaded", || {
            let (round, whole) = &*secret.get();
            assert!(whole, "round {round} was mixed with another");
            round == "300"
        });
    });
}

#[test]
fn a_plain_folder_counts_only_once_it_is_quiet() {
    let dir = Dir::new();
    Writer::Rename.write(dir.path(), &[("user", "old"), ("password", "old")]);
    let (login, barrier) =
        (Secret::folder(dir.path()).options(events_only()).watch().unwrap(), Barrier::new());
    dir.write("user", "new");
    barrier.pass();
    assert_eq!(login.get().text("user"), Some("old"));
    dir.write("password", "new");
    assert!(login.reload().unwrap());
    assert_eq!(
        (login.get().text("user"), login.get().bytes("password")),
        (Some("new"), Some(&b"new"[..]))
    );
}

#[test]
fn a_parser_that_fails_or_panics_keeps_the_last_value_and_leaks_nothing() {
    let dir = Dir::new();
    let parse = |text: &certshift::SecretText| {
        assert!(text.expose() != "panic", "a parser with a bug");
        serde_json::from_str::<BTreeMap<String, u32>>(text.expose())
    };
    let pins = Secret::text(dir.write("pins", r#"{"door": 1234}"#))
        .parse(parse)
        .options(brisk())
        .watch()
        .unwrap();
    for secret in ["hunter2", "battery staple", "#$%&!"] {
        dir.write("pins", format!(r#"{{"door": "{secret}"}}"#));
        let error = pins.reload().unwrap_err().to_string();
        assert!(
            error.contains("expected u32") && secret.split(' ').all(|word| !error.contains(word)),
            "{error}"
        );
    }
    dir.write("pins", "panic");
    wait::until("the panic is reported", || {
        pins.status().problems().iter().any(|problem| problem.message().contains("panic"))
    });
    assert_eq!((pins.get()["door"], codes(&pins.status())), (1234, vec!["unreadable"]));

    dir.write("pins", r#"{"door": 56789}"#);
    wait::until("the watcher has survived", || pins.get()["door"] == 56789);
}

#[test]
fn debug_output_is_redacted() {
    let dir = Dir::new();
    let path = dir.write("password", "hunter2");
    let (text, bytes) =
        (Secret::text(&path).watch().unwrap(), Secret::bytes(&path).watch().unwrap());
    let folder = Secret::folder(dir.path()).watch().unwrap();
    let shown = format!("{text:?} {:?} {:?} {:?}", text.get(), bytes.get(), folder.get());
    assert_eq!(
        shown,
        r#"Secret(redacted) SecretText(redacted) SecretBytes(redacted) {"password": redacted}"#
    );
    assert!(!format!("{:?}", text.status()).contains("hunter2"));
}

/// The runtime has one thread, and the parser waits for another task on it.
#[tokio::test]
async fn waiting_for_files_does_not_block_the_executor() {
    let dir = Dir::new();
    let (release, released) = std::sync::mpsc::channel();
    let released = std::sync::Mutex::new(released);
    let secret = Secret::text(dir.write("token", "x")).parse(move |_| {
        Ok::<_, String>(released.lock().unwrap().recv_timeout(wait::LIMIT).is_ok())
    });
    let (secret, ()) =
        tokio::join!(biased; secret.watch_when_ready(), async { release.send(()).unwrap() });
    assert!(*secret.unwrap().get());
}
