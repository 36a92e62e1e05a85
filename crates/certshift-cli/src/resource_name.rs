//! A resource as it is named on the command line: `NAME`, or `KIND/NAME` in kubectl's spellings.

use certshift_core::{Code, Problem};
use certshift_kube::Kind;

/// A bare name is a `ServiceCertificate`'s. `fix` lists the forms of the `allowed` kinds.
pub(crate) fn parse<'a>(
    text: &'a str,
    allowed: &[Kind],
    fix: &str,
) -> Result<(Kind, &'a str), Problem> {
    let Some((word, name)) = text.split_once('/') else {
        return Ok((Kind::ServiceCertificate, text));
    };
    let word = word.to_lowercase();
    let is_named = |kind: &&Kind| {
        let short = match kind {
            Kind::ConfigMap => Some("cm"),
            Kind::ServiceCertificate => Some("svccert"),
            _ => None,
        };
        let word = word.strip_suffix(".certshift.dev").unwrap_or(&word);
        kind.name().eq_ignore_ascii_case(word)
            || kind.plural() == word
            || short == Some(word.trim_end_matches('s'))
    };
    let kind = allowed.iter().find(is_named);
    let unknown =
        || Problem::new(Code::InvalidConfig, &word, "is no kind that this command takes", fix);
    Ok((*kind.ok_or_else(unknown)?, name))
}
