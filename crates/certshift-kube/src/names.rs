//! Checks that a text is a valid Kubernetes name, in the form that clap takes as a parser.

pub fn namespace_name(text: &str) -> Result<String, String> {
    is_label(text).then(|| text.to_owned()).ok_or_else(|| {
        "a namespace's name has up to 63 lower-case letters, digits and hyphens".to_owned()
    })
}

pub fn object_name(text: &str) -> Result<String, String> {
    (text.len() <= 253 && text.split('.').all(is_label)).then(|| text.to_owned()).ok_or_else(|| {
        "a name has up to 253 lower-case letters, digits, hyphens and dots".to_owned()
    })
}

fn is_label(text: &str) -> bool {
    (1..=63).contains(&text.len())
        && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
        && !text.starts_with('-')
        && !text.ends_with('-')
}
