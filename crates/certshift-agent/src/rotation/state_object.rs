//! The ConfigMap that holds the signed state, a request, and what the coordinator has to say.

use certshift_core::record::{self, Record};
use certshift_core::{Code, Problem};
use certshift_kube::events::EventTarget;
use certshift_kube::objects::state_metadata;
use certshift_kube::patch::MergePatch;
use certshift_kube::{ApiClient, ApiError, Kind, ObjectRef};
use certshift_node::{Rotation, Signed};
use k8s_openapi::api::core::v1::ConfigMap;

use super::policy::following::Published;
use super::records::{Answer, Progress, Request};

pub(super) const NAMESPACE: &str = "kube-system";
pub(super) const NAME: &str = "certshift-rotation";
pub(super) const STATE_KEY: &str = "state";
pub(super) const REQUEST_KEY: &str = "request";
pub(super) const ANSWER_KEY: &str = "answer";
pub(super) const PROGRESS_KEY: &str = "progress";
const IF_DAMAGED: &str = "delete the ConfigMap; the agents write it again from their journals";

/// The ConfigMap at one moment. It may not exist.
#[derive(Default)]
pub(super) struct StateObject(Option<ConfigMap>);

impl StateObject {
    pub(super) async fn read(client: &ApiClient) -> Result<Self, ApiError> {
        client.get(&object()).await.map(Self)
    }

    pub(super) fn state(&self) -> Published {
        let Some(text) = self.text(STATE_KEY) else { return Published::Missing };
        match Signed::<Rotation>::decode(object(), text, IF_DAMAGED) {
            Ok(state) => Published::State(Box::new(state)),
            Err(problem) if Signed::<Rotation>::is_from_later_release(text) => {
                Published::Newer(problem)
            }
            Err(problem) => Published::Damaged(problem),
        }
    }

    pub(super) fn request(&self) -> Option<Request> {
        self.record(REQUEST_KEY)
    }

    pub(super) fn answer(&self) -> Option<Answer> {
        self.record(ANSWER_KEY)
    }

    pub(super) fn progress(&self) -> Option<Progress> {
        self.record(PROGRESS_KEY)
    }

    pub(super) fn events(&self) -> Option<EventTarget> {
        Some(EventTarget::new(Kind::ConfigMap, &self.0.as_ref()?.metadata))
    }

    /// Sets or removes keys. Fails with a conflict if the ConfigMap has changed since it was read.
    pub(super) async fn write(
        &self,
        client: &ApiClient,
        keys: &[(&str, Option<String>)],
    ) -> Result<(), ApiError> {
        let Some(stored) = &self.0 else {
            let data =
                keys.iter().filter_map(|(key, value)| Some(((*key).to_owned(), value.clone()?)));
            let new = ConfigMap {
                metadata: state_metadata(),
                data: Some(data.collect()),
                ..ConfigMap::default()
            };
            return client.create(&object(), new).await;
        };
        let unchanged = MergePatch::default().if_unchanged(&stored.metadata);
        let patch =
            keys.iter().fold(unchanged, |patch, (key, value)| patch.text(key, value.as_deref()));
        client.merge_patch(&object(), patch).await
    }

    fn record<T: Record>(&self, key: &str) -> Option<T> {
        record::decode_line(self.text(key)?)
    }

    fn text(&self, key: &str) -> Option<&str> {
        self.0.as_ref()?.data.as_ref()?.get(key).map(String::as_str)
    }
}

pub(super) fn object() -> ObjectRef {
    Kind::ConfigMap.named(NAMESPACE, NAME)
}

pub(super) fn unsigned() -> Problem {
    let message = "holds a state that the cluster CA has not signed, so no node follows it";
    Problem::new(Code::DamagedState, object(), message, IF_DAMAGED)
}
