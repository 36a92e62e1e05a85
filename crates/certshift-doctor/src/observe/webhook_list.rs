//! Lists the cluster's webhooks, and keeps those that the user asked for.

use certshift_core::{Code, Problem};
use certshift_kube::objects::InjectableObject;
use certshift_kube::{ApiClient, ListFilter};

use crate::options::DoctorOptions;
use crate::webhook::Webhook;

pub(crate) struct WebhookList {
    pub(crate) webhooks: Vec<Webhook>,
    /// A warning for each kind that the user may not list.
    pub(crate) forbidden_kinds: Vec<Problem>,
}

impl WebhookList {
    pub(crate) async fn read(client: &ApiClient, options: &DoctorOptions) -> Result<Self, Problem> {
        let (mut webhooks, mut forbidden_kinds) = (Vec::new(), Vec::new());
        for kind in InjectableObject::KINDS {
            let add = |object| webhooks.extend(Webhook::all_in(&object));
            match client.for_each(kind, &ListFilter::default(), add).await {
                Err(error) if error.is_forbidden() => {
                    forbidden_kinds.push(Problem::from(error).warning());
                }
                result => result?,
            }
        }

        // A duplicate counts even if the user did not ask for it.
        let all_names: Vec<_> =
            webhooks.iter().map(|webhook| (webhook.kind(), webhook.name().to_owned())).collect();
        webhooks.retain(|webhook| is_requested(webhook, options));
        for webhook in &mut webhooks {
            let own_name = (webhook.kind(), webhook.name().to_owned());
            webhook.has_duplicate_name = all_names.iter().filter(|it| **it == own_name).count() > 1;
        }

        // A webhook that still calls into a deleted namespace must be diagnosed, not refused.
        if let Some(namespace) = options.namespace.as_deref().filter(|_| webhooks.is_empty()) {
            client.require_namespace(namespace).await?;
        }
        if let Some(name) = &options.name {
            if !webhooks.is_empty() {
                // The named webhook was found, so the other kinds do not matter.
                forbidden_kinds.clear();
            } else if forbidden_kinds.is_empty() {
                return Err(no_such_webhook(name));
            }
        }
        Ok(Self { webhooks, forbidden_kinds })
    }
}

fn is_requested(webhook: &Webhook, options: &DoctorOptions) -> bool {
    let object = &webhook.target.object;
    let service = webhook.target.service().map(|(service, _)| service);
    let has_name = |name: &str| {
        [webhook.name(), &object.name, &object.to_string()].contains(&name)
            || service.is_some_and(|service| service.name == name)
    };
    let calls_into = |namespace: &str| service.is_some_and(|it| it.namespace == namespace);
    options.name.as_deref().is_none_or(has_name)
        && options.namespace.as_deref().is_none_or(calls_into)
}

fn no_such_webhook(name: &str) -> Problem {
    Problem::new(
        Code::NotFound,
        name,
        "names no webhook, APIService, CRD with a conversion webhook, or Service that one calls",
        "run certshift doctor with no name to see them all",
    )
}
