//! Printing to standard output: tables, JSON, colour and problems.

pub(crate) mod expiry;
mod printable_json;
mod report_format;
pub(crate) mod table;
mod terminal;

pub(crate) use self::printable_json::PrintableJson;
pub(crate) use self::report_format::ReportFormat;
pub(crate) use self::terminal::{Colour, Terminal, print_dry_run, print_line, with_terminal};
