//! Standard output, with its colours and its width.

use std::io::{self, BufWriter, IsTerminal, Write};

use certshift_core::text::printable;
use certshift_core::{Code, Problem, Severity};
use serde::Serialize;

use super::printable_json::PrintableJson;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Colour {
    Plain,
    Bold,
    Good,
    Warning,
    Bad,
}

impl Colour {
    pub(crate) fn of(severity: Severity) -> Self {
        if severity == Severity::Error { Self::Bad } else { Self::Warning }
    }
}

pub(crate) struct Terminal {
    out: BufWriter<io::StdoutLock<'static>>,
    coloured: bool,
    /// This is `None` when nothing should be cut to fit, as in a pipe.
    pub(crate) width: Option<usize>,
}

/// Runs `print`. A reader that went away, such as `head`, is no failure.
pub(crate) fn with_terminal(
    print: impl FnOnce(&mut Terminal) -> io::Result<()>,
) -> Result<(), Problem> {
    let stdout = io::stdout();
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let coloured = stdout.is_terminal()
        && variable("NO_COLOR").is_none()
        && variable("TERM").as_deref() != Some("dumb");
    let width = terminal_size::terminal_size_of(&stdout).map(|(width, _)| usize::from(width.0));
    let width = variable("COLUMNS").and_then(|columns| columns.parse().ok()).or(width);
    let mut terminal = Terminal { out: BufWriter::new(stdout.lock()), coloured, width };
    match print(&mut terminal).and_then(|()| terminal.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(Problem::new(
            Code::CannotWrite,
            "standard output",
            format!("cannot be written: {error}"),
            "check where it goes",
        )),
        _ => Ok(()),
    }
}

/// Prints one line of text that may hold names from users' files.
pub(crate) fn print_line(line: &str) -> Result<(), Problem> {
    with_terminal(|terminal| writeln!(terminal, "{}", printable(line)))
}

/// Prints the steps that a dry run would take.
pub(crate) fn print_dry_run(steps: &[String]) -> Result<(), Problem> {
    if steps.is_empty() {
        print_line("nothing to write now")?;
    }
    steps.iter().try_for_each(|step| print_line(&format!("would {step}")))
}

impl Terminal {
    pub(crate) fn json(&mut self, value: &impl Serialize) -> io::Result<()> {
        serde_json::to_writer_pretty(PrintableJson(&mut self.out), value)?;
        writeln!(self)
    }

    pub(crate) fn paint(&mut self, colour: Colour, text: &str) -> io::Result<()> {
        let code = match colour {
            Colour::Bold if self.coloured => 1,
            Colour::Bad if self.coloured => 31,
            Colour::Good if self.coloured => 32,
            Colour::Warning if self.coloured => 33,
            _ => return self.write_all(text.as_bytes()),
        };
        write!(self, "\x1b[{code}m{text}\x1b[0m")
    }

    /// Problems are never cut to fit, since each must be read whole.
    pub(crate) fn problems(&mut self, problems: &[Problem]) -> io::Result<()> {
        for problem in problems {
            writeln!(self)?;
            self.paint(
                Colour::of(problem.severity),
                &format!("{}[{}]", problem.severity.as_str(), problem.code),
            )?;
            writeln!(self, ": {problem}")?;
        }
        Ok(())
    }
}

impl Write for Terminal {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.out.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
