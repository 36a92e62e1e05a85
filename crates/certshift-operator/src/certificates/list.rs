//! The `ServiceCertificate`s as `certshift status` lists them. This runs in the CLI, not in the operator.

use certshift_core::{Code, Problem};
use certshift_kube::objects::ObjectMetaExt;
use certshift_kube::service_certificate::{ServiceCertificate, ServiceCertificateStatus};
use certshift_kube::{ApiClient, Kind, ListFilter, lease};
use jiff::Timestamp;
use serde::Serialize;

use crate::context::LEADER_LEASE;

#[derive(Debug, Serialize)]
pub struct ServiceCertificateReport {
    pub namespace: String,
    pub name: String,
    pub secret: String,
    pub status: ServiceCertificateStatus,
}

/// `None` as the namespace stands for all namespaces.
pub async fn list(
    client: &ApiClient,
    namespace: Option<&str>,
) -> Result<Vec<ServiceCertificateReport>, Problem> {
    let all: Vec<ServiceCertificate> =
        client.list(Kind::ServiceCertificate, &ListFilter::within(namespace)).await?;
    // Most users may not list Leases, so an error here says nothing about the operator.
    let has_no_operator =
        !all.is_empty() && lease::is_in_use_anywhere(client, LEADER_LEASE).await == Ok(false);
    let report = |resource: ServiceCertificate| {
        let outdated = outdated_status(&resource, has_no_operator, Timestamp::now());
        let ServiceCertificate { metadata, spec, mut status } = resource;
        status.problems.extend(outdated);
        let (namespace, name) = (metadata.namespace().to_owned(), metadata.name().to_owned());
        ServiceCertificateReport { namespace, name, secret: spec.secret_name, status }
    };
    Ok(all.into_iter().map(report).collect())
}

/// A status is true only while an operator keeps it up to date, so this looks for signs that none does.
fn outdated_status(
    resource: &ServiceCertificate,
    has_no_operator: bool,
    now: Timestamp,
) -> Option<Problem> {
    let status = &resource.status;
    let (code, message) =
        if status.leaf.as_ref().is_some_and(|leaf| leaf.validity().is_expired(now)) {
            (Code::Expired, "has a leaf that has expired")
        } else if has_no_operator {
            (
                Code::NotRunning,
                "has no running operator, so nothing renews it and its status may be old",
            )
        } else if status.observed_generation < resource.metadata.generation() {
            (Code::NotRunning, "has not been reconciled by an operator since it last changed")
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
