//! The annotations and labels of certshift. `docs/reference/annotations.md` says what each one holds.

/// The field manager of every write. Flux removes the fields of managers that begin with `kubectl`.
pub const FIELD_MANAGER: &str = "certshift";

/// The name and value of the label on the objects in which certshift keeps its own state.
pub const STATE_LABEL: (&str, &str) = ("app.kubernetes.io/name", "certshift");

// On a `ServiceCertificate` or a `ClusterAuthority`, and on what is written for it.
pub const ROTATE: &str = "certshift.dev/rotate";
pub const WRITTEN: &str = "certshift.dev/written";
pub const MANAGED_LABEL: &str = "certshift.dev/managed";
/// Its value is the name of the `ClusterAuthority` that a ConfigMap or an issuer's Secret belongs to.
pub const AUTHORITY_LABEL: &str = "certshift.dev/authority";

// On the Secret that holds a certificate's state.
pub const IMMUTABLE_UID: &str = "certshift.dev/immutable-uid";
pub const NAMESPACE_UID: &str = "certshift.dev/namespace-uid";
pub const UNUSED_SINCE: &str = "certshift.dev/unused-since";

// On workloads, Pods and KEDA objects.
pub const ON_CHANGE: &str = "certshift.dev/on-change";
pub const ON_CHANGE_FOR: &str = "certshift.dev/on-change-for";
pub const WINDOW: &str = "certshift.dev/window";
pub const DELAY: &str = "certshift.dev/delay";
pub const FINGERPRINT: &str = "certshift.dev/fingerprint";
pub const DELIVERY: &str = "certshift.dev/delivery";
pub const RESTARTED_AT: &str = "certshift.dev/restarted-at";
pub const REFRESHED_AT: &str = "certshift.dev/refreshed-at";
/// The name of a Secret follows it, or `configmap_` and the name of a ConfigMap.
pub const REFRESH_PREFIX: &str = "refresh.certshift.dev/";
pub const CERTIFICATE_EXPIRES: &str = "certshift.dev/certificate-expires";
pub const EVICTING: &str = "certshift.dev/evicting";
pub const NUDGING: &str = "certshift.dev/nudging";
pub const NUDGED_OWNERS: &str = "certshift.dev/nudged-owners";

// On a Node, the agents' Lease and a KubeadmConfig.
pub const CERTIFICATES: &str = "certshift.dev/certificates";
pub const ROTATION: &str = "certshift.dev/rotation";
pub const HALTED: &str = "certshift.dev/halted";
pub const RENEWAL_SEEN: &str = "certshift.dev/renewal-seen";
