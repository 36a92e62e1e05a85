//! Finds what is known to depend on the old signers, outside the nodes' own files.
//!
//! An error blocks `finish`, and a warning does not.

use certshift_core::text::shell_word;
use certshift_core::{Code, Problem, duration, token_key_id};
use certshift_kube::Kind;
use certshift_kube::client::OwnCredentials;
use certshift_kube::objects::ObjectMetaExt;
use certshift_node::{Purpose, Rotation, Signer};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Pod, Secret};

const LAST_USED_LABEL: &str = "kubernetes.io/legacy-token-last-used";
pub(crate) const NEW_KUBECONFIG: &str = "copy /etc/kubernetes/admin.conf from a control-plane node again, or run kubeadm kubeconfig user there";

pub(crate) fn own_kubeconfig(own: &OwnCredentials, rotation: &Rotation) -> Option<Problem> {
    let is_going_back = rotation.is_aborting && rotation.is_active();
    let fix =
        if is_going_back { "use a kubeconfig from before the rotation" } else { NEW_KUBECONFIG };
    let problem = |message: String| Problem::new(Code::OldCredential, &own.source, message, fix);
    let keys = rotation.token_key_roles().and_then(|it| it.also_trusted.or(it.retired));
    if keys.is_some_and(|other| Some(other.id()) == own.token_key) {
        return Some(problem(
            "has a token from the service-account key that is being retired".to_owned(),
        ));
    }
    let (change, roles) =
        rotation.cas.get(&Signer::Cluster).zip(rotation.ca_roles(Signer::Cluster))?;
    let other = roles.also_trusted.or(roles.retired);
    if let Some(other) =
        other.filter(|ca| own.certificate.as_ref().is_some_and(|it| it.is_issued_by(ca)))
    {
        return Some(problem(format!(
            "has a certificate from {}, which is being retired",
            other.subject().short()
        )));
    }
    let expiry = roles.goal.validity().not_after;
    let is_current =
        own.cas.iter().any(|ca| ca.is_same_ca(roles.goal) && ca.validity().not_after >= expiry);
    let held = own.cas.iter().find(|ca| change.concerns(ca)).filter(|_| !is_current)?;
    if rotation.is_aborting && !own.cas.iter().any(|ca| ca.is_same_ca(roles.goal)) {
        return Some(problem("trusts only the CA that is being given up".to_owned()));
    }
    Some(
        problem(format!(
            "trusts only the old CA certificate, and works until {}",
            held.validity().not_after
        ))
        .warning(),
    )
}

/// Kubernetes never signs the token of such a Secret again. It labels those that are in use.
pub(crate) fn legacy_token(secret: &Secret, rotation: &Rotation) -> Option<Problem> {
    let goal = rotation.token_key_roles()?.goal.id();
    let token = &secret.data.as_ref()?.get("token")?.0;
    // A token from before Kubernetes 1.16 names no key.
    let is_old = token_key_id(token).map_or(!rotation.is_aborting, |key| key != goal);
    let (metadata, source) = (&secret.metadata, Kind::Secret.object(&secret.metadata));
    let fix = format!(
        "have it issued again, and give the new token to its users: kubectl -n {} patch secret {} -p '{{\"data\":{{\"token\":null}}}}'",
        shell_word(metadata.namespace()),
        shell_word(metadata.name())
    );
    let problem = |usage: &str| {
        Problem::new(
            Code::OldCredential,
            &source,
            format!("holds a token from the retiring key, {usage}"),
            &fix,
        )
    };
    is_old.then(|| match metadata.labels().get(LAST_USED_LABEL) {
        Some(date) => problem(&format!("which was last used on {date}")),
        None => problem("with no use on record").warning(),
    })
}

/// Whether a container of `pod` started before its volume had the new CA. `volumes_updated` and the
/// container's start are both by the clock of the Pod's node.
pub(crate) fn may_trust_only_old_ca(pod: &Pod, volumes_updated: Option<Timestamp>) -> bool {
    let volumes = pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
    let mut sources =
        volumes.flat_map(|it| it.projected.iter().flat_map(|it| it.sources.iter().flatten()));
    let has_ca =
        sources.any(|it| it.config_map.as_ref().is_some_and(|it| it.name == "kube-root-ca.crt"));
    let lists =
        pod.status.iter().flat_map(|it| [&it.container_statuses, &it.init_container_statuses]);
    let mut starts = lists
        .flatten()
        .flatten()
        .filter_map(|it| it.state.as_ref()?.running.as_ref()?.started_at.as_ref());
    // The agent reads its CAs for each request.
    let is_agent =
        [("app.kubernetes.io/name", "certshift"), ("app.kubernetes.io/component", "agent")]
            .iter()
            .all(|(label, value)| {
                pod.metadata.labels().get(*label).is_some_and(|it| it.starts_with(value))
            });
    has_ca
        && !is_agent
        && starts.any(|start| volumes_updated.is_none_or(|updated| start.0 < updated))
}

/// `first` names some of the `count` Pods.
pub(crate) fn old_pods(
    first: &[String],
    count: usize,
    rotation: &Rotation,
    now: Timestamp,
) -> Option<Problem> {
    let expiry =
        rotation.cas.get(&Signer::Cluster).filter(|it| it.old != it.new)?.old.validity().not_after;
    let more = if count > first.len() {
        format!(" and {} more", count - first.len())
    } else {
        String::new()
    };
    let means = match rotation.purpose {
        Purpose::Rotate => "the old CA, which works through the cross-signed certificate",
        Purpose::Extend => "the CA's old certificate, which works",
    };
    let message =
        format!("may trust only {means} until {expiry} ({})", duration::relative(expiry, now));
    let source = format!("{}{more}", first.join(", "));
    let fix = "restart those that call the API before then, as with kubectl rollout restart";
    (count > 0 && !rotation.is_aborting)
        .then(|| Problem::new(Code::OldCredential, source, message, fix).warning())
}
