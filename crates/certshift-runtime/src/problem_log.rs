use std::collections::HashSet;

use certshift_core::{Code, Problem};

/// Logs each problem once, for as long as it lasts.
#[derive(Debug, Default)]
pub struct ProblemLog(HashSet<(Code, String)>);

impl ProblemLog {
    /// `problems` are all that hold now.
    pub fn tell_new(&mut self, problems: &[Problem]) {
        let key = |problem: &Problem| (problem.code, problem.source.clone());
        problems
            .iter()
            .filter(|problem| !self.0.contains(&key(problem)))
            .for_each(certshift_files::warn);
        self.0 = problems.iter().map(key).collect();
    }
}
