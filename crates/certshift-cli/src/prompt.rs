//! Asks for confirmation on the terminal.

use std::io::{self, IsTerminal, Write};

use certshift_core::{Code, Problem};

/// What a person answered.
#[derive(PartialEq, Eq)]
pub(crate) enum Reply {
    Yes,
    No,
    NoTerminal,
}

/// `warning` comes before the question, and ends with a line break unless it is empty.
pub(crate) fn ask(warning: &str) -> Reply {
    if !io::stdin().is_terminal() {
        return Reply::NoTerminal;
    }
    let mut answer = String::new();
    let asked = write!(io::stderr(), "{warning}Go on? [y/N] ")
        .and_then(|()| io::stdin().read_line(&mut answer));
    let is_yes =
        asked.is_ok() && matches!(answer.trim().to_ascii_lowercase().as_str(), "y" | "yes");
    if is_yes { Reply::Yes } else { Reply::No }
}

pub(crate) fn confirm_plan() -> Result<(), Problem> {
    let problem = |code, message, fix| Err(Problem::new(code, "the plan", message, fix));
    match ask("") {
        Reply::Yes => Ok(()),
        Reply::No => problem(
            Code::ActionFailed,
            "was not confirmed, so nothing changed",
            "run the command again when you are ready",
        ),
        Reply::NoTerminal => problem(
            Code::InvalidConfig,
            "needs a confirmation, and there is no terminal to ask on",
            "add --yes",
        ),
    }
}
