//! Choosing where the verifier looks for a certificate's issuers: in its own group, in what is
//! stored with it, in the rest of the scan, and among the system's roots.

use std::collections::{HashMap, HashSet};
use std::path::Path as FilePath;
use std::sync::LazyLock;

use certshift_core::path::{IssuerIndex, MAX_CANDIDATES, Path, PathEnd, PathVerifier};
use certshift_core::{Certificate, Fingerprint, Name, Usage};
use certshift_runtime::listing::{EntryKind, Origin};
use jiff::Timestamp;

use super::Criteria;
use crate::inventory::CertificateGroup;

/// A scan may hold thousands of unrelated CAs of one name, so only so many of them are tried.
const MAX_SCAN_CANDIDATES: usize = 32;

/// The CAs of a whole scan.
pub(super) struct ScanIndex<'a> {
    pub(super) criteria: &'a Criteria,
    all: IssuerIndex,
    by_place: HashMap<Place<'a>, IssuerIndex>,
    system_roots: LazyLock<IssuerIndex>,
    /// The certificates that some group holds together with others, as `fullchain.pem` does.
    found_with_others: HashSet<Fingerprint>,
    /// The names of the issuers of all certificates that are not self-issued.
    issuer_names: HashSet<&'a Name>,
}

/// Certificates are stored together if they share a folder, a Secret or a ConfigMap.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Place<'a> {
    Folder(&'a FilePath),
    Object { kind: &'static str, namespace: &'a str, name: &'a str },
}

/// The best path of one certificate, and what the search showed besides.
pub(super) struct FoundPath<'a> {
    pub(super) path: Path,
    pub(super) own_index: &'a IssuerIndex,
    /// The certificate at which the path ends if only the group is used, unless it is an anchor.
    pub(super) top_of_own: Option<Certificate>,
    /// A CA that is stored with the certificate and has the name of an issuer, but not its key.
    pub(super) namesake: Option<Certificate>,
}

impl FoundPath<'_> {
    /// Whether the path is good, and needs nothing from outside the group but its root.
    pub(super) fn is_sound(&self, now: Timestamp) -> bool {
        let path = &self.path;
        let is_at_hand =
            |ca| self.own_index.contains(ca) || (path.is_complete() && ca == path.top());
        path.fault.is_none()
            && path.issuers.iter().all(|ca| is_at_hand(ca) && ca.validity().contains(now))
    }
}

impl<'a> ScanIndex<'a> {
    pub(super) fn new(groups: &'a [CertificateGroup], criteria: &'a Criteria) -> Self {
        let cas =
            |group: &'a CertificateGroup| group.certificates.iter().filter(|it| it.may_issue());
        let mut by_place = HashMap::<_, IssuerIndex>::new();
        for group in groups {
            if let Some(place) = Place::of(&group.origin) {
                cas(group).for_each(|ca| by_place.entry(place).or_default().insert(ca));
            }
        }
        let chains = groups.iter().filter(|group| group.certificates.len() > 1);
        let issued = groups.iter().flat_map(|group| &group.certificates);
        Self {
            criteria,
            all: IssuerIndex::new(groups.iter().flat_map(cas)),
            by_place,
            system_roots: LazyLock::new(criteria.system_roots),
            found_with_others: (chains.flat_map(|group| &group.certificates))
                .map(Certificate::fingerprint)
                .collect(),
            issuer_names: issued
                .filter(|it| !it.is_self_issued())
                .map(Certificate::issuer)
                .collect(),
        }
    }

    pub(super) fn stored_at(&self, origin: &'a Origin) -> Option<&IssuerIndex> {
        self.by_place.get(&Place::of(origin)?)
    }

    pub(super) fn is_found_with_others(&self, certificate: &Certificate) -> bool {
        self.found_with_others.contains(&certificate.fingerprint())
    }

    pub(super) fn has_issued_any(&self, ca: &Certificate) -> bool {
        self.issuer_names.contains(ca.subject())
    }

    pub(super) fn is_from_system_root(&self, certificate: &Certificate) -> bool {
        !PathVerifier::among(&[&self.system_roots]).verify(certificate).issuers.is_empty()
    }

    pub(super) fn find_path<'g>(
        &self,
        group: &'a CertificateGroup,
        own_index: &'g IssuerIndex,
        certificate: &Certificate,
    ) -> FoundPath<'g> {
        let anchors = self.criteria.anchors.as_ref();
        let usage = group.serves(certificate).then_some(Usage::Server);
        let verify = |anchors, issuers: &[&IssuerIndex], max_candidates| {
            let now = Some(self.criteria.now);
            PathVerifier { anchors, issuers, usage, now, max_candidates }.verify(certificate)
        };
        let own = verify(anchors, &[own_index], MAX_CANDIDATES);
        let top_of_own = (own.end != PathEnd::Anchor).then(|| own.top().clone());

        let stored = [Some(own_index), group.beside.as_deref(), self.stored_at(&group.origin)];
        let mut indexes: Vec<_> = stored.into_iter().flatten().collect();
        let near = verify(None, &indexes, MAX_CANDIDATES);
        let namesake = namesake_of_issuer(&near, &indexes).cloned();

        let mut path = match anchors {
            Some(_) if own.end == PathEnd::Anchor => own,
            Some(_) => verify(anchors, &indexes, MAX_CANDIDATES),
            None => near,
        };
        // The CA file beside a certificate is what its peers trust, so nothing else can replace it.
        let is_settled = |path: &Path| {
            let is_beside = group.beside.as_ref().is_some_and(|cas| cas.contains(path.top()));
            path.end == PathEnd::Anchor || path.fault.is_some() || (path.is_complete() && is_beside)
        };
        if !is_settled(&path) && (anchors.is_some() || !path.is_complete() || self.is_ending(&path))
        {
            indexes.push(&self.all);
            let wider = verify(anchors, &indexes, MAX_SCAN_CANDIDATES);
            // This search gives up sooner, so it may find less than the one before.
            let goes_further = !path.is_complete() && wider.issuers.len() > path.issuers.len();
            if wider.is_complete() || goes_further {
                path =
                    Path { end: if wider.is_complete() { wider.end } else { path.end }, ..wider };
            }
        }
        if !is_settled(&path) && anchors.is_none() && self.is_ending(&path) {
            indexes.push(&self.system_roots);
            let public = verify(None, &indexes, MAX_SCAN_CANDIDATES);
            if public.is_complete() && public.fault.is_none() && !self.is_ending(&public) {
                path = public;
            }
        }
        FoundPath { path, own_index, top_of_own, namesake }
    }

    /// Whether an issuer on the path has expired or soon will, so that another path is worth seeking.
    fn is_ending(&self, path: &Path) -> bool {
        let mut validities = path.issuers.iter().map(Certificate::validity);
        validities.any(|it| it.fault(self.criteria.warning_window(it), self.criteria.now).is_some())
    }
}

fn namesake_of_issuer<'a>(path: &Path, stored: &[&'a IssuerIndex]) -> Option<&'a Certificate> {
    if path.end != PathEnd::MissingIssuer {
        return None;
    }
    let mut namesakes = stored.iter().flat_map(|index| index.named(path.top().issuer()));
    namesakes.find(|ca| ca.may_issue() && path.certificates().all(|used| used != *ca))
}

impl<'a> Place<'a> {
    /// A kubeconfig's entries belong together by its contexts, and not by its folder.
    fn of(origin: &'a Origin) -> Option<Self> {
        match origin {
            Origin::File(path) => {
                let folder = path.parent()?;
                Some(Self::Folder(folder.strip_prefix(".").unwrap_or(folder)))
            }
            Origin::Secret { namespace, name, .. } => {
                Some(Self::Object { kind: "Secret", namespace, name })
            }
            Origin::ConfigMap { namespace, name, .. } => {
                Some(Self::Object { kind: "ConfigMap", namespace, name })
            }
            Origin::Embedded { parent, kind: EntryKind::Json, .. } => Self::of(parent),
            Origin::Embedded { .. } | Origin::Endpoint(_) | Origin::Bundle { .. } => None,
        }
    }
}
