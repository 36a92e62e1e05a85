//! The weekly times in which a renewal or a restart may start.

use jiff::Timestamp;

const DAY_NAMES: [&str; 7] =
    ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
const MINUTES_PER_DAY: i64 = 24 * 60;
const MINUTES_PER_WEEK: i64 = 7 * MINUTES_PER_DAY;
/// 1970 began on a Thursday, three days after a Monday.
const EPOCH_MINUTE: i64 = 3 * MINUTES_PER_DAY;
/// The agent checks every half minute, and a shorter window could not hold a renewal anyway.
const MIN_LENGTH_MINUTES: i64 = 5;

#[derive(Clone, Debug)]
pub struct MaintenanceWindow {
    /// Each time that the window opens, in minutes since Monday 00:00 UTC.
    starts: Vec<i64>,
    length_minutes: i64,
}

impl MaintenanceWindow {
    pub fn parse(text: &str) -> Result<Self, String> {
        let usage = "write it like Sat,Sun@02:00-04:00, Mon-Fri@22:00-01:00 or 02:00-04:00";
        let window = Self::parse_lowercase(&text.to_lowercase()).ok_or(usage)?;
        if window.length_minutes < MIN_LENGTH_MINUTES {
            return Err(format!("it must last at least {MIN_LENGTH_MINUTES}m"));
        }
        Ok(window)
    }

    pub fn contains(&self, time: Timestamp) -> bool {
        let minute = time.as_second().div_euclid(60) + EPOCH_MINUTE;
        let minutes_since = |start: i64| (minute - start).rem_euclid(MINUTES_PER_WEEK);
        self.starts.iter().any(|start| minutes_since(*start) < self.length_minutes)
    }

    /// The first time after `time` at which the window opens.
    pub fn next_opening(&self, time: Timestamp) -> Timestamp {
        let minute = time.as_second().div_euclid(60);
        let minutes_until = |start: &i64| {
            MINUTES_PER_WEEK - (minute + EPOCH_MINUTE - start).rem_euclid(MINUTES_PER_WEEK)
        };
        let wait = self.starts.iter().map(minutes_until).min().unwrap_or(MINUTES_PER_WEEK);
        Timestamp::from_second((minute + wait) * 60).unwrap_or(Timestamp::MAX)
    }

    fn parse_lowercase(text: &str) -> Option<Self> {
        let (days, times) = text.split_once('@').unwrap_or(("mon-sun", text));
        let (from, to) = times.split_once('-')?;
        let from = parse_time_of_day(from).filter(|minute| *minute < MINUTES_PER_DAY)?;
        let to = parse_time_of_day(to)?;
        let mut starts = Vec::new();
        for range in days.split(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let (first, last) = (parse_day(first)?, parse_day(last)?);
            // A range such as `sat-mon` runs on into the next week.
            let days = first..=first + (last - first).rem_euclid(7);
            starts.extend(days.map(|day| day * MINUTES_PER_DAY + from));
        }
        let length_minutes = if to < from { to + MINUTES_PER_DAY - from } else { to - from };
        Some(Self { starts, length_minutes })
    }
}

/// Takes at least the first three letters of a day's name, and returns 0 for Monday.
fn parse_day(text: &str) -> Option<i64> {
    let text = text.trim();
    let index = DAY_NAMES.iter().position(|name| text.len() >= 3 && name.starts_with(text))?;
    index.try_into().ok()
}

/// Takes `HH:MM` up to `24:00`, and returns the minutes since midnight.
fn parse_time_of_day(text: &str) -> Option<i64> {
    let (hours, minutes) = text.trim().split_once(':')?;
    let (hours, minutes) = (hours.parse::<u8>().ok()?, minutes.parse::<u8>().ok()?);
    let total = i64::from(hours) * 60 + i64::from(minutes);
    (minutes < 60 && total <= MINUTES_PER_DAY).then_some(total)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_next_opening_is_the_nearest_start() {
        let window = MaintenanceWindow::parse("Sat,Sun@02:00-04:00").unwrap();
        let at = |time| format!("2026-01-{time}Z").parse::<Timestamp>().unwrap();
        for (time, opening) in [
            ("03T01:59:59", "03T02:00:00"),
            ("03T02:00:00", "04T02:00:00"),
            ("04T04:00:00", "10T02:00:00"),
        ] {
            assert_eq!(window.next_opening(at(time)), at(opening));
        }
    }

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
                MaintenanceWindow::parse(window).unwrap().contains(time),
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
            assert!(MaintenanceWindow::parse(bad).is_err(), "{bad}");
        }
    }
}
