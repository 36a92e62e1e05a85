//! Seeded property tests.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

/// The same cases on every run, unless `PROPTEST_RNG_SEED` or `PROPTEST_CASES` says otherwise.
pub fn seeded(cases: u32) -> Config {
    let number = |name| std::env::var(name).ok().and_then(|value| value.parse::<u32>().ok());
    let rng_seed = RngSeed::Fixed(number("PROPTEST_RNG_SEED").unwrap_or(1).into());
    Config {
        cases: number("PROPTEST_CASES").unwrap_or(cases),
        rng_seed,
        failure_persistence: None,
        ..Config::default()
    }
}

/// One of `samples`, with a few bytes changed, dropped, repeated or cut off.
pub fn damaged(samples: Vec<Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    let edits = prop::collection::vec((0..5u8, any::<prop::sample::Index>(), any::<u8>()), 1..5);
    (prop::sample::select(samples), edits).prop_map(|(mut bytes, edits)| {
        for (kind, index, byte) in edits {
            if bytes.is_empty() {
                break;
            }
            let at = index.index(bytes.len());
            let span = at..bytes.len().min(at + usize::from(byte));
            match kind {
                0 => bytes[at] = byte,
                1 => bytes.insert(at, byte),
                2 => drop(bytes.drain(span)),
                3 => bytes.extend_from_within(span),
                _ => bytes.truncate(at),
            }
        }
        bytes
    })
}
