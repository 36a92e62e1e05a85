//! What is served at the `verify` endpoints, and what `run`'s own proxies have loaded.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use certshift::{Kind, Status};
use certshift_core::gate::Seen;
use certshift_core::rotation::Consumer;
use certshift_core::{Certificate, Problem, Usage};
use certshift_runtime::Endpoint;
use certshift_runtime::probe::probe_for;
use futures_util::future::join_all;

use super::Config;
use super::certificate_folder::CERTIFICATE;
use super::disk_state::Site;
use crate::proxy::{Proxy, Tls};

const PROBE_TIME_LIMIT: Duration = Duration::from_secs(1);
/// A program has this long to reload or to start before it is reported.
const PATIENCE: Duration = Duration::from_secs(3);
const UNSEEN: &str = "cannot be seen (set on-change or verify)";
const TRUST_UNKNOWN: &str =
    "may not have loaded the bundle, which a handshake cannot show (set on-change)";

pub(super) struct Consumers {
    endpoints: Vec<Verified>,
    proxies: Vec<(Endpoint, Tls)>,
    pub(super) probed: Option<Instant>,
}

struct Verified {
    /// Of the certificate that it should serve.
    index: usize,
    endpoint: Endpoint,
    served: Option<Result<Certificate, Problem>>,
    behind_since: Option<Instant>,
}

impl Consumers {
    pub(super) fn new(config: &Config) -> Self {
        let endpoints = config.certificates.iter().enumerate().flat_map(|(index, certificate)| {
            certificate.verify.iter().cloned().map(move |endpoint| Verified {
                index,
                endpoint,
                served: None,
                behind_since: None,
            })
        });
        Self { endpoints: endpoints.collect(), proxies: Vec::new(), probed: None }
    }

    pub(super) fn add_proxy(&mut self, proxy: &Proxy) {
        self.proxies.push((proxy.settings.listen.clone(), proxy.tls.clone()));
    }

    pub(super) async fn probe(&mut self, site: &Site) {
        join_all(self.endpoints.iter_mut().map(async |each| {
            let Some(leaf) = site.leaf(each.index) else { return };
            each.served = Some(
                probe_for(&each.endpoint, leaf, PROBE_TIME_LIMIT).await.map(|served| served.leaf),
            );
            each.behind_since =
                each.is_behind(site).then(|| each.behind_since.unwrap_or_else(Instant::now));
        }))
        .await;
        self.probed = Some(Instant::now());
    }

    pub(super) fn evidence(&self, config: &Config, site: &Site) -> Vec<Consumer> {
        let mut consumers = Vec::new();
        for (name, loaded) in self.proxy_sides() {
            let ours = |kind| {
                loaded.iter().find(|set| {
                    set.kind() == kind
                        && set.paths().iter().any(|path| config.certificate_at(path).is_some())
                })
            };
            let issuer = ours(Kind::Identity)
                .map(|set| certificates(set).next().and_then(|leaf| site.issuer_of(&leaf)));
            let trust =
                ours(Kind::Trust).map(|set| certificates(set).map(|ca| ca.fingerprint()).collect());
            if issuer.is_some() || trust.is_some() {
                consumers.push(Consumer {
                    name,
                    issuer: issuer.map_or(Seen::Unused, Seen::Is),
                    trust: trust.map_or(Seen::Unused, Seen::Is),
                });
            }
        }
        for each in &self.endpoints {
            let issuer = match &each.served {
                Some(Ok(leaf)) => Seen::Is(site.issuer_of(leaf)),
                Some(Err(problem)) => Seen::Failed(problem.message.clone()),
                None => Seen::Failed("has not been probed yet".to_owned()),
            };
            let is_local = each.endpoint.host == "localhost"
                || each.endpoint.host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
            let is_own_proxy = self.proxies.iter().any(|(listen, _)| {
                listen.port == each.endpoint.port && (is_local || listen.host == each.endpoint.host)
            });
            let needs_trust = config.certificates.get(each.index).is_some_and(|certificate| {
                certificate.spec.usages.contains(&Usage::Client)
                    && certificate.on_change.is_none()
                    && !is_own_proxy
            });
            let trust =
                if needs_trust { Seen::Unknown(TRUST_UNKNOWN.to_owned()) } else { Seen::Unused };
            consumers.push(Consumer { name: each.endpoint.to_string(), issuer, trust });
        }
        consumers.extend(self.unseen(config));
        consumers
    }

    /// Somebody uses a certificate of which nothing is known, and evidence for the others must not
    /// pass for proof of that one. With no evidence at all, the soak alone decides.
    fn unseen(&self, config: &Config) -> Vec<Consumer> {
        let loaded: Vec<_> = self
            .proxy_sides()
            .flat_map(|(_, sets)| sets)
            .filter(|set| set.kind() == Kind::Identity)
            .collect();
        let is_proxied = |index| {
            loaded
                .iter()
                .flat_map(Status::paths)
                .any(|path| config.certificate_at(path) == Some(index))
        };
        let each = config.certificates.iter().enumerate();
        let unseen: Vec<_> = each
            .filter(|(index, wanted)| {
                wanted.on_change.is_none() && wanted.verify.is_empty() && !is_proxied(*index)
            })
            .collect();
        let consumer = |name: &str| Consumer {
            name: format!("whatever uses {name}"),
            issuer: Seen::Unknown(UNSEEN.to_owned()),
            trust: Seen::Unused,
        };
        unseen
            .iter()
            .filter(|_| unseen.len() < config.certificates.len())
            .map(|(_, wanted)| consumer(&wanted.name))
            .collect()
    }

    /// Those that do not use the stored leaf yet.
    pub(super) fn pending(&self, config: &Config, site: &Site) -> Vec<String> {
        let is_behind = |set: &Status| {
            let stored = set
                .paths()
                .first()
                .and_then(|path| config.certificate_at(path))
                .and_then(|index| site.leaf(index));
            set.kind() == Kind::Identity
                && stored.is_some()
                && certificates(set).next().as_ref() != stored
        };
        let proxies = self
            .proxy_sides()
            .filter(|(_, loaded)| loaded.iter().any(is_behind))
            .map(|(name, _)| name);
        proxies
            .chain(
                self.endpoints
                    .iter()
                    .filter(|each| each.is_behind(site))
                    .map(|each| each.endpoint.to_string()),
            )
            .collect()
    }

    pub(super) fn problems(&self, config: &Config, site: &Site) -> Vec<Problem> {
        let overdue = self
            .endpoints
            .iter()
            .filter(|each| each.behind_since.is_some_and(|since| since.elapsed() > PATIENCE));
        let problem = |each: &Verified| match each.served.as_ref()? {
            Ok(served) => {
                let file = config.certificates.get(each.index)?.dir.join(CERTIFICATE);
                let stale = certshift_runtime::probe::stale(
                    &each.endpoint,
                    served,
                    file.display(),
                    site.leaf(each.index)?,
                );
                Some(stale.with_fix("reload the program, and set on-change so that certshift does"))
            }
            Err(problem) => Some(problem.clone()),
        };
        overdue.filter_map(problem).collect()
    }

    fn proxy_sides(&self) -> impl Iterator<Item = (String, Vec<Status>)> {
        self.proxies.iter().flat_map(|(listen, Tls { server, client })| {
            let server = server.as_ref().map(|tls| (format!("proxy on {listen}"), tls.status()));
            server.into_iter().chain(
                client
                    .as_ref()
                    .map(|tls| (format!("proxy on {listen} (as a client)"), tls.status())),
            )
        })
    }
}

impl Verified {
    fn is_behind(&self, site: &Site) -> bool {
        !matches!(&self.served, Some(Ok(served)) if Some(served) == site.leaf(self.index))
    }
}

fn certificates(set: &Status) -> impl Iterator<Item = Certificate> {
    set.certificates().iter().filter_map(|certificate| Certificate::from_der(certificate.der()))
}
