//! Reading trust anchors: the CAs of `--ca`, and the system's own.

use std::path::PathBuf;

use certshift_core::path::IssuerIndex;
use certshift_core::read::Contents;
use certshift_core::{Certificate, Code, Problem};
use certshift_files::{File, Input, Source};

/// Reads the CAs in these files and folders, and fails if they hold none.
pub(crate) fn read_anchors(
    paths: &[PathBuf],
    password: Option<&str>,
) -> Result<Vec<Certificate>, Problem> {
    let mut anchors = Vec::new();
    for path in paths {
        let source = Source::read(&Input::FileOrFolder(path.clone()));
        for file in source.files() {
            match certificates_in(file, password) {
                Ok(certificates) => anchors.extend(certificates),
                Err(problem) if matches!(source, Source::File(_)) => return Err(problem),
                // A folder of CAs may hold other files too.
                Err(_) => {}
            }
        }
    }
    match paths.first() {
        Some(path) if anchors.is_empty() => {
            let fix = "name a file or folder of CAs";
            Err(Problem::new(Code::Unreadable, path.display(), "holds no CA", fix))
        }
        _ => Ok(anchors),
    }
}

/// Returns the system's CAs, or none if they cannot be read.
pub(crate) fn system_roots() -> IssuerIndex {
    let paths = certshift_files::system_roots().unwrap_or_default();
    IssuerIndex::new(&read_anchors(&paths, None).unwrap_or_default())
}

fn certificates_in(file: &File, password: Option<&str>) -> Result<Vec<Certificate>, Problem> {
    let contents = Contents::parse_for_report(file.path.display(), file.bytes()?, password)?;
    Ok(contents.require_certificates()?.to_vec())
}
