//! Reading one file of a scan, which may hold certificates, keys or a kubeconfig.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use certshift_core::read::{Contents, OtherContent};
use certshift_core::{Certificate, Fingerprint, Problem, text};
use certshift_files::read_contents;
use certshift_runtime::kubeconfig::{DataOrPath, Kubeconfig};
use certshift_runtime::listing::{KubeconfigEntry, Origin};

use crate::file_names::{ExpectedContent, keys_beside};
use crate::inventory::{CertificateGroup, Inventory};

/// A file to read.
pub(crate) struct ScanFile {
    pub(crate) path: PathBuf,
    /// Whether the user named this file itself, and not just a folder above it.
    pub(crate) is_named: bool,
}

impl ScanFile {
    fn expected(&self) -> ExpectedContent {
        if self.is_named { ExpectedContent::Certificate } else { ExpectedContent::of(&self.path) }
    }

    /// Whether the user may have meant a host name, and left out its port.
    fn may_be_a_host(&self) -> bool {
        self.is_named
            && !self.path.is_symlink()
            && !self.path.exists()
            && ExpectedContent::of(&self.path) == ExpectedContent::Anything
    }
}

/// Reads files into an inventory. Each thread of a scan has its own reader.
pub(crate) struct FileReader<'a> {
    /// The `--key` of the named files.
    key: Option<&'a Path>,
    password: Option<&'a str>,
    /// One shared copy of each CA, because thousands of chains may hold the same few.
    known_cas: HashMap<Fingerprint, Certificate>,
    inventory: Inventory,
}

impl<'a> FileReader<'a> {
    pub(crate) fn new(key: Option<&'a Path>, password: Option<&'a str>) -> Self {
        Self { key, password, known_cas: HashMap::new(), inventory: Inventory::default() }
    }

    pub(crate) fn read(&mut self, file: &ScanFile) {
        if let Err(problem) = self.try_read(file)
            && file.expected() != ExpectedContent::Anything
        {
            self.inventory.problems.push(problem);
        }
    }

    pub(crate) fn into_inventory(self) -> Inventory {
        self.inventory
    }

    fn try_read(&mut self, file: &ScanFile) -> Result<(), Problem> {
        let bytes = certshift_files::read(&file.path).map_err(|problem| {
            if file.may_be_a_host() {
                problem.with_fix("check the path; an endpoint is HOST:PORT or an https URL")
            } else {
                problem
            }
        })?;
        match Contents::parse(file.path.display(), &bytes, self.password) {
            Ok(contents) if contents.certificates.is_empty() => {
                self.check_without_certificates(file, &contents)
            }
            Ok(contents) => {
                let keys = self.candidate_keys(file, &contents);
                self.add(Origin::File(file.path.clone()), contents, keys);
                Ok(())
            }
            Err(problem) => {
                let text = text::decode(&bytes);
                if !Kubeconfig::may_be(&text) {
                    return Err(problem);
                }
                self.read_kubeconfig(file, &text);
                Ok(())
            }
        }
    }

    /// Records the weak keys of a file that has no certificate, and fails if it should have one.
    fn check_without_certificates(
        &mut self,
        file: &ScanFile,
        contents: &Contents,
    ) -> Result<(), Problem> {
        let weak_keys = contents.keys.iter().filter_map(|key| key.weakness(&contents.source));
        self.inventory.problems.extend(weak_keys);

        // A shell pattern such as `*.pem` names keys and CRLs along with the certificates.
        let has_key_or_crl =
            !contents.keys.is_empty() || !contents.crls.is_empty() || contents.locked.is_some();
        let is_key_or_crl_file = has_key_or_crl
            && contents.other != Some(OtherContent::Archive)
            && ExpectedContent::of(&file.path) != ExpectedContent::Certificate;
        if file.expected() == ExpectedContent::Certificate && !is_key_or_crl_file {
            contents.require_certificates()?;
        }
        Ok(())
    }

    /// Reads the places where the key of `contents` may be: `--key`, or else the file itself, or
    /// else the files beside it.
    fn candidate_keys(
        &self,
        file: &ScanFile,
        contents: &Contents,
    ) -> Vec<Result<Contents, Problem>> {
        if file.is_named
            && let Some(key) = self.key
        {
            return vec![read_contents(key, self.password)];
        }
        if !contents.keys.is_empty() || contents.locked.is_some() {
            return vec![Ok(contents.clone())];
        }
        let mut keys = Vec::new();
        for path in keys_beside(&file.path).iter().filter(|path| path.is_file()) {
            // It is normal for a key to be unreadable by this user, so that is not a problem.
            if let Ok(bytes) = certshift_files::read(path) {
                keys.push(Contents::parse(path.display(), &bytes, self.password));
            }
        }
        keys
    }

    fn read_kubeconfig(&mut self, file: &ScanFile, text: &str) {
        let path = &file.path;
        let kubeconfig = match Kubeconfig::parse(&path.display().to_string(), text) {
            Ok(kubeconfig) => kubeconfig,
            Err(problem) => {
                // Chart templates and the like only resemble kubeconfigs, so the name decides.
                let is_meant_as_kubeconfig = file.expected() != ExpectedContent::Anything
                    || path.extension().is_none_or(|extension| extension == "conf");
                if is_meant_as_kubeconfig {
                    self.inventory.problems.push(problem);
                }
                return;
            }
        };
        let origin =
            |kind, name: &str| Origin::Embedded { file: path.clone(), kind, name: name.to_owned() };
        for cluster in &kubeconfig.clusters {
            let Some(authority) = &cluster.authority else { continue };
            let origin = origin(KubeconfigEntry::Cluster, &cluster.name);
            self.read_kubeconfig_entry(path, origin, authority, None);
        }
        for user in &kubeconfig.users {
            let Some(certificate) = &user.certificate else { continue };
            let origin = origin(KubeconfigEntry::User, &user.name);
            self.read_kubeconfig_entry(path, origin, certificate, user.key.as_ref());
        }
    }

    fn read_kubeconfig_entry(
        &mut self,
        kubeconfig: &Path,
        origin: Origin,
        certificate: &DataOrPath,
        key: Option<&DataOrPath>,
    ) {
        let (source, password) = (origin.to_string(), self.password);
        let read = |value: &DataOrPath| {
            value.read(&source, password, |path| kubeconfig.with_file_name("").join(path))
        };
        let contents = read(certificate).and_then(|contents| {
            contents.require_certificates()?;
            Ok(contents)
        });
        match contents {
            Ok(contents) => self.add(origin, contents, key.into_iter().map(read).collect()),
            Err(problem) => self.inventory.problems.push(problem),
        }
    }

    fn add(&mut self, origin: Origin, contents: Contents, keys: Vec<Result<Contents, Problem>>) {
        let key = self.inventory.check_keys(&contents, keys);
        let mut certificates = contents.certificates;
        for ca in certificates.iter_mut().skip(1).filter(|certificate| certificate.is_ca()) {
            *ca = self.known_cas.entry(ca.fingerprint()).or_insert_with(|| ca.clone()).clone();
        }
        certificates.shrink_to_fit();
        self.inventory.groups.push(CertificateGroup {
            origin: Arc::new(origin),
            certificates,
            key,
        });
    }
}
