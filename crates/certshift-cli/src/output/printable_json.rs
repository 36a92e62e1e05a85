//! Writing JSON that cannot move a terminal's cursor or reorder its text.

use std::io::{self, Write};

use certshift_core::text::printable_json;

/// Escapes the JSON that passes through it. Each write must hold whole characters, as those of
/// serde_json and of the logger do.
pub(crate) struct PrintableJson<W>(pub(crate) W);

impl<W: Write> Write for PrintableJson<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if bytes.iter().all(|byte| *byte < 0x7f) {
            self.0.write_all(bytes)?;
        } else {
            self.0.write_all(printable_json(&String::from_utf8_lossy(bytes)).as_bytes())?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
