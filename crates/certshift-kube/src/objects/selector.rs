//! Label selectors, as kube evaluates them.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Expression, Selector};

/// A selector that is absent or empty selects everything. An invalid one, which only a custom
/// resource can hold, selects nothing.
pub fn selector_of(selector: Option<&LabelSelector>) -> Selector {
    let nothing = || Expression::Exists("certshift.dev/invalid-selector".to_owned()).into();
    selector.cloned().unwrap_or_default().try_into().unwrap_or_else(|_| nothing())
}
