//! Finds the CA files that have changed since a component read them, which it does only at its start.

use certshift_core::{Certificate, Code, Problem};
use jiff::Timestamp;

use super::report::CheckReport;
use super::rotation::old_cas_in_memory;
use crate::names::{CertificateName, Component};
use crate::observe::http::RequestError;
use crate::observe::live::LiveState;
use crate::observe::observation::Observation;

/// Each flag whose file is never reloaded, with the port that shows its CAs to a client, if any.
const READ_ONCE: [(Component, &str, Option<CertificateName>); 5] = [
    (Component::Etcd, "trusted-ca-file", Some(CertificateName::EtcdServer)),
    (Component::Etcd, "peer-trusted-ca-file", Some(CertificateName::EtcdPeer)),
    (Component::ApiServer, "etcd-cafile", None),
    (Component::ApiServer, "kubelet-certificate-authority", None),
    (Component::ControllerManager, "root-ca-file", None),
];

pub(super) fn check(observation: &Observation, live: &LiveState, report: &mut CheckReport) {
    let inventory = &observation.inventory;
    for (component, flag, port) in READ_ONCE {
        let (Some(file), Some(started)) =
            (inventory.pem_file(&component, flag), live.started(&component))
        else {
            continue;
        };
        let evidence = Evidence {
            started,
            file_changed: file.changed,
            is_missing_on_wire: port
                .is_some_and(|port| is_missing_on_wire(live, port, file.certificates())),
        };
        let issue_times = file.certificates().iter().map(Certificate::validity);
        let newest = issue_times.max_by_key(|validity| validity.not_before);
        let fix = format!(
            "restart {component}, on one node at a time and while the others are healthy; or restore the old CA"
        );
        let problem = |how: &str| {
            let message =
                format!("started before {} changed, and {how} the old CA in memory", file.source);
            Problem::new(Code::Stale, &component, message, &fix)
        };
        let mut add = |problem| {
            let adjusted = old_cas_in_memory(observation, file.certificates(), problem);
            adjusted.into_iter().for_each(|it| it.add_if_new(&mut report.problems));
        };
        match evidence.verdict(newest.map(|it| (it.not_before, it.issued()))) {
            Verdict::Current => {}
            Verdict::Old => add(problem("still holds")),
            Verdict::ProbablyOld => add(problem("probably holds").warning()),
            Verdict::Unknown => {
                let phrase = format!(
                    "whether {component} holds the CAs in {}, which was touched after it started",
                    file.source
                );
                if !report.not_checked.contains(&phrase) {
                    report.not_checked.push(phrase);
                }
            }
        }
    }
}

/// etcd names its CAs when it asks for a client certificate. A CA with the same name and a new key
/// shows only when etcd refuses a certificate.
fn is_missing_on_wire(live: &LiveState, port: CertificateName, on_disk: &[Certificate]) -> bool {
    let named = live.handshake(port).and_then(|it| Some(&it.served.as_ref()?.accepted_cas));
    let lacks_name = named.is_some_and(|named| {
        !named.is_empty() && on_disk.iter().any(|ca| !named.contains(&ca.subject().id()))
    });
    lacks_name || matches!(live.etcd_health, Some(Err(RequestError::Refused(_))))
}

struct Evidence {
    started: Timestamp,
    file_changed: Option<Timestamp>,
    is_missing_on_wire: bool,
}

#[derive(Debug, PartialEq, Eq)]
enum Verdict {
    Current,
    Old,
    ProbablyOld,
    /// The file was touched, but perhaps only its mode or its owner.
    Unknown,
}

impl Evidence {
    /// `newest` is the start of the file's newest CA, and the time of its issue if it was back-dated.
    fn verdict(&self, newest: Option<(Timestamp, Timestamp)>) -> Verdict {
        match newest {
            _ if self.file_changed.is_none_or(|changed| changed <= self.started) => {
                Verdict::Current
            }
            _ if self.is_missing_on_wire => Verdict::Old,
            Some((not_before, _)) if not_before > self.started => Verdict::Old,
            Some((_, issued)) if issued > self.started => Verdict::ProbablyOld,
            _ => Verdict::Unknown,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ca_is_called_old_only_with_evidence() {
        let at = |second| Timestamp::from_second(second).unwrap();
        for (changed, is_missing_on_wire, not_before, expected) in [
            (900, false, 0, Verdict::Current),
            (900, true, 0, Verdict::Current),
            (2000, true, 0, Verdict::Old),
            (2000, false, 1500, Verdict::Old),
            (2000, false, 900, Verdict::ProbablyOld),
            (2000, false, 0, Verdict::Unknown),
        ] {
            let evidence =
                Evidence { started: at(1000), file_changed: Some(at(changed)), is_missing_on_wire };
            let verdict = evidence.verdict(Some((at(not_before), at(not_before + 300))));
            assert_eq!(verdict, expected, "{changed} {is_missing_on_wire} {not_before}");
        }
    }
}
