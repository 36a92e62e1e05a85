//! Deciding whether a phase may end, which it may once nothing has held it for a whole soak.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use super::{Phase, Stage, UnverifiedPolicy, Verdict};

/// The inputs that decide whether a phase may end.
#[derive(Clone, Debug)]
pub struct Gate<'a, Id> {
    pub stage: &'a Stage<Id>,
    pub soak_time: Duration,
    pub unverified: UnverifiedPolicy,
    /// The names of all bundles. Adding or removing a bundle restarts the soak.
    pub bundles: BTreeSet<String>,
    /// The bundles and credentials that do not hold what this phase needs yet.
    pub unwritten: &'a [String],
    pub verdicts: &'a [Verdict],
    /// Whether the evidence is too old or too incomplete to end a phase on.
    pub needs_fresh_evidence: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decision<Id> {
    /// These keep the phase from ending, and any soak is void.
    Held(Vec<Hold>),
    /// Nothing holds the phase, but the soak has time `left`. Pass `soak` to the next decision.
    Soaking { soak: Soak<Id>, left: Duration },
    /// The phase may end if fresh evidence agrees. Pass the soak to the next decision.
    AwaitingEvidence(Soak<Id>),
    /// The phase may end.
    Open,
}

/// A bundle, credential or consumer that keeps a phase from ending.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hold {
    pub name: String,
    /// Completes a sentence that begins with the name.
    pub detail: String,
}

/// A span of time in which nothing has held the phase. It is never stored, so a process that
/// restarts soaks again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Soak<Id> {
    since: Duration,
    phase: Phase,
    newest: Id,
    bundles: BTreeSet<String>,
}

impl<Id: Clone + PartialEq> Gate<'_, Id> {
    /// `soak` comes from the last decision. `now` is read from a monotonic clock, so that a jump of
    /// the wall clock cannot shorten a soak.
    pub fn decide(self, soak: Option<&Soak<Id>>, now: Duration) -> Decision<Id> {
        let holds = self.holds();
        if !holds.is_empty() {
            return Decision::Held(holds);
        }
        let Stage { phase, newest, .. } = self.stage;
        let is_of_this_phase = |soak: &&Soak<Id>| {
            soak.phase == *phase && soak.newest == *newest && soak.bundles == self.bundles
        };
        let since = soak.filter(is_of_this_phase).map_or(now, |soak| soak.since);
        let left = self.soak_time.saturating_sub(now.saturating_sub(since));
        let soak = Soak { since, phase: *phase, newest: newest.clone(), bundles: self.bundles };
        if !left.is_zero() && phase.needs_soak() {
            Decision::Soaking { soak, left }
        } else if self.needs_fresh_evidence {
            Decision::AwaitingEvidence(soak)
        } else {
            Decision::Open
        }
    }

    fn holds(&self) -> Vec<Hold> {
        let hold =
            |name: &str, detail: &str| Hold { name: name.to_owned(), detail: detail.to_owned() };
        let unwritten = self.unwritten.iter().map(|name| hold(name, "is not written yet"));
        let lagging = self.verdicts.iter().filter(|verdict| verdict.holds(self.unverified));
        unwritten.chain(lagging.map(|verdict| hold(&verdict.name, &verdict.detail))).collect()
    }
}

impl fmt::Display for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.name, self.detail)
    }
}
