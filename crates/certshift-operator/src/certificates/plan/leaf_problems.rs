//! What is wrong with the stored leaf itself. Messages give dates and no relative time, so that the
//! status does not change at each reconcile.

use certshift_core::{Certificate, Code, Problem, Severity};

use super::bundles::Bundles;
use super::inputs::Inputs;
use crate::certificate_secret::KeyState;
use crate::certificates::observation::Target;
use crate::pod_evidence::TrustState;
use crate::x509::server_path;

/// An error among them means that the leaf is unusable.
pub(super) fn of(inputs: Inputs<'_>, trust: &TrustState, bundles: &Bundles<'_>) -> Vec<Problem> {
    let Inputs { observation, spec, .. } = inputs;
    let Some((secret, leaf)) = observation.secret.as_ref().zip(observation.leaf()) else {
        return Vec::new();
    };
    let problem = |code, message: String, own_fix: &str| {
        let fix = if spec.is_external { "have its issuer write a new one" } else { own_fix };
        Problem::new(code, &spec.secret, message, fix)
    };
    let replaced =
        "see what keeps certshift from replacing it, in the other problems and the reason";
    let mut problems = Vec::from_iter(dates(inputs, leaf));
    let key_fault = match secret.key {
        KeyState::Differs => Some((Code::KeyMismatch, "has a tls.key that is not its leaf's")),
        KeyState::Missing => Some((Code::Unreadable, "has no readable key in tls.key")),
        KeyState::Matches | KeyState::Unusable => None,
    };
    problems.extend(key_fault.map(|(code, message)| problem(code, message.into(), replaced)));
    if let Some(path) = server_path(&secret.chain, &trust.authorities) {
        let mut issuers = path.links().map(|(_, issuer)| issuer);
        if let Some(ca) = issuers.find(|ca| !ca.validity().contains(inputs.wall())) {
            let (name, end) = (ca.subject().short(), ca.validity().not_after);
            let message = format!(
                "has a leaf whose CA {name} is valid only from {:.0} to {end:.0}",
                ca.validity().not_before
            );
            let code = if ca.validity().is_expired(inputs.wall()) {
                Code::Expired
            } else {
                Code::NotYetValid
            };
            problem(code, message, replaced).add_if_new(&mut problems);
        }
        let fault =
            path.fault.as_ref().filter(|it| !it.is_ignored_by_go() && !bundles.managed.is_empty());
        let refused = |fault| format!("has a chain that the API server refuses: {fault}");
        let fix = "list server in spec.usages, or wait for the next leaf";
        problems.extend(fault.map(|fault| problem(Code::ChainInvalid, refused(fault), fix)));
    }
    let lacks_name = |target: &&&Target| !leaf.is_for_host(&target.field.server_name());
    problems.extend(bundles.managed.iter().find(lacks_name).map(|Target { field, .. }| {
        let message =
            format!("has a leaf without the name {}, which {field} calls", field.server_name());
        problem(Code::NameMismatch, message, "wait for Switching, when certshift can issue a leaf")
    }));
    problems
}

/// certshift renews its own leaf in time, so only an external one is reported before it expires.
fn dates(inputs: Inputs<'_>, leaf: &Certificate) -> Option<Problem> {
    let (spec, validity) = (inputs.spec, leaf.validity());
    let problem =
        leaf.expiry_problem(&spec.secret.to_string(), validity.overdue_window(), inputs.wall())?;
    let message = format!(
        "has a leaf that is valid only from {:.0} to {:.0}",
        validity.not_before, validity.not_after
    );
    let fix = match problem.code {
        Code::NotYetValid => "check the clocks of the API server, the operator and the issuer",
        _ if spec.is_external => "see why its issuer has not renewed it",
        _ => "see what keeps certshift from replacing it, in the other problems and the reason",
    };
    let is_reported = spec.is_external || problem.severity == Severity::Error;
    is_reported.then(|| Problem { message, ..problem }.with_fix(fix))
}
