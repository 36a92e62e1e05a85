//! `certshift run`: its flags, and the choice between a dry run and a real one.

use std::path::PathBuf;

use certshift_core::Problem;
use certshift_host::run::{self, Config};

use crate::exit::Exit;
use crate::flags::DaemonFlags;
use crate::output::print_dry_run;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Path of the TOML configuration file
    config: PathBuf,

    /// Print the next steps and change nothing
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    pub(crate) daemon: DaemonFlags,
}

pub(crate) async fn run(args: Args) -> Result<Exit, Problem> {
    let mut config = Config::load(&args.config)?;
    if args.dry_run {
        print_dry_run(&run::dry_run(&config, None)?)?;
    } else {
        config.admin = args.daemon.admin.or(config.admin);
        run::run(config).await?;
    }
    Ok(Exit::Success)
}
