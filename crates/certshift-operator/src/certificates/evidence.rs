//! What each Pod is known to serve and to trust.

use std::collections::BTreeMap;
use std::time::Duration;

use certshift_core::gate::Seen;
use certshift_core::rotation::Consumer;
use certshift_core::{Certificate, Fingerprint, text};
use certshift_runtime::Endpoint;
use certshift_runtime::probe;
use futures_util::{StreamExt, stream};
use jiff::Timestamp;

use super::resource::Wanted;
use super::scene::Scene;
use super::written::{Written, root_of};
use crate::on_change::{Effect, PodPolicies};
use crate::operator::Context;
use crate::refresh;
use certshift_kube::legacy::api::{ApiError, ObjectRef};
use certshift_kube::legacy::objects::{Pod, Via};

const PROBE_TIME: Duration = Duration::from_secs(2);
const AT_ONCE: usize = 32;

type Issuer = Seen<Option<Fingerprint>>;

pub(super) struct Inquiry<'a> {
    pub(super) context: &'a Context,
    pub(super) wanted: &'a Wanted,
    pub(super) scene: &'a Scene,
    pub(super) written: &'a Written,
    pub(super) authorities: &'a [Certificate],
    /// Outside a CA rotation, any leaf but the stored one is stale.
    pub(super) is_steady: bool,
}

impl Inquiry<'_> {
    pub(super) async fn consumers(&self) -> Result<Vec<Consumer>, ApiError> {
        let pods: Vec<&Pod> =
            self.scene.pods.iter().map(AsRef::as_ref).filter(|pod| pod.is_running).collect();
        let probes: Vec<_> = pods.iter().map(|pod| self.on_the_wire(pod)).collect();
        let shown: Vec<_> = stream::iter(probes).buffered(AT_ONCE).collect().await;
        let mut policies = PodPolicies::new(self.context);
        let mut consumers = Vec::new();
        for (pod, shown) in pods.into_iter().zip(shown) {
            let uses_secret = pod.uses_of(&self.wanted.secret).next().is_some();
            let is_silent = matches!(shown, Seen::Unknown(_));
            if (pod.is_terminating && is_silent) || (!uses_secret && matches!(shown, Seen::Unused))
            {
                continue;
            }
            // A handshake shows neither what a Pod trusts nor what it presents as a client.
            let is_opaque =
                uses_secret && (self.wanted.is_client() || matches!(shown, Seen::Unused));
            let Written { issuer, issuer_since, authorities, authorities_since, .. } = self.written;
            // Outside a CA rotation it is the leaf itself that must have been loaded.
            let issuer_since = if self.is_steady { &self.written.at } else { issuer_since };
            let issuer = match shown {
                Seen::Unknown(_)
                    if uses_secret && !pod.is_ready && pod.started_after(*issuer_since) =>
                {
                    Seen::Is(*issuer)
                }
                Seen::Is(served) if is_opaque && served == *issuer => {
                    self.loaded(&mut policies, pod, *issuer_since, served).await?
                }
                Seen::Unused => self.loaded(&mut policies, pod, *issuer_since, *issuer).await?,
                shown => shown,
            };
            let trust = if is_opaque {
                self.loaded(&mut policies, pod, *authorities_since, authorities.clone()).await?
            } else {
                Seen::Unused
            };
            consumers.push(Consumer { name: pod.object.to_string(), issuer, trust });
        }
        Ok(consumers)
    }

    /// Has the kubelet update every Pod that may still have an older content of the Secret.
    pub(super) async fn refresh_pods(&self) -> Result<(), ApiError> {
        let pods = self.scene.pods.iter().filter(|pod| self.needs_refresh(pod));
        let pods: Vec<_> = pods.map(|pod| pod.object.clone()).collect();
        let Some(cluster) = self.context.writer() else { return Ok(()) };
        refresh::ask(cluster, &pods, &annotation(&self.wanted.secret), &self.written.stamp()).await
    }

    fn needs_refresh(&self, pod: &Pod) -> bool {
        pod.uses_of(&self.wanted.secret).any(|each| each.via == Via::Volume)
            && pod.created.as_second() <= self.written.at.as_second() + 1
            && pod.annotations.get(&annotation(&self.wanted.secret)) != Some(&self.written.stamp())
    }

    /// Whether `pod` has loaded `content`, which the Secret has held `since`.
    async fn loaded<T>(
        &self,
        policies: &mut PodPolicies<'_>,
        pod: &Pod,
        since: Timestamp,
        content: T,
    ) -> Result<Seen<T>, ApiError> {
        if pod.started_after(since) {
            return Ok(Seen::Is(content));
        }
        let unknown =
            |why: &str| Seen::Unknown(format!("started before the Secret was written, and {why}"));
        let secret = self.scene.secret.as_ref().map(|secret| &secret.metadata);
        Ok(match policies.effect(pod, &self.wanted.secret, secret).await? {
            Some(Effect::Refresh) if self.needs_refresh(pod) => {
                Seen::Failed("has not been given the new files yet".into())
            }
            Some(Effect::Refresh) => Seen::Is(content),
            Some(Effect::Restart) => Seen::Failed("has not been restarted yet".into()),
            Some(Effect::CannotUpdate) => unknown("its env or subPath cannot update"),
            _ => unknown("nothing says that it reloads"),
        })
    }

    /// The worst that any of its ports shows; `Unused` if it has none that is known.
    async fn on_the_wire(&self, pod: &Pod) -> Issuer {
        let Some(address) = pod.address else { return Seen::Unused };
        let mut worst = Seen::Unused;
        for (port, name) in self.ports(pod) {
            let endpoint = Endpoint { host: address.to_string(), port };
            let seen = match probe::probe(&endpoint, Some(&name), PROBE_TIME).await {
                Ok(served) => self.judge([vec![served.leaf], served.others].concat()),
                Err(problem) => Seen::Unknown(format!("at port {port} {}", problem.message)),
            };
            worst = std::cmp::max_by_key(worst, seen, |seen| match seen {
                Seen::Unused => 0,
                Seen::Is(issuer) if *issuer == self.written.issuer => 1,
                Seen::Unknown(_) => 2,
                Seen::Is(_) => 3,
                Seen::Failed(_) => 4,
            });
        }
        worst
    }

    fn judge(&self, chain: Vec<Certificate>) -> Issuer {
        // A CA that was renewed with the same key verifies the same leaves as its forerunner.
        let expected =
            self.authorities.iter().filter(|ca| Some(ca.fingerprint()) == self.written.issuer);
        let issuer = root_of(&chain, expected.chain(self.authorities));
        match chain.first() {
            Some(leaf) if self.is_steady && Some(leaf.fingerprint()) != self.written.leaf => {
                let end = leaf.validity().not_after;
                Seen::Failed(format!(
                    "serves another leaf than the Secret's, which ends at {end:.0}"
                ))
            }
            _ => Seen::Is(issuer),
        }
    }

    /// Each port of `pod` that a Service leads to, with the name that it is called by.
    fn ports(&self, pod: &Pod) -> BTreeMap<u16, String> {
        let mut ports = BTreeMap::new();
        for service in self.scene.services.iter().filter(|service| service.selects(pod)) {
            let name = &service.metadata.name;
            let listed = self.wanted.services.iter().filter(|each| each.name == *name);
            let called = self.scene.sites.iter().filter_map(|site| site.service());
            let called = called.filter(|(service, _)| service.name == *name).map(|(_, port)| port);
            let numbers = listed.flat_map(|each| each.ports.clone()).chain(called);
            for port in numbers.filter_map(|number| service.target_port(number, pod)) {
                ports.insert(port, format!("{name}.{}.svc", pod.object.namespace));
            }
        }
        ports
    }
}

/// One for each Secret, since a Pod may mount several. The part after the slash has 63 bytes at most.
fn annotation(secret: &ObjectRef) -> String {
    let name = match secret.name.get(..46) {
        Some(start) if secret.name.len() > 63 => {
            let digest =
                aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, secret.name.as_bytes());
            format!("{start}-{}", text::hex(digest.as_ref().get(..8).unwrap_or_default()))
        }
        _ => secret.name.clone(),
    };
    format!("refresh.certshift.dev/{name}")
}
