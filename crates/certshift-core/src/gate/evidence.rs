//! Judging whether a consumer has caught up with the phase.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Phase, Stage};

/// A process that presents a credential, trusts a bundle, or does both.
///
/// What was observed directly is kept apart from what was inferred. The worst of them decides, so a
/// handshake that shows only one side of a process can lower its verdict and never raise it.
#[derive(Clone, Debug)]
pub struct Consumer<Id> {
    pub name: String,
    /// The signer of the credential that it presents. `Is(None)` stands for an unknown signer.
    pub issuer: Seen<Option<Id>>,
    /// The signers that it trusts.
    pub trust: Seen<BTreeSet<Id>>,
    pub inferred_issuer: Option<Inferred<Option<Id>>>,
    pub inferred_trust: Option<Inferred<BTreeSet<Id>>>,
    /// Whether it may keep an old signer without holding `Retiring`, as a program that reloads
    /// may: many of those only ever add to what they trust.
    pub may_keep_old_signers: bool,
}

impl<Id> Consumer<Id> {
    /// A consumer with no side yet.
    pub fn named(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            issuer: Seen::Unused,
            trust: Seen::Unused,
            inferred_issuer: None,
            inferred_trust: None,
            may_keep_old_signers: false,
        }
    }
}

/// One side of a consumer that was not observed directly.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Inferred<T> {
    pub basis: Basis,
    pub state: Seen<T>,
}

/// What a verdict rests on, ordered from strongest to weakest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Basis {
    /// A handshake showed it.
    Seen,
    /// It follows from when the process started.
    Started,
    /// Only a setting says that the process reloads.
    Declared,
}

impl Basis {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Seen => "seen",
            Self::Started => "started",
            Self::Declared => "declared",
        }
    }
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
    /// An unverified consumer has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub basis: Option<Basis>,
    /// Completes a sentence that begins with the name.
    pub detail: String,
    /// The names of the retired signers that it is seen to trust. The gate leaves this to its caller.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub still_trusts: Vec<String>,
}

impl Verdict {
    /// The worse side of the consumer decides. Only signers are compared, so a routine renewal of
    /// a credential disturbs nothing.
    pub fn of<Id: Ord>(consumer: &Consumer<Id>, stage: &Stage<Id>, terms: Terms) -> Self {
        let (Stage { phase, newest, previous }, Terms { signer, credential }) = (stage, terms);
        let check_issuer = |issuer: &Option<Id>| match phase {
            Phase::Trusting => Ok(format!("has a {credential}")),
            _ if issuer.as_ref() == Some(newest) => {
                Ok(format!("has a {credential} from the current {signer}"))
            }
            _ => Err(format!("has a {credential} from another {signer} than the current one")),
        };
        let keeps_old = |loaded: &BTreeSet<Id>| {
            !consumer.may_keep_old_signers && previous.iter().any(|old| loaded.contains(old))
        };
        let check_trust = |loaded: &BTreeSet<Id>| match phase {
            _ if !loaded.contains(newest) => Err(format!("has not loaded the newest {signer}")),
            Phase::Retiring if keeps_old(loaded) => Err(format!("still trusts the old {signer}")),
            Phase::Trusting => Ok(format!("trusts the new {signer}")),
            _ => Ok(format!("trusts the current {signer}")),
        };

        let (issuer, trust) = (consumer.inferred_issuer.as_ref(), consumer.inferred_trust.as_ref());
        let sides = [
            judge(Basis::Seen, &consumer.issuer, check_issuer),
            issuer.and_then(|it| judge(it.basis, &it.state, check_issuer)),
            judge(Basis::Seen, &consumer.trust, check_trust),
            trust.and_then(|it| judge(it.basis, &it.state, check_trust)),
        ];
        let evidence = sides.iter().flatten().map(|side| side.evidence).max();
        let evidence = evidence.unwrap_or(Evidence::Current);
        let worst = || sides.iter().flatten().filter(|side| side.evidence == evidence);
        // One side is enough to show that a consumer lags, but every side must show that it does not.
        let basis = match evidence {
            Evidence::Current => worst().map(|side| side.basis).max(),
            Evidence::Stale => worst().map(|side| side.basis).min(),
            Evidence::Unverified => None,
        };
        let mut details = Vec::new();
        for side in worst() {
            if !details.contains(&side.detail.as_str()) {
                details.push(&side.detail);
            }
        }
        Self {
            name: consumer.name.clone(),
            evidence,
            basis,
            detail: details.join(" and "),
            still_trusts: Vec::new(),
        }
    }

    /// Whether this consumer keeps the phase from ending.
    pub(super) fn holds(&self, unverified: UnverifiedPolicy) -> bool {
        self.evidence == Evidence::Stale
            || (self.evidence == Evidence::Unverified && unverified == UnverifiedPolicy::Hold)
    }
}

/// The verdict on one side of a consumer.
struct SideVerdict {
    evidence: Evidence,
    basis: Basis,
    detail: String,
}

/// `check` describes a value that was seen, with `Ok` if it is current and `Err` if it is stale.
fn judge<T>(
    basis: Basis,
    seen: &Seen<T>,
    check: impl Fn(&T) -> Result<String, String>,
) -> Option<SideVerdict> {
    let (evidence, detail) = match seen {
        Seen::Is(value) => {
            check(value).map_or_else(|why| (Evidence::Stale, why), |why| (Evidence::Current, why))
        }
        Seen::Failed(why) => (Evidence::Stale, why.clone()),
        Seen::Unknown(why) => (Evidence::Unverified, why.clone()),
        Seen::Unused => return None,
    };
    Some(SideVerdict { evidence, basis, detail })
}
