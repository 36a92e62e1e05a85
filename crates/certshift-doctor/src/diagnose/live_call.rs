//! A real call, made by the API server: a dry run, a read that needs conversion, or discovery.

use std::time::Duration;

use certshift_core::Code;
use serde_json::{Value, json};

use crate::catalogue;
use crate::observe::metrics::Counts;
use crate::observe::sample_finder::Sample;
use crate::report::{Check, Fault};
use crate::webhook::Patient;
use certshift_kube::legacy::api::{Cluster, Kind, escape, message_of};
use certshift_kube::legacy::objects::text_at;

/// What the API server answered, before its counters have had their say.
pub(crate) enum Trial {
    Decided(Check),
    /// The request was not refused on this webhook's account, which does not show that it was called.
    Open(String),
}

pub(crate) async fn run(cluster: &Cluster, patient: &Patient, sample: Option<&Sample>) -> Trial {
    let cluster = cluster.with_timeout(patient.timeout() + Duration::from_secs(1));
    Trial::Decided(match (patient.kind(), sample) {
        (Kind::ApiService, _) => discovery(&cluster, patient).await,
        (Kind::Definition, _) => conversion(&cluster, patient).await,
        (_, Some(sample)) => return dry_run(&cluster, patient, sample).await,
        (_, None) => Check::NotChecked(
            "no object was found that it would be asked about; try --dry-run-file".to_owned(),
        ),
    })
}

impl Trial {
    /// `meanwhile` are the calls that the API server counted while the trial ran.
    pub(crate) fn conclude(self, meanwhile: Option<Counts>) -> Check {
        match (self, meanwhile) {
            (Self::Decided(check), _) => check,
            (Self::Open(what), Some(Counts { failed_open: 1.., .. })) => {
                failing_open(&format!("failed during {what}, which went through unchecked")).into()
            }
            (Self::Open(what), Some(Counts { calls: 1.., failed_closed: 0, .. })) => {
                Check::Passed(format!("the API server called it during {what}"))
            }
            (Self::Open(what), Some(_)) => Check::NotChecked(format!(
                "it was not seen to answer during {what}; try --dry-run-file"
            )),
            (Self::Open(what), None) => Check::NotChecked(format!(
                "without the counters, nothing shows that it was called during {what}"
            )),
        }
    }
}

pub(crate) fn failing_open(message: &str) -> Fault {
    let fix = "see why in the API server's log: kubectl -n kube-system logs -l component=kube-apiserver --tail=-1 | grep 'failing open'";
    Fault::new(Code::FailingOpen, message, fix).seen_as("none: failurePolicy: Ignore hides it")
}

async fn dry_run(cluster: &Cluster, patient: &Patient, sample: &Sample) -> Trial {
    let sent = if sample.exists {
        // What was listed is sent back unchanged; what the user gave is merged in.
        let is_listed = sample.object.pointer("/metadata/uid").is_some();
        let patch = if is_listed { json!({}) } else { sample.object.clone() };
        let request = http::Request::patch(format!("{}?dryRun=All", sample.path()));
        cluster.send(request, Some(("application/merge-patch+json", &patch))).await
    } else {
        let request = http::Request::post(format!("{}?dryRun=All", sample.collection()));
        cluster.send(request, Some(("application/json", &sample.object))).await
    };
    let place = Some(text_at(&sample.object, "/metadata/namespace")).filter(|it| !it.is_empty());
    let what = format!(
        "a dry run of a {}{}",
        sample.resource.kind,
        place.map(|it| format!(" in {it}")).unwrap_or_default()
    );
    let (status, message) = match sent {
        Ok((200..=299, _)) => return Trial::Open(what),
        Ok((status, answer)) => (status, message_of(&answer)),
        Err(cause) => {
            return Trial::Decided(Check::NotChecked(format!("{what} ended early: {cause}")));
        }
    };
    let name = patient.name();
    Trial::Decided(if patient.has_namesake && !message.contains(&patient.calls()) {
        return Trial::Open(what);
    } else if message.contains(&format!("admission webhook {name:?} denied the request")) {
        Check::Passed(format!("it answered {what}, with a refusal"))
    } else if message.contains(&format!("failed calling webhook {name:?}")) {
        failure(&format!("fails {what}"), &message).into()
    } else if status == 403 && message.contains(" cannot ") {
        let verb = if sample.exists { "patch" } else { "create" };
        Check::NotChecked(format!(
            "not allowed: grant {verb} on {} for {what}",
            sample.resource.name
        ))
    } else {
        return Trial::Open(format!(
            "{what}, which something else then refused: {}",
            message.chars().take(200).collect::<String>()
        ));
    })
}

async fn discovery(cluster: &Cluster, patient: &Patient) -> Check {
    let path = patient.path();
    match cluster.send(http::Request::get(&path), None).await {
        Ok((200, _)) => Check::Passed(format!("the API server relays {path}")),
        Ok((status @ (401 | 403), _)) => {
            Check::NotChecked(format!("{path} is answered with {status}"))
        }
        Ok((_, answer)) => failure(&format!("fails at {path}"), &message_of(&answer)).into(),
        Err(cause) => {
            Fault::new(Code::Timeout, format!("fails at {path}: {cause}"), "see the hops before it")
                .into()
        }
    }
}

async fn conversion(cluster: &Cluster, patient: &Patient) -> Check {
    let mut versions = patient.own.get("versions").and_then(Value::as_array).into_iter().flatten();
    let is = |version: &Value, field| version.get(field) == Some(&true.into());
    let Some(version) =
        versions.find(|it| is(it, "served") && !is(it, "storage")).map(|it| text_at(it, "/name"))
    else {
        return Check::NotChecked(
            "only the stored version is served, so nothing is converted".to_owned(),
        );
    };
    let [group, plural] = ["/group", "/names/plural"].map(|at| escape(text_at(&patient.own, at)));
    let request = http::Request::get(format!("/apis/{group}/{}/{plural}?limit=1", escape(version)));
    match cluster.send(request, None).await {
        Ok((200, list))
            if serde_json::from_slice(&list)
                .is_ok_and(|list: Value| list.pointer("/items/0").is_some()) =>
        {
            Check::Passed(format!("the API server lists {plural} as {version}"))
        }
        Ok((200, _)) => Check::NotChecked(format!("there are no {plural} to convert")),
        Ok((403, _)) => Check::NotChecked(format!("not allowed: grant list on {plural}.{group}")),
        Ok((_, answer)) => match message_of(&answer) {
            message if message.contains("conversion webhook") => {
                failure(&format!("fails a list of {plural} as {version}"), &message).into()
            }
            message => Check::NotChecked(format!("a list of {plural} ended in: {message}")),
        },
        Err(cause) => Check::NotChecked(format!("a list of {plural} ended early: {cause}")),
    }
}

fn failure(message: &str, error: &str) -> Fault {
    let error: String = error.chars().take(1000).collect();
    let cause = catalogue::explain(&error).first().copied();
    let (code, fix) = cause
        .map_or((Code::BadResponse, "read the webhook's log"), |cause| (cause.code, cause.fix));
    let why = cause.map(|cause| format!(": {}", cause.cause)).unwrap_or_default();
    Fault::new(code, format!("{message}{why}"), fix).seen_as(error)
}
