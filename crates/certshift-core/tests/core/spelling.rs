use std::time::Duration;

use certshift_core::{AltName, duration, text};
use proptest::prelude::*;
use testkit::property::seeded;

#[test]
fn durations_are_read_as_documented() {
    for (text, seconds) in [
        ("90s", 90),
        ("1h30m", 5400),
        ("1h 30m", 5400),
        ("28d", 2_419_200),
        ("5y", 157_680_000),
        ("0", 0),
    ] {
        assert_eq!(duration::parse(text), Ok(Duration::from_secs(seconds)), "{text}");
    }
    assert_eq!(duration::parse("250ms"), Ok(Duration::from_millis(250)));
    for wrong in ["", "10", "h", "1.5h", "-1s", "1w", "1M", "1h30", "101y", "99999999999999999999d"]
    {
        assert!(duration::parse(wrong).unwrap_err().contains(wrong), "{wrong}");
    }
}

#[test]
fn names_are_told_apart_and_a_host_with_a_port_is_no_uri() {
    assert_eq!("Web.Example.".parse(), Ok(AltName::Dns("web.example".into())));
    assert!(matches!("::1".parse(), Ok(AltName::Ip(_))));
    assert!(matches!("spiffe://example/web".parse(), Ok(AltName::Uri(_))));
    for wrong in ["", "localhost:8443", "a b", "müller.example", "a.*.example", "10.0.0.256"] {
        assert!(wrong.parse::<AltName>().is_err(), "{wrong}");
    }
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn a_formatted_duration_reads_back_at_most_a_little_shorter(millis in 0..3_000_000_000_000u64, shift in 0..40u32) {
        let exact = Duration::from_millis(millis >> shift);
        let read = duration::parse(&duration::format(exact)).unwrap();
        prop_assert!(read <= exact && (exact - read <= exact / 24 || exact - read < Duration::from_secs(1)));
    }

    #[test]
    fn any_text_is_a_duration_or_an_error(text in "[0-9ydhms ]{0,12}|\\PC{0,8}") {
        match duration::parse(&text) {
            Ok(read) => prop_assert!(read <= duration::days(36_500) && text.contains(|c: char| c.is_ascii_digit())),
            Err(why) => prop_assert!(why.contains("duration") || why.contains("100y")),
        }
    }

    #[test]
    fn printable_text_cannot_act_on_a_terminal(text in any::<Vec<char>>()) {
        let text = String::from_iter(text);
        let acts = |c: char| c.is_control() || c == '\u{202e}';
        prop_assert!(!text::printable(&text).contains(acts));
    }
}
