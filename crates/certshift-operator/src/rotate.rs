//! `certshift rotate NAME`. This runs in the CLI, and reaches the operator only through an annotation
//! on the resource and through its status.

use std::fmt;
use std::time::{Duration, Instant};

use certshift_core::gate::{Evidence, Phase};
use certshift_core::rotation::{Requests, RotateScope};
use certshift_core::{Code, Fingerprint, Problem, record};
use certshift_kube::annotations::ROTATE;
use certshift_kube::conditions::{ConditionStatus, ConditionType, HasConditions, VerifiedReason};
use certshift_kube::objects::ObjectMetaExt;
use certshift_kube::patch::MergePatch;
use certshift_kube::service_certificate::{
    AuthorityRef, GateSpec, ServiceCertificate, ServiceCertificateStatus,
};
use certshift_kube::{ApiClient, Kind, ListFilter, ObjectRef};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;

/// A running operator acts on a request within this time, so a shorter wait is not reported.
const USUAL_DELAY: Duration = Duration::from_secs(3);
const POLL_INTERVAL: Duration = Duration::from_millis(250);
const MAX_ATTEMPTS: u32 = 10;

/// A request to replace a leaf or a CA. It holds the fingerprints of the certificates to replace,
/// so submitting it twice rotates only once.
pub struct RotateRequest {
    object: ObjectRef,
    requested: Requests,
    /// The phase of a CA rotation that had begun already.
    pub under_way: Option<Phase>,
}

/// What the statuses of a `ServiceCertificate` and of a `ClusterAuthority` have in common. A
/// `ClusterAuthority` has no leaf.
pub type RotationStatus = ServiceCertificateStatus;

/// Either kind of resource.
#[derive(Deserialize)]
struct Resource {
    metadata: ObjectMeta,
    spec: IssuerSpec,
    #[serde(default)]
    status: RotationStatus,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct IssuerSpec {
    external: Option<GateSpec>,
    authority_ref: Option<AuthorityRef>,
}

impl RotateRequest {
    /// `object` is a `ServiceCertificate` or a `ClusterAuthority`.
    pub async fn new(
        client: &ApiClient,
        object: ObjectRef,
        scope: RotateScope,
    ) -> Result<Self, Problem> {
        let resource = read(client, &object).await?;
        if resource.spec.external.is_some() {
            let fix = "have its issuer renew it; certshift then follows";
            return Err(Problem::new(Code::ExternalCa, object, "is issued by someone else", fix));
        }
        let shared = resource
            .spec
            .authority_ref
            .map(|it| Kind::ClusterAuthority.named("", &it.name).to_string());
        // A member's own CAs are those that it is still moving from.
        let own =
            resource.status.authorities.iter().filter(|ca| Some(&ca.source) != shared.as_ref());
        let authorities: Vec<_> = own.map(|ca| ca.sha256).collect();
        let is_allowed = scope == RotateScope::Leaves
            || (scope == RotateScope::Compromised && !authorities.is_empty());
        if let Some(shared) = shared.filter(|_| !is_allowed) {
            let message = format!("shares the CA of {shared}, so it cannot replace that alone");
            let flag = if scope == RotateScope::Compromised { " --compromised" } else { "" };
            let fix = format!("for every namespace: certshift rotate {shared}{flag}");
            return Err(Problem::new(Code::ExternalCa, object, message, fix));
        }
        let Some(phase) = resource.status.phase else {
            let fix = "see certshift status, and check that the operator runs";
            let ready = resource.status.condition(ConditionType::Ready);
            let message = ready.map_or("has no certificate yet".to_owned(), |it| {
                format!("has no certificate yet, because {}", it.message)
            });
            return Err(Problem::new(Code::NotRunning, object, message, fix));
        };
        let requested = scope.request(phase, &authorities, leaf_id(&resource.status));
        let under_way =
            (scope == RotateScope::Authority && phase != Phase::Steady).then_some(phase);
        Ok(Self { object, requested, under_way })
    }

    /// The resource, as messages name it.
    pub fn source(&self) -> String {
        self.object.to_string()
    }

    /// Merges the request with those that are still open. The write is conditional, or it could undo
    /// someone else's `--compromised`.
    pub async fn submit(&self, client: &ApiClient) -> Result<(), Problem> {
        let mut attempts = 1;
        loop {
            let resource = read(client, &self.object).await?;
            let (authorities, leaf) = (authority_ids(&resource.status), leaf_id(&resource.status));
            let mut open: Requests = resource
                .metadata
                .annotation(ROTATE)
                .and_then(record::decode_line)
                .unwrap_or_default();
            for ids in [&mut open.leaves, &mut open.authorities, &mut open.compromised] {
                ids.retain(|id| authorities.contains(id) || leaf == Some(*id));
            }
            open.merge(&self.requested);
            let patch = MergePatch::default()
                .if_unchanged(&resource.metadata)
                .annotation(ROTATE, Some(&record::encode_line(&open)));
            match client.merge_patch(&self.object, patch).await {
                Err(error) if error.is_conflict() && attempts < MAX_ATTEMPTS => attempts += 1,
                result => return Ok(result?),
            }
        }
    }

    /// The other resources of the namespace that trust a CA which this request declares compromised,
    /// as one does after it has taken over a Service.
    pub async fn sharing_compromised_ca(&self, client: &ApiClient) -> Result<Vec<String>, Problem> {
        if self.requested.compromised.is_empty() || self.object.kind != Kind::ServiceCertificate {
            return Ok(Vec::new());
        }
        let filter = ListFilter::within(Some(&self.object.namespace));
        let all: Vec<ServiceCertificate> = match client.list(self.object.kind, &filter).await {
            Err(error) if error.is_forbidden() => Vec::new(),
            result => result?,
        };
        let shares = |it: &&ServiceCertificate| {
            it.object() != self.object
                && authority_ids(&it.status)
                    .iter()
                    .any(|id| self.requested.compromised.contains(id))
        };
        Ok(all.iter().filter(shares).map(|it| it.object().name).collect())
    }

    /// Returns the status once the named certificates are gone and no Pod is seen to lag.
    pub async fn wait(
        &self,
        client: &ApiClient,
        mut progress: impl FnMut(String),
    ) -> Result<RotationStatus, Problem> {
        let start = Instant::now();
        loop {
            match read(client, &self.object).await {
                Ok(resource) => match self.waiting_for(&resource.status) {
                    Some(WaitReason::Operator) if start.elapsed() < USUAL_DELAY => {}
                    Some(reason) => progress(reason.to_string()),
                    None => return Ok(resource.status),
                },
                Err(problem) if problem.code == Code::Unreachable => {
                    progress("waiting for the API server".to_owned())
                }
                Err(problem) => return Err(problem),
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    /// What the request still needs, or `None` once the request is met.
    fn waiting_for(&self, status: &RotationStatus) -> Option<WaitReason> {
        let Requests { leaves, authorities, compromised } = &self.requested;
        let is_open = leaf_id(status).is_some_and(|leaf| leaves.contains(&leaf))
            || authority_ids(status)
                .iter()
                .any(|id| authorities.contains(id) || compromised.contains(id));
        let not_ready = status
            .condition(ConditionType::Ready)
            .filter(|ready| ready.status != ConditionStatus::True);
        let stale = status.consumers.iter().find(|verdict| verdict.evidence == Evidence::Stale);
        let stale = stale.map(|consumer| format!("{} {}", consumer.name, consumer.detail));
        let verified = status.condition(ConditionType::Verified);
        let unchecked = verified
            .filter(|it| it.reason == VerifiedReason::Checking.as_str())
            .map(|it| it.message.clone());
        match (not_ready, status.phase) {
            (Some(ready), _) => Some(WaitReason::Condition(ready.message.clone())),
            (None, Some(phase)) if phase != Phase::Steady && leaves.is_empty() => {
                Some(WaitReason::Phase(phase, status.reason.clone()))
            }
            _ if is_open => Some(WaitReason::Operator),
            _ => stale.or(unchecked).map(WaitReason::Condition),
        }
    }
}

/// What a request waits for. It is displayed as a line of progress.
enum WaitReason {
    Operator,
    Phase(Phase, String),
    Condition(String),
}

impl fmt::Display for WaitReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Operator => f.write_str(
                "waiting for the operator; run certshift status to see whether one is running",
            ),
            Self::Phase(phase, reason) => write!(f, "{phase}: {reason}"),
            Self::Condition(why) => write!(f, "waiting, because {why}"),
        }
    }
}

fn authority_ids(status: &RotationStatus) -> Vec<Fingerprint> {
    status.authorities.iter().map(|ca| ca.sha256).collect()
}

fn leaf_id(status: &RotationStatus) -> Option<Fingerprint> {
    status.leaf.as_ref().map(|leaf| leaf.sha256)
}

async fn read(client: &ApiClient, object: &ObjectRef) -> Result<Resource, Problem> {
    let fix = match object.kind {
        Kind::ClusterAuthority => "list them with certshift status -A",
        _ => {
            "list them with certshift status -A, and name its namespace with -n; for a shared CA, write clusterauthority/NAME"
        }
    };
    client
        .get(object)
        .await?
        .ok_or_else(|| Problem::new(Code::NotFound, object, "does not exist", fix))
}
