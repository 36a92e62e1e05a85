//! Observing the consumers: what the `verify` endpoints serve, and what `run`'s own proxies have loaded.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;
use std::time::{Duration, Instant};

use certshift::{Kind, Status};
use certshift_core::gate::{Basis, Inferred, Seen, Verdict};
use certshift_core::rotation::{AcceptedCas, Consumer, KnownCas};
use certshift_core::{Certificate, Fingerprint, NameId, Problem, Usage};
use certshift_runtime::Endpoint;
use certshift_runtime::probe::{Difference, ExpectedChain, Probe, ProbeTarget, Server};
use futures_util::{StreamExt, stream};

use super::certificate_folder::CERTIFICATE;
use super::config::Config;
use super::disk_state::DiskState;
use crate::proxy::{Proxy, ProxyTls};

const PROBE_TIMEOUT: Duration = Duration::from_secs(1);
/// More probes at once could use up the usual limit of 1,024 file descriptors.
const MAX_CONCURRENT_PROBES: usize = 128;
/// How long a program has to reload or to start before it is reported.
const RELOAD_GRACE: Duration = Duration::from_secs(3);
const UNOBSERVED: &str = "cannot be seen (set on-change or verify)";
const TRUST_UNKNOWN: &str =
    "may not have loaded the bundle as a client, which a handshake cannot show (set on-change)";

pub(super) struct Consumers {
    endpoints: Vec<VerifyEndpoint>,
    proxies: Vec<OwnProxy>,
    last_probe: Option<Instant>,
}

impl Consumers {
    pub(super) fn new(config: &Config) -> Self {
        let mut endpoints = Vec::new();
        for (certificate_index, certificate) in config.certificates.iter().enumerate() {
            endpoints.extend(certificate.verify.iter().map(|address| VerifyEndpoint {
                certificate_index,
                address: address.clone(),
                served: None,
                ca_lists: Vec::new(),
                behind_since: None,
                trusts_retired_since: None,
            }));
        }
        Self { endpoints, proxies: Vec::new(), last_probe: None }
    }

    pub(super) fn add_proxy(&mut self, proxy: &Proxy) {
        self.proxies
            .push(OwnProxy { listen: proxy.settings.listen.clone(), tls: proxy.tls.clone() });
    }

    pub(super) fn last_probe(&self) -> Option<Instant> {
        self.last_probe
    }

    /// Probes all the `verify` endpoints.
    pub(super) async fn probe(&mut self, disk: &DiskState) {
        let endpoints = stream::iter(&mut self.endpoints);
        endpoints.for_each_concurrent(MAX_CONCURRENT_PROBES, |endpoint| endpoint.probe(disk)).await;
        self.last_probe = Some(Instant::now());
    }

    /// Returns the consumers for the planner, with what was last seen of each.
    pub(super) fn observed(&self, config: &Config, disk: &DiskState) -> Vec<Consumer> {
        let proxies = self.proxy_sides().filter_map(|side| side.observed(config, disk));
        let unknown =
            Inferred { basis: Basis::Declared, state: Seen::Unknown(TRUST_UNKNOWN.into()) };
        let endpoints = self.endpoints.iter().map(|endpoint| Consumer {
            issuer: endpoint.issuer(disk),
            trust: endpoint.accepted_cas(disk).map_or(Seen::Unused, |accepted| accepted.trust),
            inferred_trust: self.has_unknown_trust(config, endpoint).then(|| unknown.clone()),
            // `run` cannot restart a program, so it reports one that keeps the old CA.
            may_keep_old_signers: true,
            ..Consumer::named(endpoint.address.to_string())
        });
        proxies.chain(endpoints).chain(self.unobserved(config)).collect()
    }

    /// Returns the names of the consumers that do not use their stored leaf yet.
    pub(super) fn pending(&self, config: &Config, disk: &DiskState) -> Vec<String> {
        let proxies = self.proxy_sides().filter(|side| side.is_behind(config, disk));
        let endpoints = self.endpoints.iter().filter(|endpoint| endpoint.is_behind(disk));
        let endpoint_names = endpoints.map(|endpoint| endpoint.address.to_string());
        proxies.map(|side| side.name).chain(endpoint_names).collect()
    }

    pub(super) fn problems(&self, config: &Config, disk: &DiskState) -> Vec<Problem> {
        let problems = |it: &VerifyEndpoint| [it.problem(config, disk), it.still_trusts(disk)];
        self.endpoints.iter().flat_map(problems).flatten().collect()
    }

    /// Says in the verdict of each endpoint which retired CAs it still trusts.
    pub(super) fn note_retired_cas(&self, disk: &DiskState, verdicts: &mut [Verdict]) {
        let by_name: HashMap<_, _> =
            self.endpoints.iter().rev().map(|it| (it.address.to_string(), it)).collect();
        for verdict in verdicts {
            let endpoint = by_name.get(&verdict.name);
            endpoint.and_then(|it| it.accepted_cas(disk)).inspect(|it| it.note_in(verdict));
        }
    }

    /// Whether an endpoint that trusts a retired CA may yet drop it before that is reported.
    pub(super) fn awaits_drop_of_retired_ca(&self) -> bool {
        let mut times = self.endpoints.iter().filter_map(|endpoint| endpoint.trusts_retired_since);
        times.any(|since| since.elapsed() <= RELOAD_GRACE)
    }

    /// Whether the program at `endpoint` may verify peers with a bundle that nothing shows it has
    /// loaded. A TLS handshake shows at most what it trusts as a server.
    fn has_unknown_trust(&self, config: &Config, endpoint: &VerifyEndpoint) -> bool {
        let is_own_proxy =
            self.proxies.iter().any(|proxy| proxy.listens_on(&endpoint.address.endpoint));
        config.certificates.get(endpoint.certificate_index).is_some_and(|certificate| {
            certificate.spec.usages.contains(&Usage::Client)
                && certificate.on_change.is_none()
                && !is_own_proxy
        })
    }

    /// Returns a consumer for each certificate that has no `on-change`, `verify` or proxy. Some
    /// program uses it, and evidence about the other certificates must not pass for proof about
    /// that one. If no certificate is observed at all, the soak alone decides.
    fn unobserved(&self, config: &Config) -> Vec<Consumer> {
        let file_sets: Vec<_> = self.proxy_sides().flat_map(|side| side.file_sets).collect();
        let identities = file_sets.iter().filter(|set| set.kind() == Kind::Identity);
        let proxied: BTreeSet<_> =
            identities.flat_map(Status::paths).filter_map(|it| config.certificate_at(it)).collect();

        let mut consumers = Vec::new();
        for (index, wanted) in config.certificates.iter().enumerate() {
            if wanted.on_change.is_none() && wanted.verify.is_empty() && !proxied.contains(&index) {
                consumers.push(Consumer {
                    issuer: Seen::Unknown(UNOBSERVED.to_owned()),
                    ..Consumer::named(format!("whatever uses {}", wanted.name))
                });
            }
        }
        if consumers.len() < config.certificates.len() { consumers } else { Vec::new() }
    }

    fn proxy_sides(&self) -> impl Iterator<Item = ProxySide> {
        self.proxies.iter().flat_map(OwnProxy::sides)
    }
}

/// An address in a certificate's `verify` list.
struct VerifyEndpoint {
    /// The configured certificate that this endpoint should serve.
    certificate_index: usize,
    address: ProbeTarget,
    /// The leaf that the last probe showed, at the address that lags most.
    served: Option<Result<(Server, Certificate), Problem>>,
    /// The CAs that each address named when it asked for a client certificate.
    ca_lists: Vec<BTreeSet<NameId>>,
    behind_since: Option<Instant>,
    trusts_retired_since: Option<Instant>,
}

impl VerifyEndpoint {
    async fn probe(&mut self, disk: &DiskState) {
        let Some(leaf) = disk.leaf(self.certificate_index) else { return };
        let probe = Probe { target: &self.address, server_name: None, timeout: PROBE_TIMEOUT };
        let expected = ExpectedChain::new(leaf, &[]);
        let answers = probe.look_for(&expected).await;
        self.ca_lists =
            answers.servers.iter().map(|(_, it)| it.chain.accepted_cas.clone()).collect();
        self.served = Some(answers.mismatch(&expected).map(|mismatch| match mismatch {
            Some(mismatch) => (mismatch.server, mismatch.chain.leaf),
            None => (self.address.clone().into(), leaf.clone()),
        }));
        let since =
            |old: Option<Instant>, holds: bool| holds.then(|| old.unwrap_or_else(Instant::now));
        let trusts_retired = self.accepted_cas(disk).is_some_and(|it| !it.retired.is_empty());
        self.behind_since = since(self.behind_since, self.is_behind(disk));
        self.trusts_retired_since = since(self.trusts_retired_since, trusts_retired);
    }

    fn accepted_cas<'a>(&self, disk: &'a DiskState) -> Option<AcceptedCas<'a>> {
        let store = disk.store.as_ref()?;
        let newest = store.newest.certificate.fingerprint();
        let known = KnownCas { newest, trusted: &store.bundle(), retired: &store.retired };
        Some(known.accepted_by(&self.ca_lists))
    }

    /// A compromised CA is reported at once, and any other once a reload would have dropped it.
    fn still_trusts(&self, disk: &DiskState) -> Option<Problem> {
        let accepted = self.accepted_cas(disk)?;
        let has_had_time = self.trusts_retired_since.is_some_and(|it| it.elapsed() > RELOAD_GRACE);
        let fix = "restart the program; a reload may only add CAs";
        let problem = accepted.problem(&self.address.to_string(), fix);
        problem.filter(|_| has_had_time || accepted.includes_compromised())
    }

    fn issuer(&self, disk: &DiskState) -> Seen<Option<Fingerprint>> {
        match &self.served {
            Some(Ok((_, leaf))) => Seen::Is(disk.issuer_of(leaf)),
            Some(Err(problem)) => Seen::Failed(problem.message.clone()),
            None => Seen::Failed("has not been probed yet".to_owned()),
        }
    }

    /// Whether the last probe did not show the stored leaf.
    fn is_behind(&self, disk: &DiskState) -> bool {
        let stored = disk.leaf(self.certificate_index);
        !matches!(&self.served, Some(Ok((_, served))) if Some(served) == stored)
    }

    /// Reports an endpoint that has been behind or unreachable for longer than a reload takes.
    fn problem(&self, config: &Config, disk: &DiskState) -> Option<Problem> {
        if self.behind_since?.elapsed() <= RELOAD_GRACE {
            return None;
        }
        match self.served.as_ref()? {
            Ok((server, served)) => {
                let file = config.certificates.get(self.certificate_index)?.dir.join(CERTIFICATE);
                let stored = disk.leaf(self.certificate_index)?.clone();
                let difference = Difference::Leaf { served: served.clone(), stored };
                let stale = difference.problem(server, file.display());
                Some(stale.with_fix("reload the program, and set on-change so that certshift does"))
            }
            Err(problem) => Some(problem.clone()),
        }
    }
}

/// A `[[proxy]]` in this process, whose loaded files are known without a probe.
struct OwnProxy {
    listen: Endpoint,
    tls: ProxyTls,
}

impl OwnProxy {
    fn listens_on(&self, address: &Endpoint) -> bool {
        let is_loopback = address.host == "localhost"
            || address.host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        self.listen.port == address.port && (is_loopback || self.listen.host == address.host)
    }

    fn sides(&self) -> impl Iterator<Item = ProxySide> {
        let server = self.tls.server.as_ref().map(|tls| ProxySide {
            name: format!("proxy on {}", self.listen),
            file_sets: tls.status(),
        });
        let client = self.tls.client.as_ref().map(|tls| ProxySide {
            name: format!("proxy on {} (as a client)", self.listen),
            file_sets: tls.status(),
        });
        server.into_iter().chain(client)
    }
}

/// What the server side or the client side of a proxy has loaded. Each side is one consumer.
struct ProxySide {
    name: String,
    file_sets: Vec<Status>,
}

impl ProxySide {
    /// Returns `None` if this side uses none of the files that `run` writes.
    fn observed(&self, config: &Config, disk: &DiskState) -> Option<Consumer> {
        let written_by_run = |kind| {
            self.file_sets.iter().find(|set| {
                set.kind() == kind
                    && set.paths().iter().any(|path| config.certificate_at(path).is_some())
            })
        };
        let issuer = written_by_run(Kind::Identity)
            .map(|set| certificates(set).next().and_then(|leaf| disk.issuer_of(&leaf)));
        let trust = written_by_run(Kind::Trust)
            .map(|set| certificates(set).map(|ca| ca.fingerprint()).collect());
        (issuer.is_some() || trust.is_some()).then(|| Consumer {
            issuer: issuer.map_or(Seen::Unused, Seen::Is),
            trust: trust.map_or(Seen::Unused, Seen::Is),
            ..Consumer::named(&self.name)
        })
    }

    /// Whether this side has loaded another leaf than the one that is stored now.
    fn is_behind(&self, config: &Config, disk: &DiskState) -> bool {
        self.file_sets.iter().filter(|set| set.kind() == Kind::Identity).any(|set| {
            let index = set.paths().first().and_then(|path| config.certificate_at(path));
            let stored = index.and_then(|index| disk.leaf(index));
            stored.is_some() && certificates(set).next().as_ref() != stored
        })
    }
}

fn certificates(set: &Status) -> impl Iterator<Item = Certificate> {
    set.certificates().iter().filter_map(|certificate| Certificate::from_der(certificate.der()))
}
