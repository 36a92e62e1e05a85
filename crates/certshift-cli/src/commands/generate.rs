//! `certshift generate`: files that follow from the code.

use std::io::Write;
use std::path::PathBuf;

use certshift_core::{Code, Problem};

use crate::output::with_terminal;

#[derive(clap::Subcommand)]
pub(crate) enum Target {
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Write a man page for each command
    Man {
        /// Folder for the man pages; it is created if it is missing
        folder: PathBuf,
    },
    /// Print a CustomResourceDefinition
    Crd {
        /// Resource whose definition is printed
        #[arg(default_value = "servicecertificates")]
        resource: Resource,
    },
}

#[derive(Clone, Copy, clap::ValueEnum)]
#[value(rename_all = "lower")]
pub(crate) enum Resource {
    ServiceCertificates,
    ClusterAuthorities,
}

pub(crate) fn run(target: &Target, mut cli: clap::Command) -> Result<(), Problem> {
    let mut text = Vec::new();
    match target {
        Target::Completions { shell } => {
            clap_complete::generate(*shell, &mut cli, "certshift", &mut text)
        }
        Target::Crd { resource } => {
            text = match resource {
                Resource::ServiceCertificates => certshift_kube::service_certificate::crd_yaml(),
                Resource::ClusterAuthorities => certshift_kube::cluster_authority::crd_yaml(),
            }
            .into_bytes()
        }
        Target::Man { folder } => {
            let written = std::fs::create_dir_all(folder)
                .and_then(|()| clap_mangen::generate_to(cli, folder));
            written.map_err(|error| {
                Problem::new(
                    Code::CannotWrite,
                    folder.display(),
                    format!("cannot be written: {error}"),
                    "name a folder that you may write to",
                )
            })?;
        }
    }
    with_terminal(|terminal| terminal.write_all(&text))
}
