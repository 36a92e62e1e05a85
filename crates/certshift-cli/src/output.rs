//! Standard output: JSON, colour and problems.

use std::io::{self, BufWriter, IsTerminal, Write};

use certshift_core::text::printable;
use certshift_core::{Code, Problem, Severity};
use serde::Serialize;

use crate::args::ReportFormat;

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

pub(crate) struct Screen {
    out: BufWriter<io::StdoutLock<'static>>,
    coloured: bool,
    /// `None` when nothing should be cut to fit, as in a pipe.
    pub(crate) width: Option<usize>,
}

/// Runs `print`. A reader that went away, such as `head`, is no failure.
pub(crate) fn with_screen(
    print: impl FnOnce(&mut Screen) -> io::Result<()>,
) -> Result<(), Problem> {
    let stdout = io::stdout();
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let coloured = stdout.is_terminal()
        && variable("NO_COLOR").is_none()
        && variable("TERM").as_deref() != Some("dumb");
    let width = terminal_size::terminal_size_of(&stdout).map(|(width, _)| usize::from(width.0));
    let width = variable("COLUMNS").and_then(|columns| columns.parse().ok()).or(width);
    let mut screen = Screen { out: BufWriter::new(stdout.lock()), coloured, width };
    match print(&mut screen).and_then(|()| screen.flush()) {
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
pub(crate) fn say(line: &str) -> Result<(), Problem> {
    with_screen(|screen| writeln!(screen, "{}", printable(line)))
}

impl Screen {
    pub(crate) fn json(&mut self, value: &impl Serialize) -> io::Result<()> {
        serde_json::to_writer_pretty(&mut self.out, value)?;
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

    /// Never cut to fit, since each must be read whole.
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

impl Write for Screen {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.out.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

impl ReportFormat {
    /// A program that asked for JSON gets JSON, even when there is no report.
    pub(crate) fn or_print_problem(self, result: Result<u8, Problem>) -> Result<u8, Problem> {
        if let (Self::Json, Err(problem)) = (self, &result) {
            with_screen(|screen| screen.json(&serde_json::json!({ "problems": [problem] })))?;
        }
        result
    }

    pub(crate) fn print(
        self,
        report: &impl Serialize,
        table: impl FnOnce(&mut Screen) -> io::Result<()>,
    ) -> Result<(), Problem> {
        with_screen(|screen| match self {
            Self::Table => table(screen),
            Self::Json => screen.json(report),
        })
    }
}
