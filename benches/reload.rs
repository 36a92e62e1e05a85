//! The time from an atomic swap of the files to the end of the first handshake that shows them.

#![allow(clippy::unwrap_used, clippy::indexing_slicing, clippy::print_stdout)]

use std::fs;
use std::os::unix::fs::symlink;
use std::time::{Duration, Instant};

use certshift::ServerTls;
use testkit::{Ca, Dir, net};

const ROUNDS: usize = 500;

fn main() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let (dir, ca) = (Dir::new(), Ca::new("bench"));
    dir.mount("certs", &ca.leaf("web"), &[&ca]);
    let path = |name: &str| dir.join("certs").join(name);
    let tls = ServerTls::builder()
        .identity(path("tls.crt"), path("tls.key"))
        .client_roots(path("ca.crt"))
        .watch()
        .unwrap();
    let mut listener = runtime.block_on(tls.listen("127.0.0.1:0")).unwrap();
    let address = listener.local_addr().unwrap().to_string();
    runtime.spawn(async move {
        loop {
            listener.accept().await;
        }
    });

    let client = net::client_config(&[&ca], Some(&ca.leaf("client")));
    let handshake =
        || net::served(&net::handshake(&address, "localhost", &client).unwrap())[0].clone();
    let (mut swaps, mut handshakes) = (Vec::new(), Vec::new());
    for round in 0..ROUNDS {
        let (leaf, generation) = (ca.leaf("web"), format!("..generation-{round}"));
        for (name, text) in
            [("tls.crt", &*leaf.chain), ("tls.key", &leaf.key), ("ca.crt", ca.pem())]
        {
            dir.write(&format!("certs/{generation}/{name}"), text);
        }
        symlink(generation, path("..data_tmp")).unwrap();
        // Rotations are rare, so each finds the watcher asleep.
        std::thread::sleep(Duration::from_millis(10));

        let start = Instant::now();
        fs::rename(path("..data_tmp"), path("..data")).unwrap();
        while handshake() != leaf.der {
            assert!(start.elapsed() < Duration::from_secs(10), "the swap was not picked up");
        }
        swaps.push(start.elapsed());

        let start = Instant::now();
        handshake();
        handshakes.push(start.elapsed());
    }
    for (name, mut times) in
        [("swap to first new handshake", swaps), ("one handshake alone", handshakes)]
    {
        times.sort();
        let [median, p99, worst] =
            [ROUNDS / 2, ROUNDS * 99 / 100, ROUNDS - 1].map(|index| times[index]);
        println!(
            "{name:28} median {median:.2?}  p99 {p99:.2?}  worst {worst:.2?}  ({ROUNDS} rounds)"
        );
    }
}
