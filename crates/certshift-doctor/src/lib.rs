//! `certshift doctor`: walks the path from the API server to each webhook, hop by hop.

mod catalogue;
mod diagnose;
mod observe;
mod report;
mod webhook;

use std::path::PathBuf;

use certshift_core::{Code, Problem};
use futures_util::{StreamExt, stream};
use serde::Serialize;

pub use self::catalogue::{Cause, explain};
pub use crate::diagnose::failure_policy::{Safety, Verdict};
use crate::observe::metrics::Counters;
use crate::observe::sample_finder::Samples;
pub use crate::report::{Diagnosis, Finding, Hop, State};
use crate::webhook::Patient;
use certshift_kube::legacy::api::{Cluster, Filter, Kind};
use certshift_kube::legacy::objects::{Header, SITE_KINDS};

const AT_ONCE: usize = 64;

#[derive(Debug, Default)]
pub struct Request {
    /// Of a webhook, its configuration, an APIService, a CRD or a Service.
    pub name: Option<String>,
    /// Only what calls a Service there.
    pub namespace: Option<String>,
    /// Dial addresses from here, in place of a port-forward.
    pub direct: bool,
    pub dry_run_file: Option<PathBuf>,
}

#[derive(Debug, Serialize)]
pub struct Report {
    pub webhooks: Vec<Diagnosis>,
    /// For each webhook, the likeliest cause comes first.
    pub problems: Vec<Finding>,
}

pub async fn examine(cluster: &Cluster, request: &Request) -> Result<Report, Problem> {
    let (patients, unlisted) = admit(cluster, request).await?;
    let namespaces =
        cluster.list::<Header>(Kind::Namespace, &Filter::default().metadata_only()).await;
    let samples = Samples::new(cluster, namespaces.ok(), request.dry_run_file.as_deref()).await?;

    let has_admission = patients.iter().any(Patient::is_admission);
    let read_counters =
        async || if has_admission { Counters::read(cluster).await } else { Err(String::new()) };
    let before = read_counters().await;
    let visits: Vec<_> = patients
        .iter()
        .map(|patient| diagnose::hops::visit(cluster, &samples, patient, request.direct))
        .collect();
    let visits: Vec<_> = stream::iter(visits).buffered(AT_ONCE).collect().await;
    let after = read_counters().await;
    let counters = before.as_ref().and_then(|before| Ok((before, after.as_ref()?)));
    let mut webhooks: Vec<_> = visits.into_iter().map(|visit| visit.conclude(counters)).collect();
    let found = webhooks.iter_mut().flat_map(|diagnosis| std::mem::take(&mut diagnosis.findings));
    let unlisted = unlisted.into_iter().map(|problem| Finding { problem, api_server_error: None });
    Ok(Report { problems: found.chain(unlisted).collect(), webhooks })
}

/// Also returns the kinds that could not be listed.
async fn admit(
    cluster: &Cluster,
    request: &Request,
) -> Result<(Vec<Patient>, Vec<Problem>), Problem> {
    let (mut patients, mut unlisted) = (Vec::new(), Vec::new());
    for kind in SITE_KINDS {
        let visit = |object| patients.extend(Patient::all_in(kind, &object));
        match cluster.for_each(kind, &Filter::default(), visit).await {
            Err(error) if error.is_forbidden() => unlisted.push(Problem::from(error).warning()),
            result => result?,
        }
    }
    let names: Vec<_> = patients.iter().map(|it| (it.kind(), it.name().to_owned())).collect();
    patients.retain(|patient| patient.is_meant(request));
    for patient in &mut patients {
        patient.has_namesake = names
            .iter()
            .filter(|(kind, name)| *kind == patient.kind() && name == patient.name())
            .count()
            > 1;
    }
    match &request.name {
        Some(name) if patients.is_empty() && unlisted.is_empty() => {
            let message = "names no webhook, APIService, CRD with a conversion webhook, or Service that one calls";
            Err(Problem::new(
                Code::NotFound,
                name,
                message,
                "run certshift doctor with no name to see them all",
            ))
        }
        Some(_) if !patients.is_empty() => Ok((patients, Vec::new())),
        _ => Ok((patients, unlisted)),
    }
}
