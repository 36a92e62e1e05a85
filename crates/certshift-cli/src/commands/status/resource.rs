//! The parts of a status that look the same for both custom resources.

use std::io::{self, Write};

use certshift_core::text::printable;
use certshift_kube::conditions::{ConditionStatus, ConditionType, HasConditions, VerifiedReason};
use certshift_kube::service_certificate::BundleStatus;

use crate::output::table::{self, Fit, plain};
use crate::output::{Colour, Terminal};

pub(super) fn print_heading(
    terminal: &mut Terminal,
    name: &str,
    status: &impl HasConditions,
) -> io::Result<()> {
    terminal.paint(Colour::Bold, &printable(name))?;
    for condition in status.health_conditions() {
        let colour = match condition.status {
            ConditionStatus::True => Colour::Good,
            ConditionStatus::False => Colour::Bad,
            ConditionStatus::Unknown => Colour::Warning,
        };
        terminal.paint(
            colour,
            &printable(&format!("  {}={}", condition.kind, condition.status.as_str())),
        )?;
    }
    writeln!(terminal)?;
    // The table of consumers explains every other reason.
    for (reason, lead) in [
        (VerifiedReason::NoConsumers, "Nothing is proven yet"),
        (VerifiedReason::NoEndpoints, "Not proven"),
        (VerifiedReason::Checking, "Not proven yet"),
    ] {
        if let Some(verified) =
            status.condition(ConditionType::Verified).filter(|it| it.reason == reason.as_str())
        {
            writeln!(terminal, "{lead}: {}", printable(&verified.message))?;
        }
    }
    Ok(())
}

pub(super) fn print_bundles(
    terminal: &mut Terminal,
    title: &'static str,
    bundles: &[BundleStatus],
) -> io::Result<()> {
    if !bundles.is_empty() {
        writeln!(terminal)?;
        let rows = bundles.iter().map(|bundle| {
            let (word, colour) =
                if bundle.injected { ("yes", Colour::Good) } else { ("no", Colour::Bad) };
            [plain(&bundle.name), (word.to_owned(), colour)]
        });
        table::print(terminal, [(title, Fit::CutStart), ("INJECTED", Fit::Fixed)], rows)?;
    }
    Ok(())
}
