//! Kubernetes Events.
//!
//! They are core/v1 Events, and not those of kube's `Recorder`, because the roles that users have
//! installed do not allow `events.k8s.io`.

use std::time::Duration;

use certshift_core::{Code, Problem, text};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use kube::runtime::events::EventType;

use crate::annotations::FIELD_MANAGER;
use crate::{ApiClient, Kind, ObjectRef};

const MAX_MESSAGE_CHARS: usize = 1000;
const TIMEOUT: Duration = Duration::from_secs(3);

/// The object that an Event is about. `kubectl describe` finds its Events by the UID.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EventTarget {
    pub object: ObjectRef,
    pub uid: String,
}

impl EventTarget {
    pub fn new(kind: Kind, metadata: &ObjectMeta) -> Self {
        Self { object: kind.object(metadata), uid: metadata.uid.clone().unwrap_or_default() }
    }

    /// Records that something was done to the object.
    pub async fn emit(&self, client: &ApiClient, reason: &str, message: &str) {
        self.create(client, EventType::Normal, reason, message).await;
    }

    pub async fn emit_problem(&self, client: &ApiClient, problem: &Problem) {
        let message = format!("{} {}. Fix: {}", problem.source, problem.message, problem.fix);
        self.create(client, EventType::Warning, &reason_for(problem.code), &message).await;
    }

    /// An Event only informs, so a failure to write one is logged and holds nothing up.
    async fn create(&self, client: &ApiClient, event_type: EventType, reason: &str, message: &str) {
        let (ObjectRef { kind, namespace, name }, now) = (&self.object, Timestamp::now());
        let event = Event {
            involved_object: ObjectReference {
                api_version: Some(kind.api_version().to_owned()),
                kind: Some(kind.name().to_owned()),
                namespace: Some(namespace.clone()),
                name: Some(name.clone()),
                uid: Some(self.uid.clone()),
                ..ObjectReference::default()
            },
            type_: Some(format!("{event_type:?}")),
            reason: Some(reason.to_owned()),
            message: Some(text::printable(message).chars().take(MAX_MESSAGE_CHARS).collect()),
            source: Some(EventSource { component: Some(FIELD_MANAGER.to_owned()), host: None }),
            reporting_component: Some(FIELD_MANAGER.to_owned()),
            first_timestamp: Some(Time(now)),
            last_timestamp: Some(Time(now)),
            count: Some(1),
            ..Event::default()
        };
        let stem: String = name.chars().take(200).collect();
        let event_name = format!("{}.{:x}", stem.trim_end_matches(['.', '-']), now.as_nanosecond());
        let object = Kind::Event
            .named(if namespace.is_empty() { "default" } else { namespace }, &event_name);
        if let Err(error) = client.with_timeout(TIMEOUT).create(&object, event).await {
            tracing::debug!("no Event for {}: {}", self.object, error.failure);
        }
    }
}

/// A problem code as the reason of an Event or a condition: `not-ours` becomes `NotOurs`.
pub fn reason_for(code: Code) -> String {
    let capitalise = |word: &str| {
        let mut letters = word.chars();
        letters
            .next()
            .map(|first| first.to_ascii_uppercase())
            .into_iter()
            .chain(letters)
            .collect::<String>()
    };
    code.as_str().split('-').map(capitalise).collect()
}

/// The inverse of [`reason_for`]. Reasons are a stable part of the API, unlike messages.
pub fn code_for(reason: &str) -> Option<Code> {
    Code::ALL.iter().copied().find(|code| reason_for(*code) == reason)
}
