//! The confirmation that `--compromised` asks for.

use certshift_core::{Code, Problem};

use crate::prompt::{Reply, ask};

const WARNING: &str =
    "This replaces the CA with no overlap. Each consumer fails handshakes until it has reloaded.\n";

pub(super) fn confirm_compromised() -> Result<(), Problem> {
    let problem = |code, message, fix| Err(Problem::new(code, "--compromised", message, fix));
    match ask(WARNING) {
        Reply::Yes => Ok(()),
        Reply::No => problem(
            Code::ActionFailed,
            "was not confirmed, so nothing changed",
            "use --authority for a rotation with no outage",
        ),
        Reply::NoTerminal => problem(
            Code::InvalidConfig,
            "replaces the CA with no overlap, and there is no terminal to ask on",
            "add --yes",
        ),
    }
}
