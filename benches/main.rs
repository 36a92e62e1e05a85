//! certshift's benchmarks. `benches/run` builds the binary that they need, and calls this.

#![allow(clippy::unwrap_used, clippy::indexing_slicing, clippy::panic, clippy::print_stdout)]

mod authority;
mod certificates;
mod check;
mod handshake;
mod idle;
mod operator;
mod proxy;
mod reload;

use std::time::Duration;

use testkit::Process;

fn main() {
    for name in std::env::args().skip(1).filter(|argument| argument != "--bench") {
        match name.as_str() {
            "authority" => authority::run(),
            "certificates" => certificates::run(),
            "check" => check::run(),
            "handshake" => handshake::run(),
            "idle" => idle::run(),
            "operator" => operator::run(),
            "proxy" => proxy::run(),
            "reload" => reload::run(),
            other => panic!("there is no benchmark named {other}"),
        }
    }
}

fn median_and_worst(mut times: Vec<Duration>) -> (Duration, Duration) {
    times.sort();
    (times[times.len() / 2], times[times.len() - 1])
}

/// The CPU time of all the threads that `process` has now.
fn cpu_seconds(process: &Process) -> f64 {
    let threads = std::fs::read_dir(format!("/proc/{}/task", process.id())).unwrap();
    let nanoseconds = |thread: std::fs::DirEntry| {
        let statistics = std::fs::read_to_string(thread.path().join("schedstat")).ok()?;
        statistics.split(' ').next()?.parse::<f64>().ok()
    };
    threads.flatten().filter_map(nanoseconds).sum::<f64>() / 1e9
}
