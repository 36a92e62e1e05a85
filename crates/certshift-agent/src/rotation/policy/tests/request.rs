use certshift_node::Step;

use super::fixtures::*;
use crate::rotation::policy::admission::Admission;
use crate::rotation::policy::request::{Reply, decide};
use crate::rotation::records::{Order, Request};

#[test]
fn a_request_counts_only_while_it_is_recent_and_the_state_is_the_one_that_its_plan_saw() {
    let lost: Edit = |it| it.rotation = None;
    // After the edit come the request's age in minutes, and the rotation that it follows.
    let cases: [(Edit, u64, Option<&str>, &str); 8] = [
        (|_| {}, 4, Some("r1"), "counter 7"),
        (|_| {}, 6, Some("r1"), "the request"),
        (|_| {}, 0, Some("r0"), "the request"),
        (|_| {}, 0, None, "the request"),
        (|it| it.switch_off("cp2"), 0, Some("r1"), "node/cp2"),
        (|it| it.report("cp3").counter += 1, 0, Some("r1"), "postponed"),
        (|it| it.report("w1").counter = u64::MAX, 0, Some("r1"), "counter 7"),
        (lost, 0, None, "counter 7"),
    ];
    for (index, (edit, age, after, expected)) in cases.into_iter().enumerate() {
        let Cluster { rotation, members } = &Cluster::new(rotation(Step::Done)).with(edit);
        let request = Request {
            id: "request".to_owned(),
            created: Some(minutes_ago(age)),
            after: after.map(str::to_owned),
            order: Order { action: rotate(&[]), skipped: names(""), allows_api_restart: false },
        };
        let (order, current) = (&request.order, rotation.as_ref());
        let admission = Admission { order, id: "r2", current, members, now: now() };
        let outcome = match decide(&request, &admission, Some(now())) {
            Reply::Publish(next) => format!("counter {}", next.counter),
            Reply::Refuse(problems) => problems[0].source.clone(),
            Reply::Postpone => "postponed".to_owned(),
        };
        assert_eq!(outcome, expected, "case {index}");
    }
}
