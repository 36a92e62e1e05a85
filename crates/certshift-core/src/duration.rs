//! Durations as people write them: `90s`, `1h30m`, `28d`, `5y`.

use std::time::Duration;

use jiff::Timestamp;

const SECOND: u64 = 1000;
const DAY: u64 = 86_400 * SECOND;
const UNITS: [(&str, u64); 6] = [
    ("y", 365 * DAY),
    ("d", DAY),
    ("h", 3600 * SECOND),
    ("m", 60 * SECOND),
    ("s", SECOND),
    ("ms", 1),
];
const LONGEST_MILLIS: u64 = 100 * 365 * DAY;

pub const fn days(count: u64) -> Duration {
    Duration::from_millis(count * DAY)
}

/// Reads whole numbers with units, up to `100y`. A year is 365 days.
pub fn parse(text: &str) -> Result<Duration, String> {
    let invalid = || {
        format!(
            "{text:?} is not a duration: write whole numbers with y, d, h, m, s or ms, such as 90s, 1h30m or 28d"
        )
    };
    let mut rest = text.trim();
    if rest == "0" {
        return Ok(Duration::ZERO);
    }
    let mut millis = 0u64;
    loop {
        let (number, tail) =
            rest.split_at(rest.find(|c: char| !c.is_ascii_digit()).ok_or_else(invalid)?);
        let (unit, tail) =
            tail.split_at(tail.find(|c: char| c.is_ascii_digit()).unwrap_or(tail.len()));
        let (_, size) = UNITS.iter().find(|(name, _)| *name == unit.trim()).ok_or_else(invalid)?;
        let number: u64 = number.parse().map_err(|_| invalid())?;
        millis = millis.saturating_add(number.saturating_mul(*size));
        rest = tail;
        if rest.is_empty() {
            break;
        }
    }
    if millis > LONGEST_MILLIS {
        return Err(format!("{text:?} is longer than the limit of 100y"));
    }
    Ok(Duration::from_millis(millis))
}

/// Formats the two largest units, such as `29d23h`. Milliseconds are shown only below a second.
pub fn format(duration: Duration) -> String {
    let millis = u64::try_from(duration.as_millis()).unwrap_or(u64::MAX);
    let mut units = UNITS.iter().skip_while(|(_, size)| millis < *size);
    let Some((name, size)) = units.next() else { return "0s".to_owned() };
    match units.next().filter(|(_, minor)| *minor >= SECOND && millis % size >= *minor) {
        Some((minor_name, minor)) => {
            format!("{}{name}{}{minor_name}", millis / size, millis % size / minor)
        }
        None => format!("{}{name}", millis / size),
    }
}

/// Formats `time` relative to `now`, as `in 3d4h` or `5m ago`.
pub fn relative(time: Timestamp, now: Timestamp) -> String {
    let span = format(Duration::from_secs(time.as_second().abs_diff(now.as_second())));
    if time >= now { format!("in {span}") } else { format!("{span} ago") }
}

/// The time from `from` until `to`, or zero if `to` is earlier.
pub fn between(from: Timestamp, to: Timestamp) -> Duration {
    Duration::try_from(to.duration_since(from)).unwrap_or_default()
}

/// Drops the fraction of a second, which X.509 and Kubernetes timestamps cannot hold.
pub fn whole_second(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

pub fn after(time: Timestamp, duration: Duration) -> Timestamp {
    time.checked_add(duration).unwrap_or(Timestamp::MAX)
}

pub fn before(time: Timestamp, duration: Duration) -> Timestamp {
    time.checked_sub(duration).unwrap_or(Timestamp::MIN)
}

/// Reads a duration field for serde's `deserialize_with`.
#[cfg(feature = "serde")]
pub fn deserialize<'de, D: serde::Deserializer<'de>>(
    deserializer: D,
) -> Result<Duration, D::Error> {
    struct DurationVisitor;
    impl serde::de::Visitor<'_> for DurationVisitor {
        type Value = Duration;
        fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("a duration in quotes, such as \"90s\" or \"28d\"")
        }
        fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<Duration, E> {
            parse(text).map_err(E::custom)
        }
    }
    deserializer.deserialize_str(DurationVisitor)
}
