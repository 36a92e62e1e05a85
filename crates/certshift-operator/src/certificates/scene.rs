//! All that one round reads before it decides.

use std::collections::BTreeSet;
use std::sync::Arc;

use certshift_core::record::Record;
use certshift_core::{Certificate, Code, Problem};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Certificates;
use super::ledger::Ledger;
use super::resource::Wanted;
use crate::workers::Failure;
use certshift_kube::legacy::api::{Cache, Cluster, Kind};
use certshift_kube::legacy::objects::{Data, Pod, Service, Site};

const CLAIMED: &str = "bundles.json";
const MOST_AUTHORITIES: usize = 32;

pub(super) struct Scene {
    pub(super) sites: Vec<Site>,
    pub(super) services: Vec<Service>,
    /// Those that use the Secret or stand behind a Service.
    pub(super) pods: Vec<Arc<Pod>>,
    pub(super) secret: Option<Data>,
    /// `tls.crt` and `ca.crt`.
    pub(super) chain: Vec<Certificate>,
    pub(super) announced: Vec<Certificate>,
    pub(super) ledger: Ledger,
    claimed: Claimed,
}

/// The objects that were found to be ours to inject, and stay so whatever is written to them.
#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Claimed {
    sites: BTreeSet<(String, Option<String>)>,
}

impl Record for Claimed {
    const VERSION: u32 = 1;
}

impl Scene {
    /// The ledger is read last. A deposed leader that sees a newer write thus sees the newer state.
    pub(super) async fn read(
        shared: &Certificates,
        pods: &Cache<Pod>,
        wanted: &Wanted,
        may_use_cache: bool,
    ) -> Result<Self, Failure> {
        let cluster = &shared.context.cluster;
        let is_ours = |site: &Site| {
            !site.skips_verification
                && site.service().is_some_and(|(service, _)| wanted.covers(service))
        };
        let mut sites = Vec::new();
        for cache in &shared.sites {
            cache.watch.require_current().await?;
            for (object, cached) in cache.matching(|_, all| all.iter().any(is_ours)) {
                if may_use_cache {
                    sites.extend(cached.iter().cloned());
                } else if let Some(fresh) = cluster.get(&object).await? {
                    sites.extend(Site::all_in(object.kind, &fresh));
                }
            }
        }
        sites.retain(is_ours);

        let mut services: Vec<Service> = Vec::new();
        for each in &wanted.services {
            services.extend(
                cluster.get(&Kind::Service.named(&wanted.secret.namespace, &each.name)).await?,
            );
        }
        pods.watch.require_current().await?;
        let pods = pods.matching(|_, pod| {
            pod.uses_of(&wanted.secret).next().is_some()
                || services.iter().any(|it| it.selects(pod))
        });
        let secret: Option<Data> = cluster.get(&wanted.secret).await?;
        let certificates =
            |key| secret.as_ref().map(|it| it.readable(key).certificates).unwrap_or_default();
        let ledger =
            Ledger::read(cluster, Ledger::place(&shared.context.state_namespace, &wanted.secret))
                .await?;
        let announced: Vec<_> = certificates("ca.crt");
        if announced.len() > MOST_AUTHORITIES {
            let message = format!("has over {MOST_AUTHORITIES} certificates in ca.crt");
            return Err(Problem::new(
                Code::Unreadable,
                &wanted.secret,
                message,
                "keep only its own CAs there",
            )
            .into());
        }
        Ok(Self {
            sites,
            services,
            pods: pods.into_iter().map(|(_, pod)| pod).collect(),
            chain: certificates("tls.crt"),
            announced,
            secret,
            claimed: ledger.get(CLAIMED)?.unwrap_or_default(),
            ledger,
        })
    }

    /// Takes out, and reports, the sites with a working bundle that is someone else's.
    pub(super) fn leave_foreign_sites(
        &mut self,
        wanted: &Wanted,
        known: &[Certificate],
    ) -> Vec<Problem> {
        let is_foreign = |site: &mut Site| {
            !wanted.adopts && self.claimed.is_foreign(site, &[known, &self.announced].concat())
        };
        let report = |site: Site| {
            let writer = site.other_manager.as_deref().unwrap_or("someone else");
            let message = format!("has a caBundle from {writer}, so it is left alone");
            let fix = format!("stop that writer and set spec.adopt: true in {}", wanted.object);
            Problem::new(Code::NotOurs, site, message, fix)
        };
        self.sites.extract_if(.., is_foreign).map(report).collect()
    }

    /// The CAs of the sites that are being adopted. Pods may still serve leaves from them.
    pub(super) fn newcomers(&self, wanted: &Wanted, known: &[Certificate]) -> Vec<Certificate> {
        let mut all = Vec::new();
        for ca in self
            .sites
            .iter()
            .filter(|site| self.claimed.is_foreign(site, known))
            .flat_map(Site::authorities)
        {
            let is_distrusted = wanted.requests.compromised.contains(&ca.fingerprint());
            if !all.contains(&ca) && !is_distrusted && !ca.validity().is_expired(Timestamp::now()) {
                all.push(ca);
            }
        }
        all
    }

    /// Returns whether that took a write, after which this scene is out of date.
    pub(super) async fn claim_sites(&self, cluster: &Cluster) -> Result<bool, Failure> {
        let claimed = Claimed { sites: self.sites.iter().map(key).collect() };
        if claimed != self.claimed {
            self.ledger.put(cluster, CLAIMED, &claimed).await?;
        }
        Ok(claimed != self.claimed)
    }

    /// Every CA in a caBundle or in `ca.crt`.
    pub(super) fn published(&self) -> Vec<Certificate> {
        self.sites.iter().flat_map(Site::authorities).chain(self.announced.clone()).collect()
    }
}

impl Claimed {
    fn is_foreign(&self, site: &Site, known: &[Certificate]) -> bool {
        let holds = site.authorities();
        !(holds.is_empty()
            || site.was_written_by_us
            || self.sites.contains(&key(site))
            || holds.iter().any(|ca| known.contains(ca)))
    }
}

fn key(site: &Site) -> (String, Option<String>) {
    (site.uid.clone(), site.entry.as_ref().map(|(_, name)| name.clone()))
}
