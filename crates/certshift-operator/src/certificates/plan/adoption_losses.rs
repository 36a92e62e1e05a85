//! What an adopted leaf can do that certshift's leaf will not.
//!
//! certshift sees only the callers that the API server knows, so these are warnings. They last while
//! the adopted leaf is in the Secret.

use certshift_core::text::printable;
use certshift_core::{Code, Problem, Usage};

use super::inputs::Inputs;
use super::ownership::is_leaf_from;
use super::secret_update::member_leaf;

const MAX_NAMES_SHOWN: usize = 8;

pub(super) fn of(inputs: Inputs<'_>) -> Vec<Problem> {
    let Inputs { observation, spec, .. } = inputs;
    let Some(leaf) = observation.leaf().filter(|_| is_adopting(inputs)) else { return Vec::new() };
    // Names that are kept only while their callers cannot be seen will go too, so they do not count.
    let as_member = spec.shared.as_ref().map(|ca| member_leaf(inputs, ca, &[]));
    let new_leaf = as_member.as_ref().unwrap_or(&spec.leaf);
    let warning = |code, message: String, fix| {
        Problem::new(code, &spec.resource.object, message, fix).warning()
    };
    let mut problems = Vec::new();

    let dropped: Vec<_> =
        leaf.alt_names().iter().filter(|it| !new_leaf.names.contains(it)).collect();
    if !dropped.is_empty() {
        let shown = dropped.iter().take(MAX_NAMES_SHOWN).map(ToString::to_string);
        let names = shown.collect::<Vec<_>>().join(", ");
        let more = if dropped.len() > MAX_NAMES_SHOWN { " and more" } else { "" };
        let message =
            format!("will drop these names of the adopted leaf: {}{more}", printable(&names));
        let fix = match spec.shared {
            Some(_) => {
                "if any client still calls one, add its Service to spec.services, and have it call NAME.NAMESPACE.svc or a longer form; a shared CA signs no others"
            }
            None => {
                "if any client still calls one, add its Service to spec.services; for other names, keep the issuer and use spec.external"
            }
        };
        problems.push(warning(Code::NameDropped, message, fix));
    }

    let has_chosen_usages = observation.resource.spec.usages.is_some();
    if !has_chosen_usages
        && leaf.usages().contains(&Usage::Client)
        && !new_leaf.usages.contains(&Usage::Client)
    {
        let message =
            "will issue a leaf only for servers, but the adopted leaf also works for clients";
        let fix = "if any program uses it as a client, set spec.usages to [server, client]; otherwise to [server]";
        problems.push(warning(Code::UsageDropped, message.to_owned(), fix));
    }
    problems
}

fn is_adopting(Inputs { observation, spec, .. }: Inputs<'_>) -> bool {
    let own = observation.state.records.iter().filter_map(|records| records.store.as_ref());
    let stores = own.chain(spec.shared.iter().map(|shared| &shared.store));
    spec.adopts && !spec.is_external && !is_leaf_from(observation, stores)
}
