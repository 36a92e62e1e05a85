//! One node at a time, by a Lease. A failure is noted on it, and stops the rest.

use std::time::{Duration, Instant};

use certshift_core::record::{self, Record};
use certshift_core::{Code, Problem, duration};
use certshift_node::Node;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use certshift_kube::legacy::api::{
    Access, ApiError, Cluster, Holder, Kind, Lease, ObjectRef, Sighting,
};
use certshift_kube::legacy::objects::text_at;

const HALTED: &str = "certshift.dev/halted";
const SHORTEST: Duration = Duration::from_secs(60);
/// Long enough for an agent's Pod to be replaced, even if an image has to be pulled.
const LONGEST: Duration = Duration::from_secs(15 * 60);

pub(crate) struct Turn {
    cluster: Cluster,
    lease: Lease,
    name: String,
}

pub(crate) struct Standing {
    pub(crate) is_own: bool,
    pub(crate) halt: Option<Problem>,
}

#[derive(Default, Serialize, Deserialize)]
struct Halt {
    node: String,
    reason: String,
}

impl Record for Halt {
    const VERSION: u32 = 1;
}

fn object() -> ObjectRef {
    Kind::Lease.named("kube-system", "certshift-node-renewal")
}

impl Turn {
    /// A holder that dies must leave the others half of `lead_time`.
    pub(crate) fn new(
        cluster: &Cluster,
        name: String,
        lead_time: Duration,
        sighting: &Sighting,
    ) -> Self {
        let lease =
            Lease::new(cluster, object(), name.clone(), (lead_time / 2).clamp(SHORTEST, LONGEST))
                .remembering(sighting);
        Self { cluster: cluster.clone(), lease, name }
    }

    pub(crate) async fn standing(&self) -> Result<Standing, ApiError> {
        standing(&self.cluster, &self.name).await
    }

    /// Returns who has it instead.
    pub(crate) async fn try_take(&mut self) -> Result<Option<String>, ApiError> {
        Ok(match self.lease.try_hold().await? {
            Holder::Us => None,
            Holder::Other(name) if name.is_empty() => Some("another node".to_owned()),
            Holder::Other(name) => Some(name),
        })
    }

    /// Work that has begun is finished even if the Lease is out of reach, as in an API restart.
    pub(crate) async fn keep_during<T>(&mut self, work: impl Future<Output = T>) -> T {
        tokio::pin!(work);
        loop {
            tokio::select! { result = &mut work => return result, () = self.lease.keep() => {} }
            let again = async {
                tokio::time::sleep(Duration::from_secs(1)).await;
                self.lease.try_hold().await
            };
            tokio::select! { result = &mut work => return result, _ = again => {} }
        }
    }

    pub(crate) async fn halt(&self, failure: &Problem) -> Result<(), ApiError> {
        let halt = Halt {
            node: self.name.clone(),
            reason: failure.summary().chars().take(1000).collect(),
        };
        annotate(&self.cluster, record::encode_line(&halt).into()).await
    }

    pub(crate) async fn end(&self) {
        self.lease.release().await;
    }
}

pub(crate) async fn standing(cluster: &Cluster, own: &str) -> Result<Standing, ApiError> {
    let lease: Value = cluster.get(&object()).await?.unwrap_or_default();
    // One that cannot be read halts all the same.
    let halt = lease
        .pointer("/metadata/annotations")
        .and_then(|all| all.get(HALTED)?.as_str())
        .map(|text| {
            let Halt { node, reason } = record::decode_line(text).unwrap_or_default();
            let message =
                format!("failed its renewal, so no node renews until its expiry is near: {reason}");
            Problem::new(
                Code::Halted,
                Kind::Node.named("", &node),
                message,
                "mend that node, then run: certshift node resume",
            )
        });
    let holder = text_at(&lease, "/spec/holderIdentity");
    Ok(Standing { is_own: holder == own, halt })
}

async fn annotate(cluster: &Cluster, halt: Value) -> Result<(), ApiError> {
    cluster
        .merge(&object(), &json!({ "metadata": { "annotations": { HALTED: halt } } }))
        .await
        .map(drop)
}

/// Lets the agents go on after a failure. Returns that failure, if there was one.
pub async fn resume(access: &Access, node: &Node) -> Result<Option<Problem>, Problem> {
    let cluster = crate::connect::connect(access, node).await?;
    let halt = standing(&cluster, "").await?.halt;
    if halt.is_some() {
        annotate(&cluster, Value::Null).await?;
    }
    Ok(halt)
}

/// For a change that a person makes: does `work` under the Lease if the API answers, and else without.
pub async fn take_turn<T>(
    node: &Node,
    patience: Duration,
    say: &dyn Fn(&str),
    work: impl Future<Output = Result<T, Problem>>,
) -> Result<T, Problem> {
    let Ok(cluster) = crate::connect::connect_as_admin(node).await else { return work.await };
    let mut turn = Turn::new(
        &cluster,
        format!("{} (by hand)", certshift_kube::legacy::identity()?),
        Duration::ZERO,
        &Sighting::default(),
    );
    let (began, mut told) = (Instant::now(), String::new());
    loop {
        let attempt = tokio::time::timeout(Duration::from_secs(5), turn.try_take()).await;
        let holder = match attempt {
            Ok(Ok(Some(holder))) => holder,
            Ok(Ok(None)) => break,
            // The holder may be restarting its API server.
            _ if !told.is_empty() => told.clone(),
            _ => {
                say(
                    "note: the API gives no Lease, so nothing keeps another node from renewing at the same time",
                );
                return work.await;
            }
        };
        if began.elapsed() > patience {
            let message =
                format!("has had its turn to renew for over {}", duration::format(patience));
            return Err(Problem::new(
                Code::AlreadyRunning,
                holder,
                message,
                "see what it is waiting for, and try again",
            ));
        }
        if std::mem::replace(&mut told, holder) != told {
            say(&format!("waiting, because {told} has its turn"));
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    let result = turn.keep_during(work).await;
    turn.end().await;
    result
}
