//! Finds the CA files that have changed since a component read them, which it does only at its start.

use certshift_core::{Certificate, Code, Problem};
use jiff::Timestamp;

use super::report::CheckReport;
use super::rotation::{can_await_restart, old_cas_in_memory};
use crate::names::{CertificateName, Component};
use crate::observe::http::RequestError;
use crate::observe::live::LiveState;
use crate::observe::node_lease::NodeLease;
use crate::observe::observation::Observation;
use crate::rotation::signer::Signer;
use crate::rotation::state::Rotation;

/// Each flag whose file is never reloaded, with the port that shows its CAs to a client, if any.
const READ_ONCE: [(Component, &str, Option<CertificateName>); 5] = [
    (Component::Etcd, "trusted-ca-file", Some(CertificateName::EtcdServer)),
    (Component::Etcd, "peer-trusted-ca-file", Some(CertificateName::EtcdPeer)),
    (Component::ApiServer, "etcd-cafile", None),
    (Component::ApiServer, "kubelet-certificate-authority", None),
    (Component::ControllerManager, "root-ca-file", None),
];

/// A file of CAs that a running component read at its start.
struct LoadedCaFile<'a> {
    component: &'a Component,
    source: &'a str,
    cas: &'a [Certificate],
    evidence: Evidence,
}

pub(super) fn check(observation: &Observation, live: &LiveState, report: &mut CheckReport) {
    let excuses_kubelet = observation
        .rotation
        .as_ref()
        .is_some_and(|it| restarts_kubelets_in_time(it, observation.now));
    for file in files_of_flags(observation, live).chain(files_of_kubeconfigs(observation, live)) {
        let LoadedCaFile { component, source, cas, evidence } = file;
        let is_kubelet = *component == Component::Kubelet;
        let newest = cas.iter().map(Certificate::validity).max_by_key(|it| it.not_before);
        let verdict = evidence.verdict(newest.map(|it| (it.not_before, it.issued())));
        let fix = match component {
            Component::Kubelet => "systemctl restart kubelet, which leaves Pods running".to_owned(),
            _ => format!(
                "restart {component}, on one node at a time and while the others are healthy; or restore the old CA"
            ),
        };
        let problem = |how: &str| {
            let message =
                format!("started before {source} changed, and {how} the old CA in memory");
            Problem::new(Code::Stale, component, message, &fix)
        };
        let found = match verdict {
            Verdict::Current => continue,
            Verdict::Old => problem("still holds"),
            Verdict::LeaseLapsed => problem("no longer renews its Lease, so it probably holds"),
            Verdict::ProbablyOld => problem("probably holds").warning(),
            Verdict::Unknown => {
                note_unknown(component, source, report);
                continue;
            }
        };
        let reported = match verdict {
            Verdict::LeaseLapsed => Some(found),
            _ if is_kubelet && excuses_kubelet => {
                // Only its Lease shows that it still works meanwhile.
                if live.node_lease.is_none() {
                    note_unknown(component, source, report);
                }
                None
            }
            _ if is_kubelet => Some(found),
            _ => old_cas_in_memory(observation, cas, found),
        };
        reported.into_iter().for_each(|it| it.add_if_new(&mut report.problems));
    }
}

fn note_unknown(component: &Component, source: &str, report: &mut CheckReport) {
    let phrase = format!(
        "whether {component} holds the CAs in {source}, which was touched after it started"
    );
    if !report.not_checked.contains(&phrase) {
        report.not_checked.push(phrase);
    }
}

/// Only a change of the cluster CA restarts the kubelets for their CAs.
fn restarts_kubelets_in_time(rotation: &Rotation, now: Timestamp) -> bool {
    let change = rotation.cas.get(&Signer::Cluster);
    rotation.is_active() && change.is_some_and(|it| can_await_restart(rotation.purpose, it, now))
}

fn files_of_flags<'a>(
    observation: &'a Observation,
    live: &'a LiveState,
) -> impl Iterator<Item = LoadedCaFile<'a>> {
    READ_ONCE.into_iter().filter_map(|(component, flag, port)| {
        let file = observation.inventory.pem_file(&component, flag)?;
        let cas = file.certificates();
        let evidence = Evidence {
            started: live.started(&component)?,
            file_changed: file.changed,
            is_missing_on_wire: port.is_some_and(|port| is_missing_on_wire(live, port, cas)),
            has_lapsed_lease: false,
            writes_the_file: false,
        };
        Some(LoadedCaFile { component: &file.component, source: &file.source, cas, evidence })
    })
}

/// A process with an outdated client certificate is left out, since its restart is owed already.
fn files_of_kubeconfigs<'a>(
    observation: &'a Observation,
    live: &'a LiveState,
) -> impl Iterator<Item = LoadedCaFile<'a>> {
    let running = live.users.iter().filter_map(|(user, running)| {
        Some((user, running.as_ref().filter(|it| it.outdated.is_none())?.process.started))
    });
    running.flat_map(move |(user, started)| {
        let lease = live.node_lease.as_ref().filter(|_| user.container.is_none());
        let has_lapsed_lease = lease.is_some_and(NodeLease::has_lapsed);
        let servers = user.kubeconfigs.iter().filter_map(|it| observation.inventory.server_of(*it));
        servers.filter(|server| !server.trusted_cas().is_empty()).map(move |server| LoadedCaFile {
            component: user.component(),
            source: if server.embeds_cas { &server.source } else { &server.ca_source },
            cas: server.trusted_cas(),
            evidence: Evidence {
                started,
                file_changed: server.cas_changed,
                is_missing_on_wire: false,
                has_lapsed_lease,
                writes_the_file: user.container.is_none(),
            },
        })
    })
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
    /// The process does not reach the API, although its files do.
    has_lapsed_lease: bool,
    /// A kubelet writes its kubeconfig when it joins.
    writes_the_file: bool,
}

#[derive(Debug, PartialEq, Eq)]
enum Verdict {
    Current,
    Old,
    LeaseLapsed,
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
            // This comes before `Old`, because a rotation excuses an old CA but no lapsed Lease.
            _ if self.has_lapsed_lease => Verdict::LeaseLapsed,
            Some((not_before, _)) if not_before > self.started => Verdict::Old,
            // A CA that seems younger than its file was not back-dated, so `issued` is too late.
            Some((_, issued)) if self.writes_the_file && Some(issued) > self.file_changed => {
                Verdict::Unknown
            }
            Some((_, issued)) if issued > self.started => Verdict::ProbablyOld,
            _ => Verdict::Unknown,
        }
    }
}

#[cfg(test)]
mod tests {
    use certshift_core::{duration, issue};

    use super::*;
    use crate::rotation::state::{Change, Purpose};
    use crate::rotation::step::Step;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    #[test]
    fn a_ca_is_called_old_only_with_evidence() {
        for (changed, is_missing_on_wire, has_lapsed_lease, not_before, expected) in [
            (900, false, false, 0, Verdict::Current),
            (900, true, false, 0, Verdict::Current),
            (900, false, true, 0, Verdict::Current),
            (2000, true, false, 0, Verdict::Old),
            (2000, false, false, 1500, Verdict::Old),
            (2000, false, true, 0, Verdict::LeaseLapsed),
            (2000, false, true, 900, Verdict::LeaseLapsed),
            (2000, false, true, 1500, Verdict::LeaseLapsed),
            (2000, false, false, 900, Verdict::ProbablyOld),
            (2000, false, false, 0, Verdict::Unknown),
        ] {
            let file_changed = Some(at(changed));
            let evidence = Evidence {
                started: at(1000),
                file_changed,
                is_missing_on_wire,
                has_lapsed_lease,
                writes_the_file: false,
            };
            let verdict = evidence.verdict(Some((at(not_before), at(not_before + 300))));
            assert_eq!(
                verdict, expected,
                "{changed} {is_missing_on_wire} {has_lapsed_lease} {not_before}"
            );
        }
    }

    #[test]
    fn only_an_active_change_of_a_cluster_ca_with_time_left_excuses_a_kubelet() {
        let ca = |days| issue::authority(duration::days(days), at(1000)).unwrap().certificate;
        let (old, new) = (ca(30), ca(3650));
        for (purpose, signer, step, new, days_left, expected) in [
            (Purpose::Rotate, Signer::Cluster, Step::Trust, &new, 1, true),
            (Purpose::Rotate, Signer::Cluster, Step::Trust, &new, 0, false),
            (Purpose::Extend, Signer::Cluster, Step::Trust, &new, 8, true),
            (Purpose::Extend, Signer::Cluster, Step::Trust, &new, 7, false),
            (Purpose::Extend, Signer::Cluster, Step::Trust, &old, 8, false),
            (Purpose::Rotate, Signer::Cluster, Step::Done, &new, 8, false),
            (Purpose::Rotate, Signer::Etcd, Step::Wait, &new, 8, false),
        ] {
            let mut rotation = Rotation::new("id".to_owned(), purpose, [signer].into(), at(0));
            rotation.step = step;
            rotation.cas.insert(signer, Change { old: old.clone(), new: new.clone() });
            let now = old.validity().not_after - duration::days(days_left);
            assert_eq!(
                restarts_kubelets_in_time(&rotation, now),
                expected,
                "{purpose:?} {signer:?} {step:?} {days_left}"
            );
        }
    }

    #[test]
    fn a_kubelet_that_joins_soon_after_its_ca_was_made_is_not_suspected() {
        for (changed, writes_the_file, expected) in [
            (1001, true, Verdict::Unknown),
            (1001, false, Verdict::ProbablyOld),
            (1200, true, Verdict::ProbablyOld),
        ] {
            let evidence = Evidence {
                started: at(1000),
                file_changed: Some(at(changed)),
                is_missing_on_wire: false,
                has_lapsed_lease: false,
                writes_the_file,
            };
            assert_eq!(evidence.verdict(Some((at(900), at(1200)))), expected, "{changed}");
        }
    }
}
