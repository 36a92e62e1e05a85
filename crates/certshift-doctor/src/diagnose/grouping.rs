//! Makes one problem of the findings that share a cause, across backends and webhooks.

use certshift_core::{Code, Problem, Severity};
use certshift_kube::objects::CallTarget;

use super::finding::Finding;
use super::fix;
use crate::report::{DoctorProblem, HopName};
use crate::webhook::Webhook;

/// Findings with equal keys have one cause.
#[derive(PartialEq)]
struct CauseKey<'a> {
    code: Code,
    severity: Severity,
    /// The object at fault, or else the Service or URL that is called.
    place: String,
    /// The message, unless it varies with the webhook's own settings, sample or counts.
    message: Option<&'a str>,
}

struct Cause<'a> {
    key: CauseKey<'a>,
    /// The finding whose words the problem uses.
    first: &'a Finding,
    /// Each affected webhook's name, with its first finding.
    webhooks: Vec<(String, &'a Finding)>,
    backends: Vec<String>,
}

/// Returns the problems with errors before warnings, and otherwise in the order of `findings`.
pub(crate) fn group_by_cause(findings: &[(&Webhook, Finding)]) -> Vec<DoctorProblem> {
    let mut causes: Vec<Cause<'_>> = Vec::new();
    for (webhook, finding) in findings {
        let key = CauseKey::of(webhook, finding);
        if let Some(known) = causes.iter_mut().find(|known| known.key == key) {
            known.add(webhook, finding);
        } else {
            let mut cause = Cause { key, first: finding, webhooks: vec![], backends: vec![] };
            cause.add(webhook, finding);
            causes.push(cause);
        }
    }
    causes.sort_by_key(|cause| cause.key.severity);
    causes.into_iter().map(Cause::into_problem).collect()
}

impl<'a> CauseKey<'a> {
    fn of(webhook: &Webhook, finding: &'a Finding) -> Self {
        let failure = &finding.failure;
        let place = match (&failure.object_at_fault, &webhook.target.calls) {
            (Some(object), _) | (None, CallTarget::Service { service: object, .. }) => {
                object.to_string()
            }
            (None, CallTarget::Url(_)) => webhook.target.server_name(),
        };
        let message = match finding.hop {
            HopName::LiveCall | HopName::Counters => failure.likely_cause,
            _ if failure.code == Code::Timeout || failure.object_at_fault.is_some() => None,
            _ => Some(failure.message.as_str()),
        };
        Self { code: failure.code, severity: failure.severity, place, message }
    }
}

impl<'a> Cause<'a> {
    fn add(&mut self, webhook: &Webhook, finding: &'a Finding) {
        let name = webhook.target.to_string();
        if self.webhooks.iter().all(|(known, _)| *known != name) {
            self.webhooks.push((name, finding));
        }
        let new_backend = finding.backend.clone().filter(|it| !self.backends.contains(it));
        self.backends.extend(new_backend);
    }

    fn into_problem(self) -> DoctorProblem {
        let CauseKey { code, severity, .. } = self.key;
        let fix = fix::combine(self.webhooks.iter().map(|(_, it)| it.failure.fix.as_str()));
        let webhooks: Vec<_> = self.webhooks.into_iter().map(|(name, _)| name).collect();
        let source = webhooks.first().cloned().unwrap_or_default();
        DoctorProblem {
            problem: Problem { severity, ..Problem::new(code, source, self.first.message(), fix) },
            api_server_error: self.first.failure.api_server_error.clone(),
            webhooks,
            backends: self.backends,
        }
    }
}

#[cfg(test)]
mod tests {
    use certshift_kube::Kind;
    use certshift_kube::objects::InjectableObject;
    use serde_json::json;

    use super::*;
    use crate::diagnose::outcome::HopFailure;

    fn webhook(name: &str, service: &str) -> Webhook {
        let client_config = json!({ "service": { "namespace": "apps", "name": service } });
        let configuration =
            json!({ "webhooks": [{ "name": name, "clientConfig": client_config }] });
        let object = InjectableObject::Validating(serde_json::from_value(configuration).unwrap());
        Webhook::all_in(&object).next().unwrap()
    }

    fn finding(hop: HopName, code: Code, message: &str) -> Finding {
        Finding { hop, backend: None, failure: HopFailure::new(code, message, "fix") }
    }

    #[test]
    fn findings_are_one_problem_only_if_they_share_a_cause() {
        let (a, b, other) = (webhook("a", "hook"), webhook("b", "hook"), webhook("c", "other"));
        let down = |message| finding(HopName::Endpoints, Code::NoEndpoints, message);
        let scaled_down = |message| {
            let mut found = down(message);
            found.failure.object_at_fault = Some(Kind::Deployment.named("apps", "hook"));
            found
        };
        let path = |message| finding(HopName::Http, Code::BadPath, message);
        let slow = |message| finding(HopName::Connection, Code::Timeout, message);
        let open = |message| finding(HopName::Counters, Code::FailingOpen, message);
        let cases = [
            ("one Service", down("none"), &b, down("none"), 1),
            ("two Services", down("none"), &other, down("none"), 2),
            ("one Deployment", scaled_down("hook"), &other, scaled_down("other"), 1),
            ("two paths", path("/a"), &b, path("/b"), 2),
            ("two timeouts", slow("3s"), &b, slow("10s"), 1),
            ("two counts", open("1 of 2"), &b, open("3 of 4"), 1),
            ("two codes", slow("same"), &b, open("same"), 2),
        ];
        for (case, first, second_webhook, second, expected) in cases {
            let problems = group_by_cause(&[(&a, first), (second_webhook, second)]);
            let affected = problems.iter().map(|it| it.webhooks.len()).sum::<usize>();
            assert_eq!((problems.len(), affected), (expected, 2), "{case}");
        }
    }

    #[test]
    fn a_problem_names_each_webhook_and_backend_once_and_errors_come_first() {
        let (a, b) = (webhook("a", "hook"), webhook("b", "hook"));
        let at = |backend: &str| Finding {
            backend: Some(backend.to_owned()),
            ..finding(HopName::Tls, Code::CaMismatch, "is not trusted")
        };
        let mut warning = finding(HopName::Configuration, Code::FieldConflict, "is contested");
        warning.failure.severity = Severity::Warning;
        let findings = [(&a, warning), (&a, at("p")), (&a, at("q")), (&b, at("p")), (&b, at("q"))];
        let [error, warning] = &group_by_cause(&findings)[..] else { panic!("not two problems") };
        assert_eq!(error.problem.source, a.target.to_string());
        assert_eq!(error.problem.message, "calls p, which is not trusted");
        assert_eq!(error.webhooks, [a.target.to_string(), b.target.to_string()]);
        assert_eq!(error.backends, ["p", "q"]);
        assert_eq!(warning.problem.code, Code::FieldConflict);
    }
}
