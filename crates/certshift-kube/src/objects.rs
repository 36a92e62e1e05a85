//! Summaries of Kubernetes objects, and helpers for k8s-openapi's types.

mod data_reference;
mod injection_target;
mod ip_family;
mod metadata;
mod pod;
mod rollout;
mod secret;
mod selector;
mod service;
mod workload;

pub use data_reference::{DataReference, ReadMode};
pub use injection_target::{CallTarget, InjectableObject, InjectionTarget, WebhookEntry};
pub use ip_family::IpFamily;
pub use metadata::{ManagedFieldsExt, ObjectMetaExt, StringMap, state_metadata};
pub use pod::{ContainerRun, ContainerSummary, PodSummary};
pub use rollout::WorkloadRef;
pub use secret::{STATE_SECRET_TYPE, SecretOrConfigMap, state_secret};
pub use selector::selector_of;
pub use service::{ServiceExt, ServiceSummary};
pub use workload::{PodCounts, Workload};
