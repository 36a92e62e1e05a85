//! Booleans in annotations and variables, as Reloader and KEDA read them.

/// Accepts what Go's `strconv.ParseBool` accepts.
pub(crate) fn parse_go_bool(text: &str) -> Option<bool> {
    match text {
        "1" | "t" | "T" | "true" | "TRUE" | "True" => Some(true),
        "0" | "f" | "F" | "false" | "FALSE" | "False" => Some(false),
        _ => None,
    }
}
