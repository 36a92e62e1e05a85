//! The Secrets, ConfigMaps and KEDA settings that a consumer depends on.

use certshift_core::{Code, Problem};
use certshift_kube::ObjectRef;
use certshift_kube::objects::DataReference;

#[derive(Default)]
pub(crate) struct Dependencies {
    pub(crate) references: Vec<DataReference>,
    pub(super) scaler_settings: Vec<ScalerSetting>,
    pub(crate) problems: Vec<Problem>,
}

/// Something other than a Secret or ConfigMap that KEDA reads when it builds a scaler: the spec of
/// an authentication, or the definition of an environment variable.
pub(super) struct ScalerSetting {
    /// Both fields go into stored fingerprints, so their wording must not change.
    pub(super) name: String,
    pub(super) content: String,
}

impl Dependencies {
    pub(crate) fn of(references: Vec<DataReference>) -> Self {
        Self { references, ..Self::default() }
    }
}

pub(crate) fn missing(consumer: &ObjectRef, what: &str) -> Problem {
    let message = format!("needs {what}, which is missing, so certshift holds still");
    Problem::new(Code::MissingReference, consumer, message, "create it, or take the reference out")
}
