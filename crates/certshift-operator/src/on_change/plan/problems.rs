//! The problems that a plan reports.

use certshift_core::{Code, Problem};
use certshift_kube::ObjectRef;
use certshift_kube::objects::{ObjectMetaExt, Workload};

use crate::delivery::OnChangePolicy;
use crate::on_change::observe::Input;

pub(super) fn missed(consumer: &ObjectRef, input: &Input, policy: &OnChangePolicy) -> Problem {
    let message = format!(
        "still has the old {}, since env, subPath and init containers cannot update",
        input.name
    );
    let fix = match input.source.as_ref().map(|source| &source.object) {
        Some(source) if policy.has_mode_for(source) => format!(
            "restart it, or set {}/{}=auto in certshift.dev/on-change-for",
            source.kind.name().to_lowercase(),
            source.name
        ),
        _ => "restart it, or set certshift.dev/on-change: auto".to_owned(),
    };
    Problem::new(Code::NeverUpdates, consumer, message, fix).warning()
}

pub(super) fn replaced(consumer: &ObjectRef, input: &Input) -> Problem {
    let message = format!(
        "may still have the old {}, which was immutable: a kubelet keeps its copy, for new Pods too, while any Pod on its node uses it",
        input.name
    );
    let fix = "put the new content under a new name, and refer to that";
    Problem::new(Code::NeverUpdates, consumer, message, fix).warning()
}

pub(super) fn flapping(consumer: &ObjectRef, names: &str) -> Problem {
    let message = format!("is acted on ever more slowly, because {names} keeps changing");
    Problem::new(Code::Stale, consumer, message, "find what keeps writing it").warning()
}

pub(super) fn stuck(workload: &ObjectRef, message: &str) -> Problem {
    let ObjectRef { kind, namespace, name } = workload;
    let fix = format!("see kubectl -n {namespace} describe {} {name}", kind.resource());
    Problem::new(Code::RolloutStuck, workload, message, fix)
}

pub(super) fn undone(object: &ObjectRef, workload: &Workload) -> Problem {
    let manager = workload.metadata.other_manager("template").unwrap_or("another manager");
    let message = format!("had its restart undone by {manager}, which rewrites its Pod template");
    Problem::new(Code::FieldConflict, object, message, format!("restart it through {manager}"))
}

pub(super) fn no_surge(rollout: &ObjectRef, owner: &ObjectRef) -> Problem {
    let message =
        "has one replica and a workloadRef, so a restart evicts its Pod before a new one is ready";
    let fix =
        format!("have certshift restart {owner}, which rolls its template out, or add a replica");
    Problem::new(Code::InvalidConfig, rollout, message, fix).warning()
}

pub(super) fn nudge_dropped(consumer: &ObjectRef) -> Problem {
    let message = "keeps its old credentials, because KEDA's CRD lacks the field that a nudge sets";
    let fix = "make --keda-version and the CRDs match the installed KEDA, and restart certshift";
    Problem::new(Code::CannotNudge, consumer, message, fix)
}
