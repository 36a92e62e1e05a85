use crate::rotation::policy::report::StepError::{Earlier, Latest};
use crate::rotation::policy::report::reasons;

#[test]
fn an_earlier_error_does_not_hide_what_the_node_waits_for() {
    let (wait, error) = (|| Some("cp3 is not ready".to_owned()), || "no space".to_owned());
    let cases: [(_, _, &[&str]); 5] = [
        (None, None, &["it lags"]),
        (wait(), None, &["it waits, because cp3 is not ready", "it lags"]),
        (None, Some(Latest(error())), &["it failed, and tries again: no space", "it lags"]),
        (None, Some(Earlier(error())), &["it lags; an earlier attempt failed: no space"]),
        (
            wait(),
            Some(Earlier(error())),
            &["it waits, because cp3 is not ready; an earlier attempt failed: no space", "it lags"],
        ),
    ];
    for (wait, error, expected) in cases {
        assert_eq!(reasons(vec!["it lags".to_owned()], wait, error), expected);
    }
}
