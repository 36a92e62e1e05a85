//! The maintenance window.

use jiff::Timestamp;

const DAYS: [&str; 7] =
    ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
const DAY: i64 = 24 * 60;
/// The agent looks every half minute, and a shorter window could not hold a renewal anyway.
const SHORTEST: i64 = 5;

#[derive(Clone, Debug)]
pub(crate) struct Window {
    /// In minutes from Monday midnight, UTC.
    starts: Vec<i64>,
    minutes: i64,
}

impl Window {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let form = "write it like Sat,Sun@02:00-04:00, Mon-Fri@22:00-01:00 or 02:00-04:00";
        let window = Self::read(&text.to_lowercase()).ok_or(form)?;
        if window.minutes < SHORTEST {
            Err(format!("it must last at least {SHORTEST}m"))
        } else {
            Ok(window)
        }
    }

    pub(crate) fn contains(&self, time: Timestamp) -> bool {
        // 1970 began on a Thursday.
        let minute = time.as_second().div_euclid(60) + 3 * DAY;
        self.starts.iter().any(|start| (minute - start).rem_euclid(7 * DAY) < self.minutes)
    }

    fn read(text: &str) -> Option<Self> {
        let (days, times) = text.split_once('@').unwrap_or(("mon-sun", text));
        let (from, to) = times.split_once('-')?;
        let (from, to) = (minute_of(from).filter(|minute| *minute < DAY)?, minute_of(to)?);
        let mut starts = Vec::new();
        for range in days.split(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let (first, last) = (day_of(first)?, day_of(last)?);
            starts.extend(
                (0..=(last - first).rem_euclid(7)).map(|later| (first + later) * DAY + from),
            );
        }
        Some(Self { starts, minutes: if to < from { to + DAY - from } else { to - from } })
    }
}

fn day_of(name: &str) -> Option<i64> {
    let name = name.trim();
    (0..)
        .zip(DAYS)
        .find(|(_, day)| name.len() >= 3 && day.starts_with(name))
        .map(|(index, _)| index)
}

fn minute_of(time: &str) -> Option<i64> {
    let (hours, minutes) = time.trim().split_once(':')?;
    let (hours, minutes) =
        (i64::from(hours.parse::<u8>().ok()?), i64::from(minutes.parse::<u8>().ok()?));
    Some(hours * 60 + minutes).filter(|total| minutes < 60 && *total <= DAY)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_may_pass_midnight_and_the_end_of_the_week() {
        // The 4th of January 2026 is a Sunday.
        for (window, time, expected) in [
            ("02:00-04:00", "06T02:00", true),
            ("02:00-04:00", "06T04:00", false),
            ("Sat,Sun@02:00-04:00", "04T03:59", true),
            ("Sat,Sun@02:00-04:00", "05T03:00", false),
            ("Fri-Sun@23:00-01:00", "05T00:30", true),
            ("Fri-Sun@23:00-01:00", "02T00:30", false),
            ("sunday-mon@00:00-24:00", "05T23:59", true),
        ] {
            let time = format!("2026-01-{time}:00Z").parse().unwrap();
            assert_eq!(
                Window::parse(window).unwrap().contains(time),
                expected,
                "{window} at {time}"
            );
        }
        for bad in [
            "",
            "Sat",
            "Sa@02:00-04:00",
            "2-4",
            "02:00-02:00",
            "02:60-04:00",
            "24:00-01:00",
            "@02:00-04:00",
        ] {
            assert!(Window::parse(bad).is_err(), "{bad}");
        }
    }
}
