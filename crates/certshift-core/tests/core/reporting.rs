//! A lasting problem is reported once.

use certshift_core::{Code, Problem, ReportOnce};

#[test]
fn a_problem_is_new_when_it_appears_changes_or_comes_back() {
    let problem = |source, message, fix| vec![Problem::new(Code::Expiring, source, message, fix)];
    let (mut by_cause, mut by_message) = (ReportOnce::default(), ReportOnce::comparing_messages());
    for (problems, expected) in [
        (problem("a", "in 3d", "renew"), [1, 1]),
        (problem("a", "in 3d", "renew"), [0, 0]),
        (problem("a", "in 2d", "renew"), [0, 1]),
        (problem("a", "in 2d", "replace the CA"), [1, 1]),
        (problem("b", "in 2d", "replace the CA"), [1, 1]),
        (Vec::new(), [0, 0]),
        (problem("b", "in 2d", "replace the CA"), [1, 1]),
    ] {
        assert_eq!(
            [by_cause.update(&problems).len(), by_message.update(&problems).len()],
            expected,
            "{problems:?}"
        );
    }
}
