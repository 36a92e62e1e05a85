//! Turns bytes into a kubeconfig, and merges several into one.

use certshift_core::read::MAX_FILE_BYTES;
use certshift_core::{Code, Problem, text};
use serde_saphyr::{Error, budget, options};

use super::schema::Kubeconfig;

/// The most keys, values and collections, with aliases expanded. A context with its cluster and
/// its user takes 30 to 80.
const MAX_NODES: usize = 250_000;

pub(super) fn parse(source: &str, bytes: &[u8]) -> Result<Kubeconfig, Problem> {
    let options = options! {
        budget: budget! {
            max_nodes: MAX_NODES,
            max_total_scalar_bytes: MAX_FILE_BYTES as usize,
        },
        with_snippet: false,
    };
    let documents = serde_saphyr::from_str_multiple_with_options(&text::decode(bytes), options);
    documents.map(merge).map_err(|error| explain(source, &error))
}

/// The first entry of each name wins, and so does the first `current-context`.
pub(super) fn merge(kubeconfigs: Vec<Kubeconfig>) -> Kubeconfig {
    let mut merged = Kubeconfig::default();
    for next in kubeconfigs {
        // A lookup takes the first match, so later entries of the same name can stay.
        merged.clusters.extend(next.clusters);
        merged.users.extend(next.users);
        merged.contexts.extend(next.contexts);
        merged.current_context = merged.current_context.or(next.current_context);
    }
    merged
}

/// The parser's own message may quote a value, and the value may be a key.
fn explain(source: &str, error: &Error) -> Problem {
    let cause = match error.without_snippet() {
        Error::AliasError { error, .. } => return explain(source, error),
        Error::Budget { .. } | Error::AliasReplayLimitExceeded { .. } => {
            let message = format!(
                "is over the limits of a kubeconfig: {MAX_NODES} values, {} MiB and 64 levels, with its YAML aliases expanded",
                MAX_FILE_BYTES >> 20
            );
            let fix = "keep only the context in use: kubectl config view --raw --minify";
            return Problem::new(Code::Unreadable, source, message, fix);
        }
        // kubectl takes the last, which hides the first of two files that were joined with cat.
        Error::DuplicateMappingKey { .. } => "a field is given twice".to_owned(),
        Error::ExternalMessage { .. } | Error::Eof { .. } => "the YAML is malformed".to_owned(),
        _ => "a value has the wrong form".to_owned(),
    };
    let place =
        error.location().map(|at| format!(" at line {}, column {}", at.line(), at.column()));
    let message = format!("is not a valid kubeconfig{}: {cause}", place.unwrap_or_default());
    Problem::new(Code::Unreadable, source, message, "correct it, or copy it again from its source")
}
