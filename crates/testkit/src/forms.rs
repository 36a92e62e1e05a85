//! A text as editors, shells and other systems save it.

use base64::Engine;

pub fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(unit).collect()
}

pub fn base64(bytes: impl AsRef<[u8]>) -> String {
    base64::engine::general_purpose::STANDARD.encode(bytes)
}

/// Forms that mean the same for any text.
pub fn encodings(text: &str) -> Vec<(&'static str, Vec<u8>)> {
    let windows = text.replace('\n', "\r\n");
    vec![
        ("clean", text.into()),
        ("bom", format!("\u{feff}{text}").into()),
        ("crlf", windows.clone().into()),
        ("bom-crlf", format!("\u{feff}{windows}").into()),
        ("utf16-le", utf16(&format!("\u{feff}{windows}"), u16::to_le_bytes)),
        ("utf16-be", utf16(&format!("\u{feff}{text}"), u16::to_be_bytes)),
        ("utf16-unmarked", utf16(text, u16::to_le_bytes)),
        ("no-final-newline", text.trim_end().into()),
    ]
}

/// Forms that mean the same for PEM.
pub fn pem(text: &str) -> Vec<(&'static str, Vec<u8>)> {
    let each_line =
        |form: fn(&str) -> String| text.lines().map(form).collect::<String>().into_bytes();
    let before_each =
        |prefix: &str| text.replace("-----BEGIN", &format!("{prefix}-----BEGIN")).into_bytes();
    let mut forms = encodings(text);
    forms.extend([
        ("cr", text.replace('\n', "\r").into()),
        ("indented", each_line(|line| format!("    {line}\n"))),
        ("tabs-and-trailing-spaces", each_line(|line| format!("\t{line}  \n"))),
        ("non-breaking-indent", each_line(|line| format!("\u{a0}\u{a0}{line}\n"))),
        ("double-spaced", each_line(|line| format!("{line}\n\n"))),
        ("one-line", text.replace('\n', "").into()),
        ("spaces-for-newlines", text.replace('\n', " ").into()),
        ("escaped-newlines", format!("\"{}\"", text.replace('\n', "\\n")).into()),
        ("no-padding", text.replace('=', "").into()),
        ("bom-before-each", before_each("\u{feff}")),
        ("comments", before_each("# Müller's, expires soon\nBag Attributes\n  friendlyName: x\n")),
        ("latin1-comment", [b"Aussteller: M\xfcller\n", text.as_bytes()].concat()),
        ("starts-with-zero", format!("0 s:CN = web\n{text}").into()),
        ("dos-end-mark", format!("{text}\x1a").into()),
    ]);
    forms
}
