//! Reads the help of every command.

use testkit::Dir;

use crate::support::call;

pub(crate) struct Help {
    /// Such as `certshift node renew`.
    pub(crate) command: String,
    pub(crate) about: String,
    pub(crate) usage: String,
    pub(crate) has_subcommands: bool,
    /// The syntax and the description of each argument and flag.
    pub(crate) flags: Vec<(String, String)>,
}

/// What `-h` shows for `certshift` and for each command below it, parents first.
pub(crate) fn of_every_command() -> Vec<Help> {
    of("")
}

fn of(arguments: &str) -> Vec<Help> {
    let text = call(&Dir::new(), &format!("{arguments} -h")).expect(0).stdout;
    let mut sections = text.split("\n\n");
    let about = sections.next().unwrap().replace('\n', " ");
    let usage =
        sections.next().unwrap().strip_prefix("Usage: ").unwrap().replace("\n       ", "\n");
    let (mut flags, mut subcommands) = (Vec::new(), Vec::new());
    for section in sections {
        let (heading, body) = section.split_once('\n').unwrap_or_default();
        for item in items(body) {
            let (syntax, description) = item.split_once("  ").unwrap_or((&item, ""));
            if heading == "Commands:" && syntax != "help" {
                subcommands.extend(of(&format!("{arguments} {syntax}")));
            } else if syntax.starts_with(['-', '<', '[']) {
                flags.push((syntax.to_owned(), description.trim().to_owned()));
            }
        }
    }
    let (command, has_subcommands) = (format!("certshift{arguments}"), !subcommands.is_empty());
    [Help { command, about, usage, has_subcommands, flags }]
        .into_iter()
        .chain(subcommands)
        .collect()
}

/// Joins the lines of each item of a help section. A wrapped line is indented further than an item.
fn items(body: &str) -> Vec<String> {
    let mut items: Vec<String> = Vec::new();
    for line in body.lines() {
        match items.last_mut() {
            Some(item) if line.starts_with("       ") => {
                *item += if item.contains("  ") { " " } else { "  " };
                *item += line.trim();
            }
            _ => items.push(line.trim().to_owned()),
        }
    }
    items
}
