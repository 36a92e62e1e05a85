//! Reading one file of a scan, which may hold certificates, keys, CRLs or a kubeconfig.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use certshift_core::Problem;
use certshift_core::path::IssuerIndex;
use certshift_core::read::{Contents, OtherContent};
use certshift_files::read_contents;
use certshift_runtime::listing::Origin;

use crate::collector::{Collector, Document};
use crate::file_names::{CA_FILE_NAMES, ExpectedContent, is_json_store, keys_beside};
use crate::inventory::Inventory;
use crate::options::CheckOptions;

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
    options: &'a CheckOptions,
    collector: Collector<'a>,
    /// The CAs beside the named files, by folder.
    cas_beside: HashMap<PathBuf, Arc<IssuerIndex>>,
}

impl<'a> FileReader<'a> {
    pub(crate) fn new(options: &'a CheckOptions, password: Option<&'a str>) -> Self {
        Self { options, collector: Collector::new(password), cas_beside: HashMap::new() }
    }

    pub(crate) fn read(&mut self, file: &ScanFile) {
        if let Err(problem) = self.try_read(file)
            && file.expected() != ExpectedContent::Anything
        {
            self.collector.inventory.problems.push(problem);
        }
    }

    pub(crate) fn into_inventory(self) -> Inventory {
        self.collector.inventory
    }

    fn try_read(&mut self, file: &ScanFile) -> Result<(), Problem> {
        let bytes = certshift_files::read(&file.path).map_err(|problem| {
            if file.may_be_a_host() {
                problem.with_fix("check the path; an endpoint is HOST:PORT or a URL")
            } else {
                problem
            }
        })?;
        let origin = Origin::File(file.path.clone());
        match self.collector.parse(&origin, &bytes)? {
            Document::Certificates(contents) => return self.add(file, origin, contents),
            Document::Kubeconfig(Ok(kubeconfig)) => {
                self.collector.add_kubeconfig(origin, &kubeconfig)
            }
            Document::JsonStore(Ok(store)) => self.collector.add_json_store(origin, &store),
            // Chart templates and the like only resemble these, so the name decides.
            Document::Kubeconfig(Err(problem)) | Document::JsonStore(Err(problem)) => {
                let is_meant_so = file.expected() != ExpectedContent::Anything
                    || is_json_store(&file.path)
                    || file.path.extension().is_none_or(|extension| extension == "conf");
                self.collector.inventory.problems.extend(is_meant_so.then_some(problem));
            }
        }
        Ok(())
    }

    fn add(&mut self, file: &ScanFile, origin: Origin, contents: Contents) -> Result<(), Problem> {
        let (mut keys, has_crls) = (Vec::new(), !contents.crls.is_empty());
        if contents.certificates.is_empty() {
            self.check_without_certificates(file, &contents)?;
        } else {
            keys = self.candidate_keys(file, &contents);
        }
        // The CAs of `--ca` take the place of a file that the user did not ask about.
        let wants_cas = file.is_named && self.options.ca.is_empty();
        let beside = wants_cas.then(|| self.cas_beside(&file.path));
        if let Some(group) = self.collector.add(origin, contents, keys) {
            (group.is_named, group.beside) = (file.is_named, beside.clone());
        }
        if let Some(crls) = self.collector.inventory.crls.last_mut().filter(|_| has_crls) {
            crls.beside = beside;
        }
        Ok(())
    }

    fn cas_beside(&mut self, path: &Path) -> Arc<IssuerIndex> {
        let read = || {
            let paths = CA_FILE_NAMES.iter().map(|name| path.with_file_name(name));
            let files =
                paths.filter(|it| it.is_file()).filter_map(|it| read_contents(&it, None).ok());
            let cas: Vec<_> = files.flat_map(|contents| contents.certificates).collect();
            Arc::new(IssuerIndex::new(cas.iter().filter(|ca| ca.may_issue())))
        };
        self.cas_beside.entry(path.with_file_name("")).or_insert_with(read).clone()
    }

    /// Records the weak keys of a file that has no certificate, and fails if it should have one.
    fn check_without_certificates(
        &mut self,
        file: &ScanFile,
        contents: &Contents,
    ) -> Result<(), Problem> {
        let weak_keys = contents.keys.iter().filter_map(|key| key.weakness(&contents.source));
        self.collector.inventory.problems.extend(weak_keys);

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
            && let Some(key) = &self.options.key
        {
            return vec![read_contents(key, self.collector.password)];
        }
        if !contents.keys.is_empty() || contents.locked.is_some() {
            return vec![Ok(contents.clone())];
        }
        let mut keys = Vec::new();
        for path in keys_beside(&file.path).iter().filter(|path| path.is_file()) {
            // It is normal for a key to be unreadable by this user, so that is not a problem.
            if let Ok(bytes) = certshift_files::read(path) {
                keys.push(Contents::parse(path.display(), &bytes, self.collector.password));
            }
        }
        keys
    }
}
