//! Judging whether a consumer has caught up with the phase.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Phase, Stage};

/// A process that presents a credential, trusts a bundle, or does both.
#[derive(Clone, Debug)]
pub struct Consumer<Id> {
    pub name: String,
    /// The signer of the credential that it presents. `Is(None)` stands for an unknown signer.
    pub issuer: Seen<Option<Id>>,
    /// The signers that it trusts.
    pub trust: Seen<BTreeSet<Id>>,
}

/// What could be learned about one side of a consumer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Seen<T> {
    Is(T),
    /// The consumer is known to lag, or its probe failed. The text says how.
    Failed(String),
    /// There is no way to observe this side. The text says how to provide one.
    Unknown(String),
    /// The consumer does not have this side.
    Unused,
}

/// The words that verdicts use for what is rotated, such as "CA" and "leaf".
#[derive(Clone, Copy, Debug)]
pub struct Terms {
    pub signer: &'static str,
    pub credential: &'static str,
}

/// How well a consumer is known to have caught up, ordered from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Evidence {
    Current,
    Unverified,
    Stale,
}

impl Evidence {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Current => "current",
            Self::Unverified => "unverified",
            Self::Stale => "stale",
        }
    }
}

/// What a consumer that cannot be verified does to a rotation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum UnverifiedPolicy {
    /// The consumer is assumed to have caught up after a soak.
    Soak,
    /// The phase does not end until the consumer is verified.
    Hold,
}

/// The evidence about one consumer, as `status` shows it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verdict {
    pub name: String,
    pub evidence: Evidence,
    /// Completes a sentence that begins with the name.
    pub detail: String,
}

impl Verdict {
    /// The worse side of the consumer decides. Only signers are compared, so a routine renewal of
    /// a credential disturbs nothing.
    pub fn of<Id: Ord>(consumer: &Consumer<Id>, stage: &Stage<Id>, terms: Terms) -> Self {
        let (Stage { phase, newest, previous }, Terms { signer, credential }) = (stage, terms);
        let presented = judge(&consumer.issuer, |issuer| match phase {
            Phase::Trusting => Ok(format!("has a {credential}")),
            _ if issuer.as_ref() == Some(newest) => {
                Ok(format!("has a {credential} from the current {signer}"))
            }
            _ => Err(format!("has a {credential} from another {signer} than the current one")),
        });
        let trusted = judge(&consumer.trust, |loaded| match phase {
            _ if !loaded.contains(newest) => Err(format!("has not loaded the newest {signer}")),
            Phase::Retiring if previous.iter().any(|old| loaded.contains(old)) => {
                Err(format!("still trusts the old {signer}"))
            }
            Phase::Trusting => Ok(format!("trusts the new {signer}")),
            _ => Ok(format!("trusts the current {signer}")),
        });

        let sides: Vec<_> = presented.into_iter().chain(trusted).collect();
        let worst = sides.iter().map(|(evidence, _)| *evidence).max().unwrap_or(Evidence::Current);
        let mut details: Vec<_> = sides
            .into_iter()
            .filter(|(evidence, _)| *evidence == worst)
            .map(|(_, detail)| detail)
            .collect();
        details.dedup();
        Self { name: consumer.name.clone(), evidence: worst, detail: details.join(" and ") }
    }

    /// Whether this consumer keeps the phase from ending.
    pub(super) fn holds(&self, unverified: UnverifiedPolicy) -> bool {
        self.evidence == Evidence::Stale
            || (self.evidence == Evidence::Unverified && unverified == UnverifiedPolicy::Hold)
    }
}

/// `check` describes a value that was seen, with `Ok` if it is current and `Err` if it is stale.
fn judge<T>(
    seen: &Seen<T>,
    check: impl Fn(&T) -> Result<String, String>,
) -> Option<(Evidence, String)> {
    match seen {
        Seen::Is(value) => Some(
            check(value).map_or_else(|why| (Evidence::Stale, why), |why| (Evidence::Current, why)),
        ),
        Seen::Failed(why) => Some((Evidence::Stale, why.clone())),
        Seen::Unknown(why) => Some((Evidence::Unverified, why.clone())),
        Seen::Unused => None,
    }
}
