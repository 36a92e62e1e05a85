//! The conditions of certshift's custom resources.

use certshift_core::{Code, duration};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::events::reason_for;

#[derive(Clone, Debug, PartialEq, Eq, JsonSchema, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    #[schemars(with = "String")]
    pub status: ConditionStatus,
    pub reason: String,
    pub message: String,
    pub observed_generation: i64,
    #[schemars(with = "String")]
    pub last_transition_time: Timestamp,
}

/// The conditions that certshift sets. `Condition::kind` stays text, so that a condition from
/// another controller or a later release is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConditionType {
    Ready,
    Verified,
    /// Only a `ClusterAuthority` has this one.
    NamesIsolated,
    /// For kstatus: the resource is not ready, and may become so by itself. It is absent otherwise.
    Reconciling,
    /// For kstatus: the resource is not ready until a person changes something. It is absent otherwise.
    Stalled,
}

/// Helm and Flux stop waiting at `Stalled`. So it leaves out the faults that the rest of a release
/// may still remove, such as another resource's claim or a missing permission.
const STALLING_CODES: [Code; 2] = [Code::InvalidConfig, Code::DamagedState];
const PROGRESS_TYPES: [ConditionType; 2] = [ConditionType::Reconciling, ConditionType::Stalled];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ConditionStatus {
    True,
    False,
    #[serde(other)]
    Unknown,
}

/// The reasons of the `Verified` condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VerifiedReason {
    Current,
    Stale,
    Unverified,
    StillTrusts,
    NoConsumers,
    NoEndpoints,
    NotReady,
    /// Some consumers of a `ClusterAuthority` have not been looked at in this phase yet.
    Checking,
}

/// A status that has conditions.
pub trait HasConditions {
    fn conditions(&self) -> &[Condition];
    /// The conditions, and the generation that a new one is about.
    fn conditions_mut(&mut self) -> (&mut Vec<Condition>, i64);

    fn condition(&self, kind: ConditionType) -> Option<&Condition> {
        self.conditions().iter().find(|condition| condition.kind == kind.as_str())
    }

    /// The conditions for which `True` is good. The others only repeat `Ready` for kstatus.
    fn health_conditions(&self) -> impl Iterator<Item = &Condition> {
        self.conditions()
            .iter()
            .filter(|it| PROGRESS_TYPES.iter().all(|kind| kind.as_str() != it.kind))
    }

    /// The transition time changes to `now` only if the condition's status does.
    fn set_condition(
        &mut self,
        kind: ConditionType,
        status: ConditionStatus,
        reason: &str,
        message: String,
        now: Timestamp,
    ) {
        let unchanged = self.condition(kind).filter(|old| old.status == status);
        let last_transition_time =
            unchanged.map_or(duration::whole_second(now), |old| old.last_transition_time);
        let (conditions, observed_generation) = self.conditions_mut();
        conditions.retain(|old| old.kind != kind.as_str());
        conditions.push(Condition {
            kind: kind.as_str().to_owned(),
            status,
            reason: reason.to_owned(),
            message,
            observed_generation,
            last_transition_time,
        });
    }

    /// Sets the conditions of a resource that a problem with `code` keeps from being reconciled.
    fn set_not_ready(&mut self, code: Code, message: String, now: Timestamp) {
        self.set_condition(
            ConditionType::Ready,
            ConditionStatus::False,
            &reason_for(code),
            message,
            now,
        );
        let (reason, message) =
            (VerifiedReason::NotReady, "nothing is checked until it is ready".to_owned());
        self.set_condition(ConditionType::Verified, reason.status(), reason.as_str(), message, now);
        self.set_progress(now);
    }

    /// Brings `Reconciling` and `Stalled` in line with `Ready`.
    fn set_progress(&mut self, now: Timestamp) {
        let not_ready =
            self.condition(ConditionType::Ready).filter(|it| it.status != ConditionStatus::True);
        let wanted = not_ready.cloned().map(|ready| {
            let is_stalled = STALLING_CODES.iter().any(|code| reason_for(*code) == ready.reason);
            (if is_stalled { ConditionType::Stalled } else { ConditionType::Reconciling }, ready)
        });
        for kind in PROGRESS_TYPES {
            match wanted.as_ref().filter(|(wanted, _)| *wanted == kind) {
                Some((_, Condition { reason, message, .. })) => {
                    self.set_condition(kind, ConditionStatus::True, reason, message.clone(), now);
                }
                None => self.conditions_mut().0.retain(|it| it.kind != kind.as_str()),
            }
        }
    }
}

impl ConditionType {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Ready => "Ready",
            Self::Verified => "Verified",
            Self::NamesIsolated => "NamesIsolated",
            Self::Reconciling => "Reconciling",
            Self::Stalled => "Stalled",
        }
    }
}

impl ConditionStatus {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::True => "True",
            Self::False => "False",
            Self::Unknown => "Unknown",
        }
    }
}

impl VerifiedReason {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Current => "Current",
            Self::Stale => "Stale",
            Self::Unverified => "Unverified",
            Self::StillTrusts => "StillTrusts",
            Self::NoConsumers => "NoConsumers",
            Self::NoEndpoints => "NoEndpoints",
            Self::NotReady => "NotReady",
            Self::Checking => "Checking",
        }
    }

    pub fn status(self) -> ConditionStatus {
        match self {
            Self::Current => ConditionStatus::True,
            Self::Stale | Self::StillTrusts => ConditionStatus::False,
            Self::Unverified
            | Self::NoConsumers
            | Self::NoEndpoints
            | Self::NotReady
            | Self::Checking => ConditionStatus::Unknown,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::service_certificate::ServiceCertificateStatus;

    #[test]
    fn a_resource_that_is_not_ready_is_either_reconciling_or_stalled() {
        let (mut status, now) = (ServiceCertificateStatus::default(), Timestamp::UNIX_EPOCH);
        // Each row starts from the status that the row before it left.
        for (fault, expected) in [
            (Some(Code::ClaimConflict), "Ready Verified Reconciling"),
            (Some(Code::InvalidConfig), "Ready Verified Stalled"),
            (Some(Code::Forbidden), "Ready Verified Reconciling"),
            (Some(Code::DamagedState), "Ready Verified Stalled"),
            (None, "Verified Ready"),
        ] {
            if let Some(code) = fault {
                status.set_not_ready(code, "why".to_owned(), now);
            } else {
                status.set_condition(
                    ConditionType::Ready,
                    ConditionStatus::True,
                    "Written",
                    String::new(),
                    now,
                );
                status.set_progress(now);
            }
            let kinds: Vec<_> = status.conditions.iter().map(|it| it.kind.as_str()).collect();
            assert_eq!(kinds.join(" "), expected, "{fault:?}");
            assert_eq!(status.health_conditions().count(), 2);
        }
    }
}
