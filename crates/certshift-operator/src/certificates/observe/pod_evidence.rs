//! Finds out what each Pod serves and trusts: by a TLS handshake where that can show it, and
//! otherwise from the Pod's start time and its on-change policy.

use std::collections::BTreeMap;
use std::time::Duration;

use certshift_core::gate::{Phase, Seen};
use certshift_core::rotation::Consumer;
use certshift_core::{Certificate, Fingerprint, Problem};
use certshift_kube::ApiError;
use certshift_kube::objects::{InjectionTarget, ObjectMetaExt, PodSummary, ServiceExt};
use certshift_runtime::Endpoint;
use certshift_runtime::probe::{Difference, ExpectedChain, Probe, ProbeTarget, Starttls};
use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ServicePort;

use super::Observation;
use crate::certificates::refresh_annotation::RefreshAnnotation;
use crate::certificates::spec::ResolvedSpec;
use crate::certificates::write_record::SecretWriteRecord;
use crate::certificates::x509::server_path;
use crate::context::Context;
use crate::delivery::{PodPolicyLookup, RequiredAction};

const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_CONCURRENT_PROBES: usize = 32;

/// The CA of the leaf that a Pod serves. `Unused` means that the Pod has no known port.
type ServedIssuer = Seen<Option<Fingerprint>>;

/// How a Pod's port is called.
struct PortUse {
    server_name: String,
    starttls: Option<Starttls>,
}

pub(crate) struct PodProber<'a> {
    pub(crate) context: &'a Context,
    pub(crate) spec: &'a ResolvedSpec,
    pub(crate) observation: &'a Observation,
    pub(crate) write_record: &'a SecretWriteRecord,
    /// The CAs that a served leaf may be from.
    pub(crate) authorities: &'a [Certificate],
    /// In `Steady`, any chain but the Secret's is stale. In a rotation, only its CA counts.
    pub(crate) phase: Phase,
}

impl PodProber<'_> {
    /// Probes every running Pod, and returns those that are consumers of the certificate.
    pub(crate) async fn consumers(&self) -> Result<Vec<Consumer>, ApiError> {
        let pods: Vec<&PodSummary> =
            self.observation.pods.iter().map(AsRef::as_ref).filter(|pod| pod.is_running).collect();
        let probes: Vec<_> = pods.iter().map(|pod| self.probe(pod)).collect();
        let served: Vec<_> = stream::iter(probes).buffered(MAX_CONCURRENT_PROBES).collect().await;
        let mut policies = PodPolicyLookup::new(self.context);
        let mut consumers = Vec::new();
        for (pod, served) in pods.into_iter().zip(served) {
            consumers.extend(self.consumer(&mut policies, pod, served).await?);
        }
        Ok(consumers)
    }

    async fn consumer(
        &self,
        policies: &mut PodPolicyLookup<'_>,
        pod: &PodSummary,
        served: ServedIssuer,
    ) -> Result<Option<Consumer>, ApiError> {
        let uses_secret = pod.references_to(&self.spec.secret).next().is_some();
        let (has_no_port, did_not_answer) =
            (matches!(served, Seen::Unused), matches!(served, Seen::Unknown(_)));
        if (pod.is_terminating && did_not_answer) || (!uses_secret && has_no_port) {
            return Ok(None);
        }
        // A handshake shows neither what a Pod trusts nor what it presents as a client.
        let must_infer = uses_secret && (self.spec.is_for_clients() || has_no_port);
        let SecretWriteRecord { at, issuer, issuer_since, authorities, authorities_since, .. } =
            self.write_record;
        let leaf_since = if self.phase == Phase::Steady { *at } else { *issuer_since };
        let is_still_starting = uses_secret && !pod.is_ready && pod.created_after(leaf_since);
        let issuer = match served {
            Seen::Unknown(_) if is_still_starting => Seen::Is(*issuer),
            Seen::Is(served) if must_infer && served == *issuer => {
                self.infer(policies, pod, leaf_since, served).await?
            }
            Seen::Unused => self.infer(policies, pod, leaf_since, *issuer).await?,
            served => served,
        };
        let trust = if must_infer {
            self.infer(policies, pod, *authorities_since, authorities.clone()).await?
        } else {
            Seen::Unused
        };
        Ok(Some(Consumer { name: pod.object.to_string(), issuer, trust }))
    }

    /// Infers whether `pod` has loaded `content`, which the Secret has held since `since`.
    async fn infer<T>(
        &self,
        policies: &mut PodPolicyLookup<'_>,
        pod: &PodSummary,
        since: Timestamp,
        content: T,
    ) -> Result<Seen<T>, ApiError> {
        if pod.created_after(since) {
            return Ok(Seen::Is(content));
        }
        let unknown =
            |why: &str| Seen::Unknown(format!("started before the Secret was written, and {why}"));
        let secret = self.observation.secret.as_ref().map(|secret| &secret.metadata);
        Ok(match policies.required_action(pod, &self.spec.secret, secret).await? {
            Some(RequiredAction::Refresh)
                if RefreshAnnotation::new(&self.spec.secret, self.write_record)
                    .is_needed_on(pod) =>
            {
                Seen::Failed("has not been given the new files yet".into())
            }
            Some(RequiredAction::Refresh) => Seen::Is(content),
            Some(RequiredAction::Restart) => Seen::Failed("has not been restarted yet".into()),
            Some(RequiredAction::CannotUpdate) => unknown("its env or subPath cannot update"),
            Some(RequiredAction::Nudge) | None => unknown("nothing says that it reloads"),
        })
    }

    /// Returns the worst that any port of `pod` shows.
    async fn probe(&self, pod: &PodSummary) -> ServedIssuer {
        let Some(address) = pod.address else { return Seen::Unused };
        let badness = |seen: &ServedIssuer| match seen {
            Seen::Unused => 0,
            Seen::Is(issuer) if *issuer == self.write_record.issuer => 1,
            Seen::Unknown(_) => 2,
            Seen::Is(_) => 3,
            Seen::Failed(_) => 4,
        };
        let mut worst = Seen::Unused;
        for (port, PortUse { server_name, starttls }) in self.ports_to_probe(pod) {
            let endpoint = Endpoint { host: address.to_string(), port };
            let mut seen = self.probe_port(&endpoint, starttls, &server_name).await;
            // A port's name and number only suggest its protocol.
            if seen.is_err() && starttls.is_some() {
                seen = self.probe_port(&endpoint, None, &server_name).await.or(seen);
            }
            let seen = seen.unwrap_or_else(|problem| {
                Seen::Unknown(format!("at port {port} {}", problem.message))
            });
            worst = std::cmp::max_by_key(worst, seen, badness);
        }
        worst
    }

    async fn probe_port(
        &self,
        endpoint: &Endpoint,
        starttls: Option<Starttls>,
        server_name: &str,
    ) -> Result<ServedIssuer, Problem> {
        let target = &ProbeTarget { endpoint: endpoint.clone(), starttls };
        let probe = Probe { target, server_name: Some(server_name), timeout: PROBE_TIMEOUT };
        let stored = &self.observation.chain;
        let served = match stored.first() {
            None => probe.first().await?,
            Some(leaf) => match probe.compare(&ExpectedChain::new(leaf, stored)).await? {
                None => return Ok(self.issuer_of(stored)),
                Some(mismatch)
                    if self.phase == Phase::Steady
                        && !matches!(mismatch.difference, Difference::Leaf { .. }) =>
                {
                    return Ok(Seen::Failed(mismatch.difference.describe("the Secret")));
                }
                Some(mismatch) => mismatch.chain,
            },
        };
        Ok(self.issuer_of(&[vec![served.leaf], served.others].concat()))
    }

    fn issuer_of(&self, chain: &[Certificate]) -> ServedIssuer {
        let is_outdated = |leaf: &&Certificate| {
            self.phase == Phase::Steady && Some(leaf.fingerprint()) != self.write_record.leaf
        };
        if let Some(leaf) = chain.first().filter(is_outdated) {
            let end = leaf.validity().not_after;
            return Seen::Failed(format!(
                "serves another leaf than the Secret's, which ends at {end:.0}"
            ));
        }
        // The expected CA is tried first, since a CA that was renewed with the same key verifies the
        // same leaves as its predecessor.
        let expected =
            self.authorities.iter().filter(|ca| Some(ca.fingerprint()) == self.write_record.issuer);
        let path = server_path(chain, expected.chain(self.authorities));
        match path.as_ref().and_then(|path| path.fault.as_ref()) {
            // A rotation may be what replaces a faulty chain, so that must not hold its first phase.
            Some(fault) if !fault.is_ignored_by_go() && self.phase != Phase::Trusting => {
                Seen::Failed(format!("serves a chain that clients refuse: {fault}"))
            }
            _ => Seen::Is(path.map(|path| path.top().fingerprint())),
        }
    }

    /// Each port of `pod` that a Service leads to.
    fn ports_to_probe(&self, pod: &PodSummary) -> BTreeMap<u16, PortUse> {
        let mut ports = BTreeMap::new();
        for service in self.observation.services.iter().filter(|service| service.selects(pod)) {
            let name = service.metadata.name();
            let listed = self
                .spec
                .services
                .iter()
                .filter(|each| each.name == name)
                .flat_map(|each| each.ports.clone());
            let called = self.observation.targets.iter().filter_map(InjectionTarget::service);
            let called = called.filter(|(service, _)| service.name == name).map(|(_, port)| port);
            for number in listed.chain(called) {
                let Some(port) = service.target_port(number, pod) else { continue };
                let server_name = format!("{name}.{}.svc", pod.object.namespace);
                let starttls = service.port(number).and_then(starttls_of);
                ports.insert(port, PortUse { server_name, starttls });
            }
        }
        ports
    }
}

/// The protocol that a Service's port suggests: by its `appProtocol`, by a word of its name, as in
/// `tcp-postgresql`, or by its number.
fn starttls_of(port: &ServicePort) -> Option<Starttls> {
    let words = port.name.iter().flat_map(|name| name.split('-'));
    let named = port.app_protocol.as_deref().into_iter().chain(words).find_map(Starttls::named);
    named.or_else(|| Starttls::usual_on(u16::try_from(port.port).ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_suggests_starttls_by_its_protocol_name_or_number() {
        for (app_protocol, name, port, expected) in [
            (Some("mysql"), "db", 5432, Some(Starttls::Mysql)),
            (None, "tcp-postgresql", 6432, Some(Starttls::Postgres)),
            (None, "db", 5432, Some(Starttls::Postgres)),
            (None, "ldaps", 636, None),
            (Some("https"), "webhook", 443, None),
        ] {
            let (app_protocol, name) = (app_protocol.map(str::to_owned), Some(name.to_owned()));
            let port = ServicePort { app_protocol, name, port, ..ServicePort::default() };
            assert_eq!(starttls_of(&port), expected, "{port:?}");
        }
    }
}
