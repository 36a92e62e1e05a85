//! Which CAs are stored with a certificate: those in the CA files of its folder, Secret or ConfigMap.

use std::collections::HashMap;
use std::path::Path;

use certshift_core::path::IssuerIndex;
use certshift_runtime::listing::{EntryKind, Origin};

use crate::file_names::{CA_FILE_NAMES, CHAIN_FILE_NAMES, is_backup};
use crate::inventory::CertificateGroup;

pub(super) struct StoredCas<'a>(HashMap<Place<'a>, CaFiles>);

#[derive(Default)]
struct CaFiles {
    all: IssuerIndex,
    /// The CAs in files with a usual name, such as `ca.crt`.
    usual: IssuerIndex,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Place<'a> {
    Folder(&'a Path),
    Object { kind: &'static str, namespace: &'a str, name: &'a str },
}

impl<'a> StoredCas<'a> {
    /// Nobody trusts a backup or another leaf's chain, so those are no CA files.
    pub(super) fn new(groups: &'a [CertificateGroup]) -> Self {
        let mut places = HashMap::<_, CaFiles>::new();
        for group in groups {
            let name = file_name(&group.origin);
            let has_leaf =
                group.certificates.iter().any(|it| !it.may_issue() && !it.is_self_issued());
            let Some(place) = Place::of(&group.origin).filter(|_| !has_leaf && !is_backup(name))
            else {
                continue;
            };
            for ca in group.certificates.iter().filter(|it| it.may_issue()) {
                let files = places.entry(place).or_default();
                files.all.insert(ca);
                if CA_FILE_NAMES.contains(&name) {
                    files.usual.insert(ca);
                }
            }
        }
        Self(places)
    }

    pub(super) fn all_at(&self, origin: &'a Origin) -> Option<&IssuerIndex> {
        Some(&self.0.get(&Place::of(origin)?)?.all)
    }

    /// The CAs that belong to this very group, as `ca.crt` belongs to `tls.crt`. No other CA in the
    /// same place can stand in for them.
    pub(super) fn paired_with(&'a self, group: &'a CertificateGroup) -> Vec<&'a IssuerIndex> {
        match Place::of(&group.origin) {
            Some(place) if CHAIN_FILE_NAMES.contains(&file_name(&group.origin)) => {
                let usual = self.0.get(&place).map(|files| &files.usual);
                group.beside.as_deref().into_iter().chain(usual).collect()
            }
            Some(_) => Vec::new(),
            None => group.beside.as_deref().into_iter().collect(),
        }
    }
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

fn file_name(origin: &Origin) -> &str {
    match origin {
        Origin::File(path) => path.file_name().and_then(|name| name.to_str()).unwrap_or_default(),
        Origin::Secret { key, .. } | Origin::ConfigMap { key, .. } => key,
        Origin::Embedded { .. } | Origin::Endpoint(_) | Origin::Bundle { .. } => "",
    }
}
