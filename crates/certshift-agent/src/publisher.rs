//! What an agent says on its Node: an annotation for programs, a condition and Events for people.

use std::time::Duration;

use certshift_core::record;
use certshift_core::{Code, Problem, Severity, duration};
use certshift_node::{Listed, Report};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;

use super::lock;
use super::peers::NodeObject;
use certshift_kube::legacy::api::{Cluster, Filter, Kind, ObjectRef};
use certshift_kube::legacy::node_status::{ANNOTATION, Bulletin, CONTROL_PLANE};
use certshift_kube::legacy::whole_second;

const CONDITION: &str = "CertificatesExpiring";
/// An unchanged bulletin is written again after this long, to show that the agent lives.
const HEARTBEAT: Duration = Duration::from_secs(30 * 60);

pub(crate) struct Publisher {
    node: ObjectRef,
    last_renewal: Option<Timestamp>,
}

impl Publisher {
    pub(crate) fn new(name: &str) -> Self {
        Self { node: Kind::Node.named("", name), last_renewal: None }
    }

    pub(crate) fn note_renewal(&mut self) {
        self.last_renewal = Some(whole_second());
    }

    pub(crate) fn last_renewal(&self) -> Option<Timestamp> {
        self.last_renewal
    }

    /// `news` are those of `problems` that have had no Event.
    pub(crate) async fn publish(
        &mut self,
        cluster: &Cluster,
        report: Option<&Report>,
        problems: &[Problem],
        news: &[Problem],
    ) -> Result<(), Problem> {
        let unknown = || {
            Problem::new(
                Code::NotFound,
                &self.node,
                "does not exist, so nothing is reported on it",
                "set --node-name",
            )
        };
        let NodeObject { metadata, status } = cluster.get(&self.node).await?.ok_or_else(unknown)?;
        for problem in news {
            cluster.warn(&self.node, &metadata.uid, problem).await;
        }
        let Some((report, first)) = report.and_then(|report| Some((report, earliest(report)?)))
        else {
            return Ok(());
        };
        let old = Bulletin::on(&metadata);
        let is_settled = !problems.iter().any(is_owed_restart);
        let served = report
            .certificates
            .iter()
            .find(|listed| listed.name == "apiserver")
            .filter(|_| is_settled);
        let known = old.as_ref().and_then(|old| old.apiserver);
        let apiserver = served.map(|listed| listed.entry.certificate.fingerprint()).or(known);
        let reported = old.as_ref().and_then(|old| old.last_renewal);
        // Someone else renewed it, or an agent that ended before it could say so.
        if known.is_some() && known != apiserver && self.last_renewal <= reported {
            self.note_renewal();
        }
        self.last_renewal = self.last_renewal.max(reported);
        let authorities =
            report.certificates.iter().filter(|listed| listed.entry.certificate.is_ca());
        let bulletin = Bulletin {
            checked: whole_second(),
            earliest: first.name.to_owned(),
            earliest_expiry: first.entry.expires,
            ca_expiry: authorities.map(|listed| listed.entry.expires).min(),
            apiserver,
            last_renewal: self.last_renewal,
        };

        let outlook = format!(
            "{} is the first to expire, at {:.0}",
            bulletin.earliest, bulletin.earliest_expiry
        );
        let alarming = problems.iter().find(|problem| {
            is_owed_restart(problem)
                || matches!(problem.code, Code::Expired | Code::Expiring | Code::ExternalCa)
        });
        let (state, reason, message) = match alarming {
            Some(problem) => (
                "True",
                certshift_kube::legacy::reason_of(problem.code),
                format!("{outlook}. For {}: {}", problem.source, problem.fix),
            ),
            None => ("False", "NothingDue".to_owned(), outlook.clone()),
        };
        let shown = status.conditions.iter().find(|condition| condition.kind == CONDITION);
        let is_unchanged = shown.is_some_and(|it| it.status == state && it.message == message)
            && old.is_some_and(|old| {
                duration::between(old.checked, bulletin.checked) < HEARTBEAT
                    && Bulletin { checked: bulletin.checked, ..old } == bulletin
            });
        if is_unchanged {
            return Ok(());
        }
        let mut condition = json!({ "type": CONDITION, "status": state, "reason": reason, "message": message, "lastHeartbeatTime": bulletin.checked });
        if let Some(fields) =
            condition.as_object_mut().filter(|_| shown.is_none_or(|it| it.status != state))
        {
            fields.insert("lastTransitionTime".into(), json!(bulletin.checked));
        }
        let patch = json!({ "metadata": { "annotations": { ANNOTATION: record::encode_line(&bulletin) } }, "status": { "conditions": [condition] } });
        cluster.patch_status(&self.node, "application/strategic-merge-patch+json", &patch).await?;
        if self.last_renewal != reported {
            cluster.tell(&self.node, &metadata.uid, "CertificatesRenewed", &outlook).await;
        }
        Ok(())
    }
}

/// An outdated copy of admin.conf is stale too, but only a warning.
fn is_owed_restart(problem: &Problem) -> bool {
    problem.code == Code::Stale && problem.severity == Severity::Error
}

/// The kubelet looks after its own.
pub(crate) fn earliest(report: &Report) -> Option<&Listed> {
    report.certificates.iter().find(|listed| listed.renewed_by != "kubelet")
}

/// A control-plane node. All but its name is missing while no agent has reported.
#[derive(Debug, Serialize)]
pub struct NodeReport {
    pub name: String,
    pub earliest: Option<String>,
    pub earliest_expiry: Option<Timestamp>,
    pub ca_expiry: Option<Timestamp>,
    pub last_renewal: Option<Timestamp>,
    pub checked: Option<Timestamp>,
}

/// None, for someone who may not list Nodes.
pub async fn list(cluster: &Cluster) -> Result<(Vec<NodeReport>, Vec<Problem>), Problem> {
    let nodes: Vec<NodeObject> =
        match cluster.list(Kind::Node, &Filter::default().labels(CONTROL_PLANE)).await {
            Err(error) if error.is_forbidden() => Vec::new(),
            nodes => nodes?,
        };
    let mut problems: Vec<_> =
        lock::standing(cluster, "").await.ok().and_then(|it| it.halt).into_iter().collect();
    let report = |NodeObject { metadata, status }| {
        let (bulletin, source) = (Bulletin::on(&metadata), Kind::Node.named("", &metadata.name));
        if let Some(Bulletin { checked, .. }) = bulletin
            .as_ref()
            .filter(|it| duration::between(it.checked, Timestamp::now()) > HEARTBEAT * 4)
        {
            problems.push(
                Problem::new(
                    Code::NotRunning,
                    &source,
                    format!("has had no report from its agent since {checked}"),
                    "check that certshift node agent runs there",
                )
                .warning(),
            );
        }
        if let Some(condition) =
            status.conditions.iter().find(|it| it.kind == CONDITION && it.status == "True")
        {
            let code = Code::ALL
                .iter()
                .copied()
                .find(|code| certshift_kube::legacy::reason_of(*code) == condition.reason)
                .unwrap_or(Code::Expiring);
            problems.push(Problem::new(
                code,
                &source,
                format!("says: {}", condition.message),
                "run certshift node check there",
            ));
        }
        NodeReport {
            name: metadata.name,
            earliest_expiry: bulletin.as_ref().map(|it| it.earliest_expiry),
            ca_expiry: bulletin.as_ref().and_then(|it| it.ca_expiry),
            last_renewal: bulletin.as_ref().and_then(|it| it.last_renewal),
            checked: bulletin.as_ref().map(|it| it.checked),
            earliest: bulletin.map(|it| it.earliest),
        }
    };
    let reports = nodes.into_iter().map(report).collect();
    Ok((reports, problems))
}
