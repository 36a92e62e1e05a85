//! Decides what the coordinator does with the request in the ConfigMap.

use std::time::Duration;

use certshift_core::{Code, Problem, duration};
use certshift_node::Rotation;
use jiff::Timestamp;

use super::admission::Admission;
use crate::rotation::records::Request;

/// A request that a stopped command has left behind must not begin a rotation days later.
const MAX_AGE: Duration = Duration::from_secs(5 * 60);

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Reply {
    Publish(Box<Rotation>),
    Refuse(Vec<Problem>),
    /// A node has a later state than the ConfigMap, and first has to write that back.
    Postpone,
}

/// `server_time` is by the API server's clock, as the request's own time is.
pub(crate) fn decide(
    request: &Request,
    admission: &Admission<'_>,
    server_time: Option<Timestamp>,
) -> Reply {
    let Admission { current, members, .. } = *admission;
    let age =
        request.created.zip(server_time).map(|(created, now)| duration::between(created, now));
    if age > Some(MAX_AGE) || request.after.as_ref() != current.map(|it| &it.id) {
        let fix = "run the command again";
        return Reply::Refuse(vec![Problem::new(
            Code::WrongPhase,
            "the request",
            "is out of date",
            fix,
        )]);
    }
    // A node accepts no lower counter, even if every other trace of the last rotation is lost.
    let reports = members.iter().filter(|it| it.is_control_plane()).flat_map(|it| &it.report);
    let highest = reports.map(|report| report.counter).max().unwrap_or_default();
    match admission.decide().map(|admitted| admitted.rotation) {
        Err(problems) => Reply::Refuse(problems),
        Ok(_) if current.is_some_and(|it| it.counter < highest) => Reply::Postpone,
        Ok(next) => {
            Reply::Publish(Box::new(Rotation { counter: next.counter.max(highest), ..next }))
        }
    }
}
