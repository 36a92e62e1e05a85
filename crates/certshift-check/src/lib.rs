//! The inventory behind `certshift check`: find certificates, then say what breaks next.

mod assess;
pub mod cluster;
mod endpoints;
mod exporter;
mod file_names;
mod files;
mod issuers;
mod report;
mod walk;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use certshift_core::read::Contents;
use certshift_core::{Certificate, Code, Problem, mismatch};
use certshift_files::{Input, Source};
use jiff::Timestamp;

use self::assess::{Criteria, assess};
pub use self::exporter::export;
pub use self::report::Report;
use certshift_runtime::Endpoint;
use certshift_runtime::listing::{ListedCertificate, Origin};

#[derive(Clone, Debug)]
pub struct Request {
    pub paths: Vec<PathBuf>,
    pub endpoints: Vec<Endpoint>,
    /// Endpoints that should serve one of the certificates in `paths`.
    pub served: Vec<Endpoint>,
    pub server_name: Option<String>,
    pub ca: Vec<PathBuf>,
    /// The key of the files named in `paths`, in place of one found beside them.
    pub key: Option<PathBuf>,
    pub password_file: Option<PathBuf>,
    pub warn: Option<Duration>,
    pub timeout: Duration,
}

/// Certificates that were found together.
#[derive(Clone, Debug)]
pub struct Found {
    pub origin: Arc<Origin>,
    pub certificates: Vec<Certificate>,
    pub key: Key,
}

/// What is known of the key that goes with some certificates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key {
    /// So they may be only trusted, and nobody's identity.
    Absent,
    /// As a file or a handshake shows.
    Fits,
    Faulty(Code),
}

#[derive(Debug, Default)]
pub struct Findings {
    pub found: Vec<Found>,
    pub problems: Vec<Problem>,
}

impl Findings {
    /// `keys` are the places where the key of `contents` may be; one that fits is enough.
    pub fn judge_key(&mut self, contents: &Contents, keys: Vec<Result<Contents, Problem>>) -> Key {
        let verdicts: Vec<_> = keys.into_iter().map(|keys| check_key(contents, &keys?)).collect();
        match verdicts.into_iter().reduce(Result::or) {
            None => Key::Absent,
            Some(Ok(())) => Key::Fits,
            Some(Err(problem)) => {
                let code = problem.code;
                self.problems.push(problem);
                Key::Faulty(code)
            }
        }
    }

    fn append(&mut self, mut other: Self) {
        self.found.append(&mut other.found);
        self.problems.append(&mut other.problems);
    }
}

/// How far a scan has come, in files.
#[derive(Debug, Default)]
pub struct Progress {
    pub listed: AtomicU64,
    pub read: AtomicU64,
}

/// Fails only if the CAs or the password that the request names cannot be read. `elsewhere` is
/// what was found in a cluster.
pub async fn check(
    request: &Request,
    elsewhere: Findings,
    progress: &Progress,
) -> Result<Report, Problem> {
    let password =
        request.password_file.as_deref().map(certshift_files::read_password).transpose()?;
    let password = password.as_deref().map(String::as_str);
    let anchors =
        (!request.ca.is_empty()).then(|| read_anchors(&request.ca, password)).transpose()?;

    let mut findings = tokio::task::block_in_place(|| files::scan(request, password, progress));
    findings.append(elsewhere);
    let from_the_wire = endpoints::probe_all(request, &findings.found).await;
    findings.append(from_the_wire);
    let criteria = Criteria { anchors, warn: request.warn, now: Timestamp::now() };
    Ok(tokio::task::block_in_place(|| assess(findings, &criteria)))
}

fn read_anchors(paths: &[PathBuf], password: Option<&str>) -> Result<Vec<Certificate>, Problem> {
    let mut anchors = Vec::new();
    for path in paths {
        let source = Source::read(&Input::FileOrFolder(path.clone()));
        for file in source.files() {
            let contents = file
                .bytes()
                .and_then(|bytes| Contents::parse(file.path.display(), bytes, password));
            match contents.and_then(|contents| contents.require_certificates().map(<[_]>::to_vec)) {
                Ok(certificates) => anchors.extend(certificates),
                Err(problem) if matches!(source, Source::File(_)) => return Err(problem),
                // A folder of CAs may hold other things too.
                Err(_) => {}
            }
        }
    }
    match paths.first() {
        Some(path) if anchors.is_empty() => Err(Problem::new(
            Code::Unreadable,
            path.display(),
            "holds no CA",
            "name a file or folder of CAs",
        )),
        _ => Ok(anchors),
    }
}

fn check_key(contents: &Contents, keys: &Contents) -> Result<(), Problem> {
    let only_unproven =
        |problem: Problem| if keys.locked.is_some() { problem.warning() } else { problem };
    let mut matchers =
        keys.require_keys().map_err(only_unproven)?.iter().filter_map(|key| key.matcher());
    if matchers.any(|matches| contents.certificates.iter().any(&matches)) {
        Ok(())
    } else {
        Err(mismatch(contents, keys))
    }
}
