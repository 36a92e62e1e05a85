//! The table cells that show when a certificate expires.

use certshift_core::{Code, Validity, duration};
use certshift_runtime::listing::ListedCertificate;
use jiff::Timestamp;

use super::Colour;
use super::table::{Cell, plain};

const BAR_WIDTH: u32 = 8;

/// The cells EXPIRES, ON, USED and STATUS of one certificate.
pub(crate) fn cells(entry: &ListedCertificate, now: Timestamp) -> [Cell; 4] {
    let validity = Validity { not_after: entry.expires, ..entry.certificate.validity() };
    cells_of(validity, entry.status, now)
}

pub(crate) fn cells_of(validity: Validity, status: Option<Code>, now: Timestamp) -> [Cell; 4] {
    let colour = match status {
        None => Colour::Good,
        Some(Code::Expiring | Code::OutlivesIssuer | Code::Nonconforming) => Colour::Warning,
        Some(_) => Colour::Bad,
    };
    [
        (duration::relative(validity.not_after, now), colour),
        plain(validity.not_after.strftime("%Y-%m-%d")),
        (lifetime_bar(validity, now), colour),
        (status.map_or("ok", Code::as_str).to_owned(), colour),
    ]
}

/// Draws how much of its lifetime a certificate has used.
pub(crate) fn lifetime_bar(validity: Validity, now: Timestamp) -> String {
    let used = duration::between(validity.issued(), now);
    let filled = (0..BAR_WIDTH)
        .filter(|step| {
            validity.is_expired(now) || used * 2 * BAR_WIDTH > validity.lifetime() * (2 * step + 1)
        })
        .count();
    "█".repeat(filled) + &"░".repeat(BAR_WIDTH as usize - filled)
}
