//! certshift's benchmarks. `benches/run` builds the binary that they need, and calls this.

#![allow(clippy::unwrap_used, clippy::indexing_slicing, clippy::panic, clippy::print_stdout)]

mod authority;
mod certificates;
mod check;
mod handshake;
mod operator;
mod proxy;
mod reload;

use std::time::Duration;

fn main() {
    for name in std::env::args().skip(1).filter(|argument| argument != "--bench") {
        match name.as_str() {
            "authority" => authority::run(),
            "certificates" => certificates::run(),
            "check" => check::run(),
            "handshake" => handshake::run(),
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
