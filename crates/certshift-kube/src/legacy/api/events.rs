//! Kubernetes Events.

use certshift_core::{Problem, text};
use jiff::Timestamp;
use serde_json::json;

use super::{Cluster, Kind, MANAGER, ObjectRef};

const LONGEST_MESSAGE: usize = 1000;

impl Cluster {
    /// Says that something was done to `object`.
    pub async fn tell(&self, object: &ObjectRef, uid: &str, reason: &str, message: &str) {
        self.record(object, uid, "Normal", reason, message).await;
    }

    pub async fn warn(&self, object: &ObjectRef, uid: &str, problem: &Problem) {
        let message = format!("{} {}. Fix: {}", problem.source, problem.message, problem.fix);
        self.record(object, uid, "Warning", &crate::legacy::reason_of(problem.code), &message)
            .await;
    }

    /// An Event only informs, so one that cannot be written holds nothing up.
    async fn record(&self, object: &ObjectRef, uid: &str, kind: &str, reason: &str, message: &str) {
        let now = Timestamp::now();
        let namespace = if object.namespace.is_empty() { "default" } else { &object.namespace };
        let stem: String = object.name.chars().take(200).collect();
        let name = format!("{}.{:x}", stem.trim_end_matches(['.', '-']), now.as_nanosecond());
        let message: String = text::printable(message).chars().take(LONGEST_MESSAGE).collect();
        let time = format!("{now:.0}");
        let event = json!({
            "involvedObject": {
                "apiVersion": object.kind.api_version(),
                "kind": object.kind.name(),
                "namespace": object.namespace,
                "name": object.name,
                "uid": uid,
            },
            "type": kind,
            "reason": reason,
            "message": message,
            "source": { "component": MANAGER },
            "reportingComponent": MANAGER,
            "firstTimestamp": time,
            "lastTimestamp": time,
            "count": 1,
        });
        let hasty = self.with_timeout(std::time::Duration::from_secs(3));
        if let Err(error) = hasty.create(&Kind::Event.named(namespace, &name), event).await {
            tracing::debug!("no Event for {object}: {}", error.message);
        }
    }
}
