//! Probing endpoints, and checking that each `--served` one has a certificate from the files.

use std::sync::Arc;

use certshift_core::{Certificate, Problem};
use certshift_runtime::Endpoint;
use certshift_runtime::listing::Origin;
use certshift_runtime::probe::{ServedChain, probe, probe_for, stale};
use tokio::task::JoinSet;

use crate::inventory::{CertificateGroup, Inventory, KeyStatus};
use crate::options::CheckOptions;

const MAX_CONCURRENT_PROBES: usize = 32;

/// Probes every endpoint of `options`. `stored` is what was found in files and in the cluster.
pub(crate) async fn probe_all(options: &CheckOptions, stored: &[CertificateGroup]) -> Inventory {
    let stored = StoredCertificates::new(stored);
    let only_listed = options.endpoints.iter().filter(|each| !options.served.contains(each));
    let mut waiting = options.served.iter().chain(only_listed);
    let mut probes = JoinSet::new();
    let mut inventory = Inventory::default();
    loop {
        for endpoint in waiting.by_ref().take(MAX_CONCURRENT_PROBES - probes.len()) {
            probes.spawn(probe_one(options, endpoint, &stored));
        }
        let Some(finished) = probes.join_next().await else { return inventory };
        match finished.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic())) {
            Ok((endpoint, ServedChain { leaf, others, .. })) => {
                if options.served.contains(&endpoint) {
                    inventory.problems.extend(stored.stale_problem(&endpoint, &leaf));
                }
                inventory.groups.push(CertificateGroup {
                    origin: Arc::new(Origin::Endpoint(endpoint)),
                    certificates: [leaf].into_iter().chain(others).collect(),
                    key: KeyStatus::Matches,
                });
            }
            Err(problem) => inventory.problems.push(problem),
        }
    }
}

/// Unless the user chose an SNI, a `--served` endpoint is also asked for a name of the stored leaf.
fn probe_one(
    options: &CheckOptions,
    endpoint: &Endpoint,
    stored: &StoredCertificates<'_>,
) -> impl Future<Output = Result<(Endpoint, ServedChain), Problem>> + use<> {
    let expected = stored
        .likeliest_leaf
        .filter(|_| options.server_name.is_none() && options.served.contains(endpoint))
        .map(|(_, leaf)| leaf.clone());
    let endpoint = endpoint.clone();
    let server_name = options.server_name.clone();
    let timeout = options.timeout;
    async move {
        let served = match &expected {
            Some(expected) => probe_for(&endpoint, expected, timeout).await?,
            None => probe(&endpoint, server_name.as_deref(), timeout).await?,
        };
        Ok((endpoint, served))
    }
}

/// The certificates that a `--served` endpoint is compared with.
struct StoredCertificates<'a> {
    groups: &'a [CertificateGroup],
    /// The certificate that a server most likely uses: not a CA, and with a key, if there is one.
    likeliest_leaf: Option<(&'a CertificateGroup, &'a Certificate)>,
}

impl<'a> StoredCertificates<'a> {
    fn new(groups: &'a [CertificateGroup]) -> Self {
        let likeliest_leaf = certificates_of(groups).min_by_key(|(group, certificate)| {
            (certificate.is_ca(), group.key == KeyStatus::Absent)
        });
        Self { groups, likeliest_leaf }
    }

    /// Reports an endpoint whose leaf is not stored anywhere, and names its likely replacement.
    fn stale_problem(&self, endpoint: &Endpoint, served: &Certificate) -> Option<Problem> {
        if certificates_of(self.groups).any(|(_, stored)| stored == served) {
            return None;
        }
        let same_subject =
            certificates_of(self.groups).find(|(_, stored)| stored.subject() == served.subject());
        let (group, replacement) = same_subject.or(self.likeliest_leaf)?;
        Some(stale(endpoint, served, &group.origin, replacement))
    }
}

fn certificates_of(
    groups: &[CertificateGroup],
) -> impl Iterator<Item = (&CertificateGroup, &Certificate)> {
    groups.iter().flat_map(|group| group.certificates.iter().map(move |each| (group, each)))
}
