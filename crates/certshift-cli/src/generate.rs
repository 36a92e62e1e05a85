//! `certshift generate`: files that follow from the code.

use std::io::Write;
use std::path::PathBuf;

use certshift_core::{Code, Problem};
use clap::CommandFactory;

use crate::args::Cli;
use crate::output::with_screen;

#[derive(clap::Subcommand)]
pub(crate) enum What {
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Write a man page for each command
    Man {
        /// The folder for them, which is made if need be
        folder: PathBuf,
    },
    /// Print the ServiceCertificate CRD
    Crd,
}

pub(crate) fn run(what: &What) -> Result<(), Problem> {
    let mut text = Vec::new();
    match what {
        What::Completions { shell } => {
            clap_complete::generate(*shell, &mut Cli::command(), "certshift", &mut text)
        }
        What::Crd => text = certshift_operator::certificates::definition().into_bytes(),
        What::Man { folder } => {
            let written = std::fs::create_dir_all(folder)
                .and_then(|()| clap_mangen::generate_to(Cli::command(), folder));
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
    with_screen(|screen| screen.write_all(&text))
}
