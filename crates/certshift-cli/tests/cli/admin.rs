//! The admin endpoint under clients that ask for much and read nothing.

use std::io::{Read, Write};

use testkit::{Ca, Dir, net};

use crate::support::Daemon;

#[test]
fn clients_that_do_not_read_share_one_response_and_hold_up_nobody() {
    const CLIENTS: u64 = 60;
    let (dir, ca) = (Dir::new(), Ca::new("root"));
    // Long names make a large response out of few certificates.
    let folder = vec!["x".repeat(250); 14].join("/");
    dir.write(
        &format!("{folder}/all.crt"),
        (0..400).map(|_| ca.leaf("web").pem).collect::<String>(),
    );
    let exporter = Daemon::start(&dir, &format!("check {folder}"));
    let get = |path| net::http("GET", &exporter.admin, path).unwrap();
    let response_kib = get("/metrics").1.len() as u64 / 1024;
    assert!(response_kib > 1024, "{response_kib}");
    let before = exporter.process.memory("VmHWM");

    let ask = |_| {
        let mut client = net::connect(&exporter.admin).unwrap();
        client.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").map(|()| client).unwrap()
    };
    let mut clients: Vec<_> = (0..CLIENTS).map(ask).collect();
    assert_eq!(get("/healthz").0, 200);
    clients.iter_mut().for_each(|client| client.read_exact(&mut [0]).unwrap());
    let grown = exporter.process.memory("VmHWM") - before;
    assert!(grown < response_kib * CLIENTS / 4, "{grown} KiB for responses of {response_kib} KiB");
    assert_eq!(get("/metrics").1.len() as u64 / 1024, response_kib);
}
