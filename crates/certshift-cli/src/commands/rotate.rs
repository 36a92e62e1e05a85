//! `certshift rotate`.

mod args;
mod cluster;
mod host;
mod progress;
mod prompt;

use certshift_core::Problem;

pub(crate) use self::args::Args;
use crate::exit::Exit;

pub(crate) async fn run(args: &Args) -> Result<Exit, Problem> {
    match &args.config {
        Some(path) => host::rotate(args, path).await?,
        None => cluster::rotate(args).await?,
    }
    Ok(Exit::Success)
}
