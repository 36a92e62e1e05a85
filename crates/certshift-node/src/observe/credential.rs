//! A certificate with its key, as one of the node's files holds it.

use std::path::{Path, PathBuf};

use certshift_core::read::{Contents, replace_certificate};
use certshift_core::{Certificate, Code, Identity, Problem, text};
use certshift_runtime::kubeconfig::{DataOrPath, Kubeconfig};
use zeroize::Zeroizing;

use crate::Root;
use crate::observe::layout::{Form, Slot};

pub(crate) struct Credential {
    pub(crate) identity: Identity,
    /// The file that a renewal replaces: the slot's own, or the one that its kubeconfig points to.
    pub(crate) file: PathBuf,
    pub(crate) bytes: Zeroizing<Vec<u8>>,
    /// The CAs that a kubeconfig embeds, which no renewal changes.
    pub(crate) trusted: Vec<Certificate>,
    /// The base64 that holds the certificate, if the file is a kubeconfig.
    embedded: Option<Zeroizing<String>>,
}

impl Credential {
    pub(crate) fn read(root: &Root, slot: &Slot) -> Result<Self, Problem> {
        Self::parse(root, slot, None)
    }

    /// What the slot would hold if its `file` had `bytes`.
    pub(crate) fn read_as_if(
        root: &Root,
        slot: &Slot,
        file: &Path,
        bytes: &[u8],
    ) -> Result<Self, Problem> {
        Self::parse(root, slot, Some((file, bytes)))
    }

    pub(crate) fn leaf(&self) -> &Certificate {
        self.identity.leaf()
    }

    /// Whether a program that reads it keeps it until it restarts.
    pub(crate) fn is_embedded(&self) -> bool {
        self.embedded.is_some()
    }

    /// The file with `renewed` in place of the leaf, and every other byte as it is.
    pub(crate) fn with_leaf(
        &self,
        root: &Root,
        renewed: &Certificate,
    ) -> Result<Zeroizing<Vec<u8>>, Problem> {
        let source = root.show(&self.file);
        let rewritten = match &self.embedded {
            None => replace_certificate(&self.bytes, self.leaf(), renewed),
            Some(data) => {
                replace_certificate(&DataOrPath::decode(data, &source)?, self.leaf(), renewed)
                    .and_then(|pem| DataOrPath::replace_in(&self.bytes, data, &pem))
            }
        };
        let fix = "save it as UTF-8, with the certificate as PEM or as base64 on one line";
        rewritten.ok_or_else(|| {
            Problem::new(
                Code::Unreadable,
                source,
                "holds its certificate in a form that cannot be edited in place",
                fix,
            )
        })
    }

    fn parse(root: &Root, slot: &Slot, instead: Option<(&Path, &[u8])>) -> Result<Self, Problem> {
        let read = |path: &Path| {
            instead
                .filter(|(file, _)| *file == path)
                .map_or_else(|| root.read(path), |(_, bytes)| Ok(bytes.to_vec().into()))
        };
        let contents = |path: &Path| Contents::parse(root.show(path), &read(path)?, None);
        let in_file = |file: &Path, keys: &Contents| {
            let bytes = read(file)?;
            let identity =
                Identity::assemble(&Contents::parse(root.show(file), &bytes, None)?, keys)?;
            Ok(Self { identity, file: file.to_owned(), bytes, trusted: Vec::new(), embedded: None })
        };
        if let Form::Pair { key } = &slot.form {
            // The certificate's own fault is the one to name first.
            contents(&slot.path)?;
            return in_file(&slot.path, &contents(key)?);
        }

        let (source, bytes) = (root.show(&slot.path), read(&slot.path)?);
        let kubeconfig = Kubeconfig::parse(&source, &text::decode(&bytes))?;
        let user = kubeconfig
            .current_user()
            .and_then(|user| user.certificate.as_ref().zip(user.key.as_ref()));
        let (certificate, key) = user.ok_or_else(|| {
            Problem::new(
                Code::Unreadable,
                &source,
                "has no client certificate and key",
                "restore it",
            )
        })?;
        let embedded =
            |data: &str| Contents::parse(&source, &DataOrPath::decode(data, &source)?, None);
        let beside = |path: &Path| slot.path.with_file_name("").join(path);
        let keys = match key {
            DataOrPath::Embedded(data) => embedded(data)?,
            DataOrPath::File(path) => contents(&beside(path))?,
        };
        let trusted =
            kubeconfig.clusters.iter().filter_map(|cluster| match cluster.authority.as_ref()? {
                DataOrPath::Embedded(data) => Some(embedded(data).ok()?.certificates),
                DataOrPath::File(_) => None,
            });
        let trusted = trusted.flatten().collect();
        match certificate {
            DataOrPath::File(path) => Ok(Self { trusted, ..in_file(&beside(path), &keys)? }),
            DataOrPath::Embedded(data) => {
                let identity = Identity::assemble(&embedded(data)?, &keys)?;
                Ok(Self {
                    identity,
                    file: slot.path.clone(),
                    bytes,
                    trusted,
                    embedded: Some(data.clone()),
                })
            }
        }
    }
}
