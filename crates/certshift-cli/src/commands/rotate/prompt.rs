//! The confirmation that `--compromised` asks for.

use std::io::{self, IsTerminal, Write};

use certshift_core::{Code, Problem};

const WARNING: &str =
    "This replaces the CA with no overlap. Each consumer fails handshakes until it has reloaded.";

pub(super) fn confirm_compromised() -> Result<(), Problem> {
    if !io::stdin().is_terminal() {
        let message = "replaces the CA with no overlap, and there is no terminal to ask on";
        return Err(Problem::new(Code::InvalidConfig, "--compromised", message, "add --yes"));
    }
    let mut answer = String::new();
    let asked = write!(io::stderr(), "{WARNING}\nGo on? [y/N] ")
        .and_then(|()| io::stdin().read_line(&mut answer));
    if asked.is_ok() && matches!(answer.trim().to_ascii_lowercase().as_str(), "y" | "yes") {
        return Ok(());
    }
    Err(Problem::new(
        Code::ActionFailed,
        "--compromised",
        "was not confirmed, so nothing changed",
        "use --authority for a rotation with no outage",
    ))
}
