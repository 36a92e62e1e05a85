//! The `ClusterAuthority`s as `certshift status` lists them. This runs in the CLI, not in the operator.

use certshift_core::{Code, Problem};
use certshift_kube::cluster_authority::{ClusterAuthority, ClusterAuthorityStatus};
use certshift_kube::objects::ObjectMetaExt;
use certshift_kube::{ApiClient, ApiError, Kind, ListFilter, lease};
use jiff::Timestamp;
use serde::Serialize;

use crate::context::LEADER_LEASE;

#[derive(Debug, Serialize)]
pub struct ClusterAuthorityReport {
    pub name: String,
    pub config_map: String,
    pub status: ClusterAuthorityStatus,
}

pub async fn list(client: &ApiClient) -> Result<Vec<ClusterAuthorityReport>, ApiError> {
    let all: Vec<ClusterAuthority> =
        client.list(Kind::ClusterAuthority, &ListFilter::default()).await?;
    // Most users may not list Leases, so an error here says nothing about the operator.
    let has_no_operator =
        !all.is_empty() && lease::is_in_use_anywhere(client, LEADER_LEASE).await == Ok(false);
    let report = |resource: ClusterAuthority| {
        let outdated = outdated_status(&resource, has_no_operator, Timestamp::now());
        let (name, config_map) = (resource.metadata.name().to_owned(), resource.config_map_name());
        let mut status = resource.status;
        status.problems.extend(outdated);
        ClusterAuthorityReport { name, config_map, status }
    };
    Ok(all.into_iter().map(report).collect())
}

/// A status is true only while an operator keeps it up to date, so this looks for signs that none does.
fn outdated_status(
    resource: &ClusterAuthority,
    has_no_operator: bool,
    now: Timestamp,
) -> Option<Problem> {
    let status = &resource.status;
    let checks = [
        (
            status.authorities.last().is_some_and(|ca| ca.validity().is_expired(now)),
            Code::Expired,
            "has a CA that has expired",
        ),
        (has_no_operator, Code::NotRunning, "has no running operator, so its status may be old"),
        (
            status.observed_generation < resource.metadata.generation(),
            Code::NotRunning,
            "has not been reconciled by an operator since it last changed",
        ),
    ];
    let (_, code, message) = checks.into_iter().find(|(applies, ..)| *applies)?;
    let fix = "check that certshift operator runs without --namespace, and read its log";
    Some(Problem::new(code, resource.object(), message, fix))
}
