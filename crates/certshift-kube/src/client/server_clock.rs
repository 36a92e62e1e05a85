//! The API server's time, from the `Date` of its responses.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use certshift_core::duration;
use certshift_files::lock;
use http::HeaderMap;
use http::header::DATE;
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;

/// The last date, and when it arrived. It does not depend on this machine's wall clock.
#[derive(Clone, Default)]
pub(super) struct ServerClock(Arc<Mutex<Option<(Timestamp, Instant)>>>);

impl ServerClock {
    pub(super) fn note(&self, headers: &HeaderMap) {
        let text = headers.get(DATE).and_then(|value| value.to_str().ok());
        if let Some(date) = text.and_then(|text| DateTimeParser::new().parse_timestamp(text).ok()) {
            *lock(&self.0) = Some((date, Instant::now()));
        }
    }

    pub(super) fn now(&self) -> Option<Timestamp> {
        lock(&self.0).map(|(date, arrived)| duration::after(date, arrived.elapsed()))
    }
}
