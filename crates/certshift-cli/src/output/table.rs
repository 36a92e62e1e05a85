//! Tables that fit the terminal.

use std::io::{self, Write};

use certshift_core::text::printable;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::output::{Colour, Terminal};

const GAP: usize = 2;
const NARROWEST: usize = 8;
/// Columns are dropped before the others get narrower than this.
const COMFORTABLE: usize = 20;

/// What happens to a column when the table is too wide.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fit {
    Fixed,
    Omit,
    CutStart,
    CutEnd,
}

pub(crate) type Cell = (String, Colour);

pub(crate) fn plain(text: impl ToString) -> Cell {
    (text.to_string(), Colour::Plain)
}

/// Iterates over `rows` twice, so that a long table is never held in memory.
pub(crate) fn print<const N: usize>(
    terminal: &mut Terminal,
    columns: [(&str, Fit); N],
    rows: impl Iterator<Item = [Cell; N]> + Clone,
) -> io::Result<()> {
    let rows = [columns.map(|(title, _)| (title.to_owned(), Colour::Bold))].into_iter().chain(rows);
    let mut layout = columns.map(|(_, fit)| (0, fit));
    for row in rows.clone() {
        layout
            .iter_mut()
            .zip(row)
            .for_each(|((width, _), (text, _))| *width = printable(&text).width().max(*width));
    }
    if let Some(limit) = terminal.width {
        shrink(&mut layout, limit);
    }
    for row in rows {
        let mut padding = 0;
        for ((text, colour), (width, fit)) in
            row.into_iter().zip(layout).filter(|(_, (width, _))| *width > 0)
        {
            let text = cut(&printable(&text), width, fit);
            write!(terminal, "{}", " ".repeat(padding))?;
            terminal.paint(colour, &text)?;
            padding = width.saturating_sub(text.width()) + GAP;
        }
        writeln!(terminal)?;
    }
    Ok(())
}

fn shrink(layout: &mut [(usize, Fit)], limit: usize) {
    let total = |layout: &[(usize, Fit)]| {
        layout.iter().filter(|(width, _)| *width > 0).map(|(width, _)| width + GAP).sum::<usize>()
    };
    while total(layout) > limit + GAP {
        let widest = layout
            .iter()
            .enumerate()
            .filter(|(_, (_, fit))| matches!(fit, Fit::CutStart | Fit::CutEnd))
            .max_by_key(|(_, (width, _))| *width);
        let spare = layout.iter().position(|(width, fit)| *fit == Fit::Omit && *width > 0);
        let (index, width) = match (widest, spare) {
            (Some((index, (width, _))), _) if *width > COMFORTABLE => {
                (index, (*width - 1).min(limit))
            }
            (_, Some(index)) => (index, 0),
            (Some((index, (width, _))), None) if *width > NARROWEST => (index, *width - 1),
            _ => return,
        };
        if let Some(column) = layout.get_mut(index) {
            column.0 = width;
        }
    }
}

fn cut(text: &str, width: usize, fit: Fit) -> String {
    if text.width() <= width {
        return text.to_owned();
    }
    let mut used = 1;
    let fits = |c: &char| {
        used += c.width().unwrap_or(0);
        used <= width
    };
    if fit == Fit::CutStart {
        let kept: Vec<_> = text.chars().rev().take_while(fits).collect();
        ['…'].into_iter().chain(kept.into_iter().rev()).collect()
    } else {
        text.chars().take_while(fits).chain(['…']).collect()
    }
}
