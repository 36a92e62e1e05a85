//! `status` and `rotate`, which talk to the operator through the `ServiceCertificate` alone.

use std::time::Duration;

use certshift_core::gate::{Evidence, Phase};
use certshift_core::record;
use certshift_core::rotation::Requests;
use certshift_core::rotation::RotateScope;
use certshift_core::{Code, Fingerprint, Problem};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;

use super::Status;
use super::resource::{ROTATE, Resource};
use super::status::READY;
use crate::operator::LEASE;
use certshift_kube::legacy::api::{Cluster, Filter, Kind, Lease, ObjectRef};

const POLL: Duration = Duration::from_millis(250);

#[derive(Debug, Serialize)]
pub struct Report {
    pub namespace: String,
    pub name: String,
    pub secret: String,
    pub status: Status,
}

/// With no `namespace`, those of all namespaces.
pub async fn list(cluster: &Cluster, namespace: Option<&str>) -> Result<Vec<Report>, Problem> {
    let all: Vec<Resource> =
        cluster.list(Kind::ServiceCertificate, &Filter::within(namespace)).await?;
    // Most users may not list Leases, and then there is no telling.
    let is_abandoned =
        !all.is_empty() && Lease::is_kept_anywhere(cluster, LEASE).await == Ok(false);
    let report = |resource: Resource| {
        let complaint = neglect(&resource, is_abandoned);
        let Resource { metadata, spec, mut status } = resource;
        status.problems.extend(complaint);
        Report {
            namespace: metadata.namespace,
            name: metadata.name,
            secret: spec.secret_name,
            status,
        }
    };
    Ok(all.into_iter().map(report).collect())
}

/// A status is only as good as the operator that writes it.
fn neglect(resource: &Resource, is_abandoned: bool) -> Option<Problem> {
    let status = &resource.status;
    let is_overdue =
        status.leaf.as_ref().is_some_and(|leaf| leaf.validity().is_expired(Timestamp::now()));
    let (code, message) = if is_overdue {
        (Code::Expired, "has a leaf that has expired")
    } else if is_abandoned {
        (
            Code::NotRunning,
            "has no running operator, so nothing renews it and its status may be old",
        )
    } else if status.observed_generation < resource.metadata.generation {
        (Code::NotRunning, "has not been taken up by an operator since it last changed")
    } else {
        return None;
    };
    Some(Problem::new(
        code,
        resource.object(),
        message,
        "check that certshift operator runs, and read its log",
    ))
}

/// A request to replace what a `ServiceCertificate` has now. Asking twice does it once.
pub struct Rotation {
    object: ObjectRef,
    request: Requests,
    /// With earlier requests that are still open.
    all: Requests,
    /// The phase of a CA rotation that had begun already.
    pub under_way: Option<Phase>,
}

impl Rotation {
    pub async fn of(
        cluster: &Cluster,
        namespace: &str,
        name: &str,
        scope: RotateScope,
    ) -> Result<Self, Problem> {
        let object = Kind::ServiceCertificate.named(namespace, name);
        let resource = read(cluster, &object).await?;
        if resource.is_external() {
            let fix = "have its issuer renew it; certshift then follows";
            return Err(Problem::new(Code::ExternalCa, object, "is issued by someone else", fix));
        }
        let Some(phase) = resource.status.phase else {
            let fix = "see certshift status, and check that the operator runs";
            return Err(Problem::new(Code::NotRunning, object, "has no certificate yet", fix));
        };
        let (authorities, leaf) = ids(&resource.status);
        let request = scope.request(phase, &authorities, leaf);
        let mut all = resource.requests();
        all.merge(&request);
        for open in [&mut all.leaves, &mut all.authorities, &mut all.compromised] {
            open.retain(|id| authorities.contains(id) || leaf == Some(*id));
        }
        let under_way =
            Some(phase).filter(|phase| scope == RotateScope::Authority && *phase != Phase::Steady);
        Ok(Self { object, request, all, under_way })
    }

    pub fn source(&self) -> String {
        self.object.to_string()
    }

    pub async fn submit(&self, cluster: &Cluster) -> Result<(), Problem> {
        let patch =
            json!({ "metadata": { "annotations": { ROTATE: record::encode_line(&self.all) } } });
        Ok(cluster.merge(&self.object, &patch).await.map(drop)?)
    }

    /// Ends when what was asked for is gone and no Pod is seen to lag.
    pub async fn wait(
        &self,
        cluster: &Cluster,
        mut progress: impl FnMut(String),
    ) -> Result<(), Problem> {
        loop {
            match read(cluster, &self.object).await {
                Ok(Resource { status, .. }) => match self.pending(&status) {
                    Some(line) => progress(line),
                    None => return Ok(()),
                },
                Err(problem) if problem.code == Code::Unreachable => {
                    progress("waiting for the API server".to_owned())
                }
                Err(problem) => return Err(problem),
            }
            tokio::time::sleep(POLL).await;
        }
    }

    fn pending(&self, status: &Status) -> Option<String> {
        let (authorities, leaf) = ids(status);
        let Requests { leaves, authorities: old, compromised } = &self.request;
        let is_open = leaf.is_some_and(|leaf| leaves.contains(&leaf))
            || authorities.iter().any(|id| old.contains(id) || compromised.contains(id));
        let stale = status.consumers.iter().find(|each| each.evidence == Evidence::Stale);
        match (status.condition(READY).filter(|ready| ready.status != "True"), status.phase) {
            (Some(ready), _) => Some(format!("waiting, because {}", ready.message)),
            (None, Some(phase)) if phase != Phase::Steady && leaves.is_empty() => {
                Some(format!("{phase}: {}", status.reason))
            }
            _ if is_open => {
                Some("waiting for the operator; certshift status says if none runs".to_owned())
            }
            _ => stale.map(|pod| format!("waiting, because {} {}", pod.name, pod.detail)),
        }
    }
}

fn ids(status: &Status) -> (Vec<Fingerprint>, Option<Fingerprint>) {
    (
        status.authorities.iter().map(|ca| ca.sha256).collect(),
        status.leaf.as_ref().map(|leaf| leaf.sha256),
    )
}

async fn read(cluster: &Cluster, object: &ObjectRef) -> Result<Resource, Problem> {
    let fix = "list them with certshift status -A, and name its namespace with -n";
    cluster
        .get(object)
        .await?
        .ok_or_else(|| Problem::new(Code::NotFound, object, "does not exist", fix))
}
