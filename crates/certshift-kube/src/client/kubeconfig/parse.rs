//! Turns bytes into a kubeconfig, and merges several into one.

use certshift_core::read::MAX_FILE_BYTES;
use certshift_core::{Code, Problem, text};
use kube::config::Kubeconfig;
use secrecy::ExposeSecret;
use serde_saphyr::{Error, budget, options};

/// The most keys, values and collections, with aliases expanded. A context with its cluster and
/// its user takes 30 to 80.
const MAX_NODES: usize = 250_000;

/// An empty value in the result is `None`, since kubectl does not tell the two apart.
pub(super) fn parse(source: &str, bytes: &[u8]) -> Result<Kubeconfig, Problem> {
    let options = options! {
        budget: budget! {
            max_nodes: MAX_NODES,
            max_total_scalar_bytes: MAX_FILE_BYTES as usize,
        },
        with_snippet: false,
    };
    let mut documents: Vec<Kubeconfig> =
        serde_saphyr::from_str_multiple_with_options(&text::decode(bytes), options)
            .map_err(|error| explain(source, &error))?;
    documents.iter_mut().for_each(remove_empty_values);
    Ok(merge(documents))
}

/// The first entry of each name wins, and so does the first `current-context`.
pub(super) fn merge(kubeconfigs: Vec<Kubeconfig>) -> Kubeconfig {
    let mut merged = Kubeconfig::default();
    for next in kubeconfigs {
        // A lookup takes the first match, so later entries of the same name can stay.
        merged.clusters.extend(next.clusters);
        merged.auth_infos.extend(next.auth_infos);
        merged.contexts.extend(next.contexts);
        merged.current_context = merged.current_context.or(next.current_context);
    }
    merged
}

fn remove_empty_values(kubeconfig: &mut Kubeconfig) {
    let mut values = vec![&mut kubeconfig.current_context];
    for context in kubeconfig.contexts.iter_mut().filter_map(|entry| entry.context.as_mut()) {
        values.extend([&mut context.user, &mut context.namespace]);
    }
    for cluster in kubeconfig.clusters.iter_mut().filter_map(|entry| entry.cluster.as_mut()) {
        values.extend([
            &mut cluster.server,
            &mut cluster.certificate_authority,
            &mut cluster.certificate_authority_data,
            &mut cluster.proxy_url,
            &mut cluster.tls_server_name,
        ]);
    }
    for user in kubeconfig.auth_infos.iter_mut().filter_map(|entry| entry.auth_info.as_mut()) {
        for secret in [&mut user.token, &mut user.password, &mut user.client_key_data] {
            secret.take_if(|secret| secret.expose_secret().is_empty());
        }
        values.extend([
            &mut user.username,
            &mut user.token_file,
            &mut user.client_certificate,
            &mut user.client_certificate_data,
            &mut user.client_key,
            &mut user.impersonate,
            &mut user.impersonate_uid,
        ]);
        values.extend(user.exec.as_mut().map(|exec| &mut exec.command));
    }
    for value in values {
        value.take_if(|value| value.is_empty());
    }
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
        Error::SerdeMissingField { field, .. } => format!("the field {field} is missing"),
        Error::ExternalMessage { .. } | Error::Eof { .. } => "the YAML is malformed".to_owned(),
        _ => "a value has the wrong form".to_owned(),
    };
    let place =
        error.location().map(|at| format!(" at line {}, column {}", at.line(), at.column()));
    let message = format!("is not a valid kubeconfig{}: {cause}", place.unwrap_or_default());
    Problem::new(Code::Unreadable, source, message, "correct it, or copy it again from its source")
}
