//! The problems with which a request is refused.

use certshift_core::{Code, Problem};
use certshift_kube::Kind;

use crate::rotation::policy::member::Member;

pub(super) const CLUSTER: &str = "the cluster";
pub(super) const SKIP_OR_DELETE: &str =
    "repair it, delete its Node if it is gone for good, or name it in --skip-node";

pub(super) fn wrong_phase(message: &str, fix: &str) -> Problem {
    Problem::new(Code::WrongPhase, CLUSTER, message, fix)
}

pub(super) fn about(member: &Member, code: Code, message: &str, fix: &str) -> Problem {
    Problem::new(code, Kind::Node.named("", &member.name), message, fix)
}

pub(crate) fn on_node(member: &Member, problem: &Problem) -> Problem {
    Problem { source: format!("{} on {}", problem.source, member.name), ..problem.clone() }
}
