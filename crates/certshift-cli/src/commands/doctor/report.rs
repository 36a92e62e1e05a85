//! Prints doctor's report for a person: the problems first, then the hops, and last the totals.

use std::io::{self, Write};

use certshift_core::Severity;
use certshift_core::text::{count, printable};
use certshift_doctor::{
    Diagnosis, DoctorProblem, DoctorReport, FailurePolicy, FailurePolicyAdvice, HopName, HopState,
    Safety,
};

use crate::output::{Colour, Terminal};

/// The brief report cuts a list of names at this length, which is two lines of a small terminal.
const MAX_NAME_LIST_CHARS: usize = 120;

/// Shows the hops of one webhook for each problem. While there is an error, the rest is only
/// counted, so that the error stays on the screen.
pub(super) fn print_brief(terminal: &mut Terminal, report: &DoctorReport) -> io::Result<()> {
    for problem in &report.problems {
        print_problem(terminal, report, problem, MAX_NAME_LIST_CHARS)?;
    }
    for diagnosis in &report.webhooks {
        if report.problems.iter().any(|it| it.problem.source == diagnosis.name) {
            print_hop_names(terminal, diagnosis)?;
        }
    }
    if !report.problems.is_empty() {
        writeln!(terminal)?;
    }
    if report.problems.iter().any(|it| it.problem.severity == Severity::Error) {
        print_advice_counts(terminal, report)?;
    } else {
        print_unchecked_hops(terminal, report)?;
        print_grouped_advice(terminal, report)?;
    }
    if !report.webhooks.is_empty() {
        writeln!(terminal, "--verbose shows every hop of every webhook.")?;
    }
    print_totals(terminal, report)
}

pub(super) fn print_verbose(terminal: &mut Terminal, report: &DoctorReport) -> io::Result<()> {
    for problem in &report.problems {
        print_problem(terminal, report, problem, usize::MAX)?;
    }
    for diagnosis in &report.webhooks {
        print_hop_details(terminal, diagnosis)?;
    }
    writeln!(terminal)?;
    print_totals(terminal, report)
}

fn print_problem(
    terminal: &mut Terminal,
    report: &DoctorReport,
    found: &DoctorProblem,
    max_list_chars: usize,
) -> io::Result<()> {
    terminal.problems(std::slice::from_ref(&found.problem))?;
    let affected: Vec<_> =
        report.webhooks.iter().filter(|it| found.webhooks.contains(&it.name)).collect();
    let is_hidden = found.problem.severity == Severity::Error
        && affected.iter().all(|it| it.failure_policy == Some(FailurePolicy::Ignore));
    match &found.api_server_error {
        Some(_) if is_hidden => {
            writeln!(terminal, "  users see: no error, since failurePolicy: Ignore hides it")?;
        }
        Some(error) => writeln!(terminal, "  users see: {}", printable(error))?,
        None => {}
    }
    if affected.len() > 1 {
        let names = name_list(&short_names(&affected), max_list_chars);
        writeln!(terminal, "  affects {} webhooks: {names}", affected.len())?;
    }
    if found.backends.len() > 1 {
        let names = name_list(&found.backends, max_list_chars);
        writeln!(terminal, "  seen at {} endpoints: {names}", found.backends.len())?;
    }
    Ok(())
}

/// Prints one line for each state. A hop with several backends has the state of the worst.
fn print_hop_names(terminal: &mut Terminal, diagnosis: &Diagnosis) -> io::Result<()> {
    print_heading(terminal, diagnosis)?;
    let mut printed: Vec<HopName> = Vec::new();
    for state in [HopState::Failed, HopState::NotChecked, HopState::Passed] {
        let mut names = Vec::new();
        for hop in diagnosis.hops.iter().filter(|hop| hop.state == state) {
            if !printed.contains(&hop.name) {
                printed.push(hop.name);
                names.push(hop.name.to_string());
            }
        }
        if !names.is_empty() {
            print_state(terminal, state)?;
            writeln!(terminal, "{}", names.join(", "))?;
        }
    }
    Ok(())
}

fn print_hop_details(terminal: &mut Terminal, diagnosis: &Diagnosis) -> io::Result<()> {
    print_heading(terminal, diagnosis)?;
    let policy = diagnosis.failure_policy.map(|policy| format!(", failurePolicy: {policy}"));
    writeln!(terminal, "  calls {}{}", printable(&diagnosis.calls), policy.unwrap_or_default())?;
    // The hops of a backend are indented under its name.
    let mut current_backend = None;
    for hop in &diagnosis.hops {
        if let Some(backend) = &hop.backend
            && current_backend != Some(backend)
        {
            writeln!(terminal, "  {:13}{}", "", printable(backend))?;
        }
        current_backend = hop.backend.as_ref();
        print_state(terminal, hop.state)?;
        let indent = if hop.backend.is_some() { "  " } else { "" };
        let name = format!("{indent}{}", hop.name);
        writeln!(terminal, "{name:15}{}", printable(&hop.detail))?;
    }
    if let Some(advice) = &diagnosis.advice {
        write!(terminal, "  ")?;
        print_advice(terminal, advice)?;
    }
    Ok(())
}

fn print_heading(terminal: &mut Terminal, diagnosis: &Diagnosis) -> io::Result<()> {
    writeln!(terminal)?;
    terminal.paint(Colour::Bold, &printable(&diagnosis.name))?;
    writeln!(terminal)
}

fn print_state(terminal: &mut Terminal, state: HopState) -> io::Result<()> {
    let (word, colour) = match state {
        HopState::Passed => ("passed", Colour::Good),
        HopState::Failed => ("FAILED", Colour::Bad),
        HopState::NotChecked => ("not checked", Colour::Warning),
    };
    terminal.paint(colour, &format!("  {word:13}"))
}

/// Gives each reason once, so that a report with no error does not read as if all had passed.
fn print_unchecked_hops(terminal: &mut Terminal, report: &DoctorReport) -> io::Result<()> {
    let unchecked = report.webhooks.iter().flat_map(|diagnosis| {
        let hops = diagnosis.hops.iter().filter(|hop| hop.state == HopState::NotChecked);
        hops.map(move |hop| ((hop.name, &hop.detail), diagnosis))
    });
    for ((hop, reason), webhooks) in group(unchecked) {
        terminal.paint(Colour::Warning, "Not checked")?;
        writeln!(terminal, ": {hop}: {}", printable(reason))?;
        print_webhook_names(terminal, &webhooks)?;
    }
    Ok(())
}

fn print_grouped_advice(terminal: &mut Terminal, report: &DoctorReport) -> io::Result<()> {
    let advised = report.webhooks.iter().filter_map(|it| Some((it.advice.as_ref()?, it)));
    for (advice, webhooks) in group(advised) {
        print_advice(terminal, advice)?;
        print_webhook_names(terminal, &webhooks)?;
    }
    Ok(())
}

fn print_advice_counts(terminal: &mut Terminal, report: &DoctorReport) -> io::Result<()> {
    let advised = report.webhooks.iter().filter_map(|it| Some((it.advice.as_ref()?.fail_is, it)));
    let counts = group(advised).into_iter().map(|(safety, webhooks)| {
        format!("{} for {}", safety_words(safety).0, count(webhooks.len(), "webhook"))
    });
    match counts.collect::<Vec<_>>().join(", ").as_str() {
        "" => Ok(()),
        counts => writeln!(terminal, "Setting Fail is {counts}."),
    }
}

fn print_advice(terminal: &mut Terminal, advice: &FailurePolicyAdvice) -> io::Result<()> {
    let (words, colour) = safety_words(advice.fail_is);
    write!(terminal, "Setting Fail is ")?;
    terminal.paint(colour, words)?;
    writeln!(terminal, ": {}", printable(&advice.reason))
}

fn safety_words(safety: Safety) -> (&'static str, Colour) {
    match safety {
        Safety::Safe => ("safe", Colour::Good),
        Safety::NotSafe => ("not safe", Colour::Bad),
        Safety::Unknown => ("not known to be safe", Colour::Warning),
    }
}

fn print_webhook_names(terminal: &mut Terminal, webhooks: &[&Diagnosis]) -> io::Result<()> {
    writeln!(terminal, "  for {}", name_list(&short_names(webhooks), MAX_NAME_LIST_CHARS))
}

fn print_totals(terminal: &mut Terminal, report: &DoctorReport) -> io::Result<()> {
    let webhooks = count(report.webhooks.len(), "webhook");
    let problems = count(report.problems.len(), "problem");
    let hops = report.webhooks.iter().flat_map(|diagnosis| &diagnosis.hops);
    let unchecked = count(hops.filter(|hop| hop.state == HopState::NotChecked).count(), "hop");
    writeln!(terminal, "{webhooks}, {problems}, {unchecked} not checked")
}

/// Groups webhooks by key, in the order in which the keys first appear.
fn group<'a, K: PartialEq>(
    entries: impl Iterator<Item = (K, &'a Diagnosis)>,
) -> Vec<(K, Vec<&'a Diagnosis>)> {
    let mut groups: Vec<(K, Vec<&Diagnosis>)> = Vec::new();
    for (key, diagnosis) in entries {
        match groups.iter_mut().find(|(known, _)| *known == key) {
            Some((_, webhooks)) if webhooks.iter().any(|it| it.name == diagnosis.name) => {}
            Some((_, webhooks)) => webhooks.push(diagnosis),
            None => groups.push((key, vec![diagnosis])),
        }
    }
    groups
}

fn short_names(webhooks: &[&Diagnosis]) -> Vec<String> {
    webhooks.iter().map(|it| it.short_name.clone()).collect()
}

/// Lists the first name and as many more as fit in `max_chars`, and counts the rest.
fn name_list(names: &[String], max_chars: usize) -> String {
    let mut list = String::new();
    for (index, name) in names.iter().enumerate() {
        if index > 0 && list.len() + name.len() > max_chars {
            return format!("{list} and {} more", names.len() - index);
        }
        list.push_str(if index > 0 { ", " } else { "" });
        list.push_str(&printable(name));
    }
    list
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_of_names_is_cut_and_stays_text() {
        let names = ["first", "se\x1bcond", "third"].map(String::from);
        assert_eq!(name_list(&names, usize::MAX), r"first, se\u{1b}cond, third");
        assert_eq!(name_list(&names, 12), r"first, se\u{1b}cond and 1 more");
        assert_eq!(name_list(&names, 0), "first and 2 more");
    }
}
