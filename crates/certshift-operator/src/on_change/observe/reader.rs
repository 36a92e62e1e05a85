//! Reads objects from the API server, and subscribes to each so that its next change is noticed.

use certshift_kube::objects::{ObjectMetaExt, Workload};
use certshift_kube::watch::Subscription;
use certshift_kube::{ApiClient, ApiError, FromObject, ObjectRef};

#[derive(Clone, Copy)]
pub(crate) struct SubscribingReader<'a> {
    pub(crate) client: &'a ApiClient,
    /// This is `None` in the CLI, which reads only once.
    pub(crate) subscription: Option<&'a Subscription>,
}

impl SubscribingReader<'_> {
    pub(crate) async fn get<T: FromObject>(
        self,
        object: &ObjectRef,
    ) -> Result<Option<T>, ApiError> {
        self.subscribe(object);
        self.client.get(object).await
    }

    pub(crate) fn subscribe(self, object: &ObjectRef) {
        self.subscription.inspect(|subscription| subscription.subscribe(object));
    }

    /// The workload whose Pod template an Argo Rollout uses in place of its own, if any.
    pub(super) async fn template_owner(
        self,
        workload: &Workload,
    ) -> Result<Option<(ObjectRef, Workload)>, ApiError> {
        let Some(reference) = &workload.workload_ref else { return Ok(None) };
        match Workload::kind_named(&reference.api_version, &reference.kind) {
            Some(kind) => {
                let object = kind.named(workload.metadata.namespace(), &reference.name);
                Ok(self.get(&object).await?.map(|owner| (object, owner)))
            }
            None => Ok(None),
        }
    }
}
