//! Whether a consumer has caught up with the phase.

use serde::{Deserialize, Serialize};

use super::{Consumer, Phase, Seen, State, Unverified};

/// Ordered from best to worst.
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

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verdict {
    pub name: String,
    pub evidence: Evidence,
    /// Completes a sentence that begins with the name.
    pub detail: String,
}

impl Verdict {
    /// Only the CA counts, so a routine renewal of a leaf disturbs nothing.
    pub fn on(consumer: &Consumer, state: &State) -> Self {
        let newest = state.newest.id;
        let leaf = judge(&consumer.issuer, |issuer| match state.phase {
            Phase::Trusting => Ok("has a leaf"),
            _ if *issuer == Some(newest) => Ok("has a leaf from the current CA"),
            _ => Err("has a leaf from another CA than the current one"),
        });
        let trust = judge(&consumer.trust, |loaded| match state.phase {
            _ if !loaded.contains(&newest) => Err("has not loaded the newest CA"),
            Phase::Retiring if state.previous.iter().any(|old| loaded.contains(&old.id)) => {
                Err("still trusts the old CA")
            }
            Phase::Trusting => Ok("trusts the new CA"),
            _ => Ok("trusts the current CA"),
        });

        let sides: Vec<_> = leaf.into_iter().chain(trust).collect();
        let evidence =
            sides.iter().map(|(evidence, _)| *evidence).max().unwrap_or(Evidence::Current);
        let mut details: Vec<_> =
            sides.iter().filter(|side| side.0 == evidence).map(|side| side.1).collect();
        details.dedup();
        Self { name: consumer.name.clone(), evidence, detail: details.join(" and ") }
    }

    pub fn holds(&self, unverified: Unverified) -> bool {
        self.evidence == Evidence::Stale
            || (self.evidence == Evidence::Unverified && unverified == Unverified::Hold)
    }
}

fn judge<T>(
    seen: &Seen<T>,
    check: impl Fn(&T) -> Result<&'static str, &'static str>,
) -> Option<(Evidence, &str)> {
    match seen {
        Seen::Is(value) => Some(
            check(value).map_or_else(|why| (Evidence::Stale, why), |why| (Evidence::Current, why)),
        ),
        Seen::Failed(why) => Some((Evidence::Stale, why)),
        Seen::Unknown(why) => Some((Evidence::Unverified, why)),
        Seen::Unused => None,
    }
}
