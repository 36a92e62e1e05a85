//! Plans the flags that the later steps need.

use certshift_core::Problem;

use super::{Planner, VERIFY_API_SERVER};
use crate::names::Component;
use crate::plan::rotation::flags::{manifest_edit, wanted_flags};
use crate::plan::rotation::signing_keys;
use crate::plan::steps::{Flag, LiveStep};

impl Planner<'_> {
    /// Returns true if the node is not ready for bundles yet. One manifest changes at a time.
    pub(super) fn add_configuration(&mut self) -> Result<bool, Problem> {
        let (observation, rotation) = (self.observation, self.assignment.rotation);
        let flags = wanted_flags(observation, rotation);
        let keys = observation.files.keys.iter().filter(|_| !flags.is_empty());
        let edits: Vec<_> =
            keys.filter_map(|it| signing_keys::with_certificate(it, rotation)).collect();
        if !edits.is_empty() {
            self.add_files(edits, Vec::new());
            return Ok(true);
        }
        for flags in flags.chunk_by(|one, other| one.component == other.component) {
            if self.add_flags(flags)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn add_flags(&mut self, flags: &[Flag]) -> Result<bool, Problem> {
        let Some(component) = flags.first().map(|flag| &flag.component) else { return Ok(false) };
        let (edit, due) = (manifest_edit(self.observation, flags)?, self.due(&[]));
        let lacks_flag = due.running(component).is_some_and(|running| {
            flags.iter().any(|flag| running.arguments.flag(flag.name) != Some(&flag.value))
        });
        if edit.is_none() && !lacks_flag {
            return Ok(false);
        }
        self.lag(&format!("{component} has to restart with new flags"));
        let Some(probes) = &self.observation.probes else { return Ok(true) };
        if *component == Component::ApiServer && edit.is_some() && self.waits_for_peers(probes) {
            return Ok(true);
        }
        self.add_files(edit.into_iter().collect(), Vec::new());
        let user = self.observation.files.users.iter().find(|user| user.component() == component);
        let verification = user.cloned().map_or(VERIFY_API_SERVER, LiveStep::VerifyUser);
        self.result.plan.live = vec![LiveStep::AwaitFlags(flags.to_vec()), verification];
        Ok(true)
    }
}
