//! Ten thousand rotations under load.

use std::sync::{Arc, RwLock};

use testkit::{Ca, Dir, Process, Writer, certshift, net, wait};

use crate::support::{Load, assert_keeps_secrets};

const ROTATIONS: usize = 10_000;
/// So often the CA changes too, with an overlap.
const PER_CA: usize = 100;

/// Its descriptors but for connections, and its inotify watches.
fn holdings(process: &Process) -> (usize, usize) {
    let entries =
        |folder| std::fs::read_dir(format!("/proc/{}/{folder}", process.id())).unwrap().flatten();
    let watches = entries("fdinfo").map(|it| {
        std::fs::read_to_string(it.path()).unwrap_or_default().matches("inotify wd").count()
    });
    (entries("fd").count(), watches.sum())
}

#[test]
fn no_request_fails_and_nothing_grows() {
    let (dir, address, admin) = (Dir::new(), net::free_address(), net::free_address());
    let cas: Vec<_> =
        (0..=ROTATIONS / PER_CA + 1).map(|number| Ca::new(&format!("CA {number}"))).collect();
    let mut keys = Vec::new();
    let mut rotate = |number: usize| {
        let era = number / PER_CA;
        let leaf = cas[era].leaf("web");
        let bundle: String = cas[era.saturating_sub(1)..=era + 1].iter().map(Ca::pem).collect();
        Writer::Kubelet.write(
            &dir.join("certs"),
            &[("tls.crt", &leaf.chain), ("tls.key", &leaf.key), ("ca.crt", &bundle)],
        );
        keys.extend(number.is_multiple_of(PER_CA).then(|| leaf.key_sample().to_owned()));
        leaf.der
    };
    let client_of = |era: usize| {
        net::client_config(&[&cas[era], &cas[era + 1]], Some(&cas[era].leaf("client")))
    };
    rotate(0);
    let files = "--cert certs/tls.crt --key certs/tls.key --client-ca certs/ca.crt";
    let proxy = Process::start(&mut certshift(
        &dir,
        &format!(
            "proxy --listen {address} --upstream {} {files} --admin {admin}",
            net::echo_server()
        ),
    ));
    proxy.wait_for("proxy on");
    let client = Arc::new(RwLock::new(client_of(0)));
    let mut open = net::echoing(&address, &client_of(0)).unwrap();
    let at_rest = holdings(&proxy);
    let (shared, target) = (client.clone(), address.clone());
    let load = Load::start(move || {
        net::echoing(&target, &shared.read().unwrap()).map(drop).map_err(|error| error.to_string())
    });

    let mut memory = Vec::new();
    for number in 1..=ROTATIONS {
        let leaf = rotate(number);
        wait::until("it is served", || {
            net::served(&net::echoing(&address, &client.read().unwrap()).unwrap())[0] == leaf
        });
        if number.is_multiple_of(PER_CA) {
            *client.write().unwrap() = client_of(number / PER_CA);
        }
        memory.extend(number.is_multiple_of(ROTATIONS / 5).then(|| proxy.memory("VmRSS")));
    }
    load.assert_none_failed("10,000 rotations");
    drop(load);
    net::ping(&mut open).unwrap();
    wait::until("it holds what it held at the start", || holdings(&proxy) == at_rest);
    println!(
        "KiB resident after each 2,000: {memory:?}; descriptors and watches, first and last: {at_rest:?}"
    );
    assert!(memory[4] < memory[0] + 1024, "{memory:?}");
    assert_eq!(net::metric(&admin, "certshift_reload_failures_total", ""), Some(0));
    assert_keeps_secrets(&proxy, &admin, &keys);
}
