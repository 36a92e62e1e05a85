//! Turning the bytes of a file or of a Secret's key into groups: PEM and its kin, a kubeconfig, or
//! a JSON store.

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::Arc;

use certshift_core::path::IssuerIndex;
use certshift_core::read::{Contents, OtherContent};
use certshift_core::{Certificate, Code, Fingerprint, Problem, text};
use certshift_runtime::Endpoint;
use certshift_runtime::kubeconfig::{DataOrPath, Kubeconfig};
use certshift_runtime::listing::{EntryKind, Origin};

use crate::inventory::{CertificateGroup, Inventory, StoredCrls};
use crate::json_store;

pub(crate) enum Document {
    Certificates(Contents),
    Kubeconfig(Result<Kubeconfig, Problem>),
    JsonStore(Result<serde_json::Value, Problem>),
}

pub(crate) struct Collector<'a> {
    pub(crate) password: Option<&'a str>,
    pub(crate) inventory: Inventory,
    /// How many more encrypted values may be tried, if that is limited.
    pub(crate) decryptions_left: Cell<Option<usize>>,
    /// One shared copy of each CA, because thousands of chains may hold the same few.
    known_cas: HashMap<Fingerprint, Certificate>,
}

impl<'a> Collector<'a> {
    pub(crate) fn new(password: Option<&'a str>) -> Self {
        Self {
            password,
            inventory: Inventory::default(),
            decryptions_left: Cell::new(None),
            known_cas: HashMap::new(),
        }
    }

    pub(crate) fn contents(&self, source: &str, bytes: &[u8]) -> Result<Contents, Problem> {
        if let Some(left) = self.decryptions_left.get()
            && let Some(undecrypted) = Contents::parse_if_encrypted(source, bytes)
        {
            let Some(left) = left.checked_sub(1) else { return undecrypted };
            self.decryptions_left.set(Some(left));
        }
        Contents::parse_for_report(source, bytes, self.password)
    }

    fn decode(&self, source: &str, base64: &str) -> Result<Contents, Problem> {
        self.contents(source, &DataOrPath::decode(base64, source)?)
    }

    pub(crate) fn parse(&self, origin: &Origin, bytes: &[u8]) -> Result<Document, Problem> {
        let source = origin.to_string();
        let problem = match self.contents(&source, bytes) {
            Ok(mut contents) => {
                // They are listed for their dates. Nothing in an inventory is trusted.
                contents.certificates.append(&mut contents.rejected);
                return Ok(Document::Certificates(contents));
            }
            Err(problem) => problem,
        };
        let text = text::decode(bytes);
        if Kubeconfig::may_be(&text) {
            Ok(Document::Kubeconfig(Kubeconfig::parse(&source, &text)))
        } else if json_store::may_be(&text) {
            Ok(Document::JsonStore(serde_json::from_str(&text).map_err(|error| {
                let message = format!("is not valid JSON at line {}", error.line());
                Problem::new(Code::Unreadable, source, message, "restore the file")
            })))
        } else {
            Err(problem)
        }
    }

    /// Adds the certificates and CRLs of `contents`, and returns the new group if there is one.
    /// `keys` are the candidates for its private key.
    pub(crate) fn add(
        &mut self,
        origin: Origin,
        contents: Contents,
        keys: Vec<Result<Contents, Problem>>,
    ) -> Option<&mut CertificateGroup> {
        if contents.other == Some(OtherContent::Archive) && contents.certificates.is_empty() {
            self.inventory.not_checked.push(format!("{origin}, which is encrypted"));
        }
        let origin = Arc::new(origin);
        let key =
            (!contents.certificates.is_empty()).then(|| self.inventory.check_keys(&contents, keys));
        let Contents { mut certificates, crls, .. } = contents;
        if !crls.is_empty() {
            self.inventory.crls.push(StoredCrls { origin: origin.clone(), crls, beside: None });
        }
        for ca in certificates.iter_mut().filter(|certificate| certificate.is_ca()) {
            *ca = self.known_cas.entry(ca.fingerprint()).or_insert_with(|| ca.clone()).clone();
        }
        certificates.shrink_to_fit();
        self.inventory.groups.push(CertificateGroup::new(origin, certificates, key?));
        self.inventory.groups.last_mut()
    }

    /// Only a kubeconfig that is a file may refer to other files. One from a cluster must never
    /// make certshift read this machine's.
    pub(crate) fn add_kubeconfig(&mut self, origin: Origin, kubeconfig: &Kubeconfig) {
        let parent = Arc::new(origin);
        let read = |collector: &Self, source: &str, value: &DataOrPath| match (&*parent, value) {
            (Origin::File(file), _) => Some(
                value.read(source, collector.password, |path| file.with_file_name("").join(path)),
            ),
            (_, DataOrPath::Embedded(data)) => Some(collector.decode(source, data)),
            (_, DataOrPath::File(_)) => None,
        };
        let mut cas_by_cluster = HashMap::new();
        for cluster in &kubeconfig.clusters {
            let origin = entry(&parent, EntryKind::Cluster, &cluster.name);
            let contents =
                cluster.authority.as_ref().and_then(|it| read(self, &origin.to_string(), it));
            if let Some(group) = contents.and_then(|it| self.add_entry(origin, it, None)) {
                group.trusted_for = cluster.server.as_deref().and_then(Endpoint::of_url);
                cas_by_cluster.insert(&cluster.name, group.certificates.clone());
            }
        }
        let only_cluster = match kubeconfig.clusters.as_slice() {
            [only] => std::slice::from_ref(&only.name),
            _ => &[],
        };
        for user in &kubeconfig.users {
            let origin = entry(&parent, EntryKind::User, &user.name);
            let source = origin.to_string();
            let [contents, key] =
                [&user.certificate, &user.key].map(|it| read(self, &source, it.as_ref()?));
            if let Some(group) = contents.and_then(|it| self.add_entry(origin, it, key)) {
                let clusters = if user.clusters.is_empty() { only_cluster } else { &user.clusters };
                let cas = clusters.iter().filter_map(|name| cas_by_cluster.get(name)).flatten();
                group.beside = Some(Arc::new(IssuerIndex::new(cas)));
            }
        }
    }

    pub(crate) fn add_json_store(&mut self, origin: Origin, store: &serde_json::Value) {
        let parent = Arc::new(origin);
        for found in json_store::entries(store) {
            let origin = entry(&parent, EntryKind::Json, found.name);
            let source = origin.to_string();
            let key = found.key.map(|key| self.decode(&source, key));
            self.add_entry(origin, self.decode(&source, found.certificate), key);
        }
    }

    fn add_entry(
        &mut self,
        origin: Origin,
        contents: Result<Contents, Problem>,
        key: Option<Result<Contents, Problem>>,
    ) -> Option<&mut CertificateGroup> {
        match contents.and_then(|it| it.require_certificates().map(drop).map(|()| it)) {
            Ok(contents) => self.add(origin, contents, key.into_iter().collect()),
            Err(problem) => {
                self.inventory.problems.push(problem);
                None
            }
        }
    }
}

fn entry(parent: &Arc<Origin>, kind: EntryKind, name: &str) -> Origin {
    Origin::Embedded { parent: parent.clone(), kind, name: name.to_owned() }
}
