//! The one filter that lets a lasting problem be reported only once.

use std::collections::HashSet;

use crate::{Code, Problem};

/// Remembers the problems that hold now. One that goes away and comes back is new again.
///
/// By default two problems are the same if their code, source and fix are. Messages are left out,
/// because many hold a relative time such as "in 3d".
#[derive(Clone, Debug, Default)]
pub struct ReportOnce {
    known: HashSet<Key>,
    compares_messages: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Key {
    code: Code,
    source: String,
    fix: String,
    message: Option<String>,
}

impl ReportOnce {
    /// Also reports a problem again when its message changes. Use it for messages that hold no
    /// relative time.
    pub fn comparing_messages() -> Self {
        Self { known: HashSet::new(), compares_messages: true }
    }

    /// Takes all the problems that hold now, and returns those that the last call did not have.
    pub fn update<'a>(&mut self, problems: &'a [Problem]) -> Vec<&'a Problem> {
        let new = problems.iter().filter(|problem| self.is_new(problem)).collect();
        self.known = problems.iter().map(|problem| self.key(problem)).collect();
        new
    }

    pub fn is_new(&self, problem: &Problem) -> bool {
        !self.known.contains(&self.key(problem))
    }

    fn key(&self, problem: &Problem) -> Key {
        Key {
            code: problem.code,
            source: problem.source.clone(),
            fix: problem.fix.clone(),
            message: self.compares_messages.then(|| problem.message.clone()),
        }
    }
}
