//! Reading the files and kubeconfigs of a scan.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use certshift_core::read::{Contents, OtherContent};
use certshift_core::{Certificate, Code, Fingerprint, Problem, text};
use certshift_files::read_contents;

use super::file_names::{Expect, expect, keys_beside};
use super::walk::Walk;
use super::{Findings, Found, Origin, Progress, Request};
use certshift_runtime::kubeconfig::{DataOrPath, Kubeconfig};
use certshift_runtime::listing::KubeconfigEntry;

const MAX_THREADS: usize = 8;

struct Job {
    path: PathBuf,
    /// Whether the user named this very file.
    named: bool,
}

pub(super) fn scan(request: &Request, password: Option<&str>, progress: &Progress) -> Findings {
    let mut walk = Walk::default();
    let mut jobs = Vec::new();
    let (folders, files): (Vec<_>, Vec<_>) = request.paths.iter().partition(|path| path.is_dir());
    for path in files {
        if path.metadata().ok().is_none_or(|metadata| walk.is_new(&metadata)) {
            progress.listed.fetch_add(1, Ordering::Relaxed);
            jobs.push(Job { path: path.clone(), named: true });
        }
    }
    for folder in folders {
        jobs.extend(
            walk.files_below(folder, progress).into_iter().map(|path| Job { path, named: false }),
        );
    }

    let next = AtomicUsize::new(0);
    let work = || {
        let mut reader = Reader {
            key: request.key.as_deref(),
            password,
            issuers: HashMap::new(),
            findings: Findings::default(),
        };
        while let Some(job) = jobs.get(next.fetch_add(1, Ordering::Relaxed)) {
            reader.read(job);
            progress.read.fetch_add(1, Ordering::Relaxed);
        }
        reader.findings
    };
    let threads = std::thread::available_parallelism()
        .map_or(1, usize::from)
        .min(MAX_THREADS)
        .min(jobs.len());
    let mut findings = Findings { found: Vec::new(), problems: walk.problems };
    std::thread::scope(|scope| {
        let helpers: Vec<_> = (1..threads)
            .filter_map(|_| std::thread::Builder::new().spawn_scoped(scope, work).ok())
            .collect();
        findings.append(work());
        for helper in helpers {
            findings.append(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
    });

    // A check that finds nothing is most likely looking in the wrong place.
    if findings.found.is_empty() && findings.problems.is_empty() {
        let nothing = |path: &PathBuf| {
            Problem::new(Code::Unreadable, path.display(), "holds no certificate", "check the path")
        };
        findings.problems.extend(request.paths.iter().map(nothing));
    }
    findings
}

struct Reader<'a> {
    key: Option<&'a Path>,
    password: Option<&'a str>,
    /// Thousands of chains share a few CAs, so each is kept once.
    issuers: HashMap<Fingerprint, Certificate>,
    findings: Findings,
}

impl Reader<'_> {
    fn read(&mut self, job: &Job) {
        let expected = if job.named { Expect::Certificate } else { expect(&job.path) };
        if let Err(problem) = self.try_read(job, expected)
            && expected > Expect::Nothing
        {
            self.findings.problems.push(problem);
        }
    }

    fn try_read(&mut self, job: &Job, expected: Expect) -> Result<(), Problem> {
        let path = &job.path;
        let may_be_a_host =
            job.named && !path.is_symlink() && !path.exists() && expect(path) == Expect::Nothing;
        let hint = |problem: Problem| {
            if may_be_a_host {
                problem.with_fix("check the path; an endpoint is HOST:PORT or an https URL")
            } else {
                problem
            }
        };
        let bytes = certshift_files::read(path).map_err(hint)?;
        let parsed = Contents::parse(path.display(), &bytes, self.password);
        if parsed.is_err() {
            let text = text::decode(&bytes);
            if Kubeconfig::may_be(&text) {
                // Chart templates and the like only look like kubeconfigs; a `.conf` is meant as one.
                let is_meant = expected > Expect::Nothing
                    || path.extension().is_none_or(|extension| extension == "conf");
                match Kubeconfig::parse(&path.display().to_string(), &text) {
                    Ok(kubeconfig) => self.read_kubeconfig(path, &kubeconfig),
                    Err(problem) => self.findings.problems.extend(is_meant.then_some(problem)),
                }
                return Ok(());
            }
        }

        let contents = parsed?;
        if contents.certificates.is_empty() {
            let weak = contents.keys.iter().filter_map(|key| key.weakness(&contents.source));
            self.findings.problems.extend(weak);
            // A shell pattern names keys and CRLs along with the certificates.
            let is_companion =
                !contents.keys.is_empty() || !contents.crls.is_empty() || contents.locked.is_some();
            let excused = expect(path) < Expect::Certificate
                && is_companion
                && contents.other != Some(OtherContent::Archive);
            return if expected == Expect::Certificate && !excused {
                contents.require_certificates().map(drop)
            } else {
                Ok(())
            };
        }
        let keys = match self.key.filter(|_| job.named) {
            Some(key) => vec![read_contents(key, self.password)],
            None if !contents.keys.is_empty() || contents.locked.is_some() => {
                vec![Ok(contents.clone())]
            }
            // A key that this user may not read is as it should be.
            None => keys_beside(path)
                .iter()
                .filter(|key| key.is_file())
                .filter_map(|key| {
                    Some(Contents::parse(
                        key.display(),
                        &certshift_files::read(key).ok()?,
                        self.password,
                    ))
                })
                .collect(),
        };
        self.add(Origin::File(path.clone()), contents, keys);
        Ok(())
    }

    fn read_kubeconfig(&mut self, path: &Path, kubeconfig: &Kubeconfig) {
        let clusters = kubeconfig
            .clusters
            .iter()
            .map(|cluster| (KubeconfigEntry::Cluster, &cluster.name, &cluster.authority, &None));
        let users = kubeconfig
            .users
            .iter()
            .map(|user| (KubeconfigEntry::User, &user.name, &user.certificate, &user.key));
        for (kind, name, certificate, key) in clusters.chain(users) {
            let Some(certificate) = certificate else { continue };
            let origin = Origin::Embedded { file: path.to_owned(), kind, name: name.clone() };
            let (source, password) = (origin.to_string(), self.password);
            let read = |material: &DataOrPath| {
                material.read(&source, password, |file| path.with_file_name("").join(file))
            };
            match read(certificate)
                .and_then(|contents| contents.require_certificates().map(drop).map(|()| contents))
            {
                Ok(contents) => self.add(origin, contents, key.iter().map(read).collect()),
                Err(problem) => self.findings.problems.push(problem),
            }
        }
    }

    fn add(&mut self, origin: Origin, contents: Contents, keys: Vec<Result<Contents, Problem>>) {
        let key = self.findings.judge_key(&contents, keys);
        let mut certificates = contents.certificates;
        for issuer in certificates.iter_mut().skip(1).filter(|certificate| certificate.is_ca()) {
            *issuer =
                self.issuers.entry(issuer.fingerprint()).or_insert_with(|| issuer.clone()).clone();
        }
        certificates.shrink_to_fit();
        self.findings.found.push(Found { origin: Arc::new(origin), certificates, key });
    }
}
