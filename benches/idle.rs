//! The CPU that `run` and the file watcher use at rest, at their stated limits.

use std::time::Duration;

use testkit::{Ca, Dir, Process, certshift, net};

const CERTIFICATES: usize = 256;
const CAS: usize = 10_000;
/// The first seconds after a change are not at rest.
const WARM_UP: Duration = Duration::from_secs(10);
/// This includes two of the reads that are made once a minute.
const PERIOD: Duration = Duration::from_secs(120);

pub(crate) fn run() {
    let dir = Dir::new();
    let table = |index| format!("[[certificate]]\ndir = \"d{index}\"\nnames = [\"h{index}\"]\n");
    dir.write("run.toml", (0..CERTIFICATES).map(table).collect::<String>());
    for index in 0..CAS {
        dir.write(&format!("cas/{index}.crt"), Ca::new(&format!("ca-{index}")).pem());
    }
    let proxy =
        format!("proxy --listen {} --upstream 127.0.0.1:1 --upstream-ca cas", net::free_address());
    let [run, proxy] = ["run run.toml", &proxy].map(|it| Process::start(&mut certshift(&dir, it)));
    run.wait_for_nth("new leaf", CERTIFICATES);
    proxy.wait_for("proxy on");

    std::thread::sleep(WARM_UP);
    let cases = [("run with 256 certificates", run), ("proxy with a folder of 10,000 CAs", proxy)];
    let before = cases.each_ref().map(|(_, process)| crate::cpu_seconds(process));
    std::thread::sleep(PERIOD);
    for ((name, process), before) in cases.iter().zip(before) {
        let share = (crate::cpu_seconds(process) - before) / PERIOD.as_secs_f64();
        println!("{name}: {:.2}% of a core", share * 100.0);
    }
}
