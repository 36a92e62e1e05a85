//! Plans the writes of bundles, keys and leaves, in an order that is safe after each one.

use std::path::PathBuf;

use certshift_core::{Problem, text};

use super::Planner;
use crate::observe::rotation::probes::Probes;
use crate::plan::file_write::{FileEdit, FileWrite};
use crate::plan::rotation::leaves::Leaves;
use crate::plan::rotation::{signing_keys, trust};
use crate::plan::steps::{BackupStep, FileStep};
use crate::rotation::journal::Assignment;
use crate::rotation::roles::Removal;
use crate::rotation::state::Purpose;

impl Planner<'_> {
    /// Plans the bundles, the signing keys and the leaves. Returns the files that change.
    pub(super) fn add_credentials(&mut self) -> Result<Vec<PathBuf>, Problem> {
        let Self { observation, assignment: Assignment { rotation, local }, .. } = *self;
        let (files, keys) = (&observation.files, observation.keys(local));
        let switched = files.keys.iter().map(|file| signing_keys::switched(file, rotation, &keys));
        let switched: Vec<_> = switched.filter_map(Result::transpose).collect::<Result<_, _>>()?;
        let mut writes = self.leaf_writes()?;

        let mut edits = trust::edits(files, rotation, Removal::Deferred, &mut writes)?;
        let has_moved = edits.is_empty()
            && switched.is_empty()
            && writes.is_empty()
            && !self.result.needs_certificate;
        if has_moved {
            let removals = trust::edits(files, rotation, Removal::Allowed, &mut [])?;
            let probes = observation.probes.as_ref().filter(|_| !removals.is_empty());
            match probes.map(|probes| self.reason_to_keep_trust(probes)) {
                Some(Some(reason)) => self.wait(&format!("it keeps its trust, because {reason}")),
                Some(None) => edits = removals,
                None => {}
            }
        }
        edits.extend(switched);
        let written =
            edits.iter().map(|it| &it.file.target).chain(writes.iter().map(|it| &it.target));
        let written = written.cloned().collect();
        self.add_files(edits, writes);
        Ok(written)
    }

    fn reason_to_keep_trust(&self, probes: &Probes) -> Option<String> {
        let mut processes = self.observation.processes.iter().flatten();
        let behind = processes.find(|running| running.has_old_certificate);
        let behind = behind.map(|it| format!("{} holds an old certificate", it.component));
        behind.or_else(|| trust::reason_to_keep(self.assignment.rotation, probes))
    }

    pub(super) fn leaf_writes(&mut self) -> Result<Vec<FileWrite>, Problem> {
        let Self { observation, assignment: Assignment { rotation, local }, .. } = *self;
        let (node, keys) = (&observation.node, observation.keys(local));
        let (leaves, mut writes) = (Leaves { node, rotation }, Vec::<FileWrite>::new());
        for stored in &node.inventory.certificates {
            // Two names may lead to one file.
            if writes.iter().any(|write| write.replaces(stored)) {
                continue;
            }
            writes.extend(
                match (leaves.due_from(stored).filter(|_| !local.is_complete), self.requested) {
                    (None, _) => leaves.with_right_chain(stored)?,
                    (Some(ca), _) if !node.is_worker() => Some(leaves.reissued(stored, ca, &keys)?),
                    (Some(_), Some(requested)) => Some(leaves.requested(stored, requested)?),
                    (Some((_, ca)), None) => {
                        self.result.needs_certificate = true;
                        self.lag(&format!(
                            "the kubelet needs a certificate from {}",
                            ca.subject().short()
                        ));
                        None
                    }
                },
            );
        }
        Ok(writes)
    }

    pub(super) fn add_files(&mut self, edits: Vec<FileEdit>, writes: Vec<FileWrite>) {
        let inventory = &self.observation.node.inventory;
        let is_reissued = |write: &FileWrite| {
            inventory.certificate(write.name).is_none_or(|it| *it.leaf() != write.leaf)
        };
        let other_files: Vec<_> = edits.iter().filter_map(|edit| edit.saved_path.clone()).collect();
        let backup = (!other_files.is_empty() || writes.iter().any(is_reissued)).then(|| {
            let includes_keys = writes.iter().any(|write| write.changes_key);
            FileStep::BackUp(BackupStep { includes_keys, being_restored: None, other_files })
        });
        let count = edits.len() + writes.len();
        if count > 0 {
            self.lag(&format!("it has {} to write", text::count(count, "file")));
        }
        let (edits, writes) =
            (edits.into_iter().map(FileStep::Edit), writes.into_iter().map(FileStep::Write));
        let files = &mut self.result.plan.files;
        files.extend(FileStep::unfinished(inventory).chain(backup));
        match self.assignment.rotation.purpose {
            // A CA is trusted before anything is signed with it.
            Purpose::Rotate => files.extend(edits.chain(writes)),
            // Only the CA's old certificate shows which leaves it has capped.
            Purpose::Extend => files.extend(writes.chain(edits)),
        }
    }
}
