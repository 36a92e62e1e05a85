//! The small parsers: durations, names, endpoints and mount tables.

#![no_main]

use certshift_core::{AltName, duration, text};
use certshift_files::Mount;
use certshift_runtime::Endpoint;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let word = text::decode(bytes);
    if let Ok(read) = duration::parse(&word) {
        assert!(duration::parse(&duration::format(read)).is_ok_and(|again| again <= read));
    }
    if let Some(endpoint) = word.parse::<Endpoint>().ok().or_else(|| Endpoint::of_url(&word)) {
        assert!(endpoint.to_string().parse::<Endpoint>().is_ok());
    }
    if let Ok(name) = word.parse::<AltName>() {
        assert!(name.to_string().is_ascii());
    }
    Mount::parse_all(bytes);
});
