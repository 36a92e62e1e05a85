//! Telling from metadata when many files need not be read again.
//!
//! Metadata is only a hint. A write can leave it unchanged if timestamps are coarse, if NFS has
//! cached it, or if the file is written through `mmap`. So the files are read once more when their
//! metadata has aged, and every minute whatever it says.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::fs::{AtFlags, Dir, Mode, OFlags, Stat};

/// No file system's timestamps are coarser than this.
const TIMESTAMP_RESOLUTION: Duration = Duration::from_secs(2);
const MAX_UNREAD_TIME: Duration = Duration::from_secs(60);

/// A digest of the identity, size and timestamps of some files.
#[derive(Default)]
pub struct MetadataDigest(DefaultHasher);

impl MetadataDigest {
    /// Adds the file or folder that `path` leads to.
    pub fn add(&mut self, path: &Path) {
        self.add_stat(rustix::fs::stat(path));
    }

    /// Adds what each entry of `folder` leads to, up to `limit` entries.
    pub(crate) fn add_entries(&mut self, folder: &Path, limit: usize) {
        let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
        let Ok(folder) = rustix::fs::open(folder, flags, Mode::empty()) else { return };
        for entry in Dir::read_from(&folder).into_iter().flatten().flatten().take(limit) {
            // The parent folder may be a busy one, such as /tmp.
            if entry.file_name() != c".." {
                self.add_stat(rustix::fs::statat(&folder, entry.file_name(), AtFlags::empty()));
            }
        }
    }

    /// Unlike the modification time, the change time cannot be set back by a writer.
    fn add_stat(&mut self, stat: rustix::io::Result<Stat>) {
        let fields = |it: Stat| (it.st_dev, it.st_ino, it.st_size, it.st_ctime, it.st_ctime_nsec);
        stat.ok().map(fields).hash(&mut self.0);
    }
}

/// Decides when some files must be read. The default value says so at once.
#[derive(Default)]
pub struct RereadSchedule(Option<SeenMetadata>);

struct SeenMetadata {
    digest: u64,
    since: Instant,
    last_read: Instant,
}

impl RereadSchedule {
    /// Take `metadata` before reading. If this returns true, the caller must read the files.
    pub fn is_due(&mut self, metadata: &MetadataDigest, now: Instant) -> bool {
        let digest = metadata.0.finish();
        let Some(known) = self.0.as_mut().filter(|known| known.digest == digest) else {
            self.0 = Some(SeenMetadata { digest, since: now, last_read: now });
            return true;
        };
        let is_due = known.last_read < known.since + TIMESTAMP_RESOLUTION
            || now >= known.last_read + MAX_UNREAD_TIME;
        if is_due {
            known.last_read = now;
        }
        is_due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_are_read_until_their_metadata_has_aged_and_then_once_a_minute() {
        let (mut schedule, start) = (RereadSchedule::default(), Instant::now());
        let steps = [
            (0, 'a', true),
            (1, 'a', true),
            (2, 'a', true),
            (3, 'a', false),
            (61, 'a', false),
            (62, 'a', true),
            (63, 'a', false),
            (64, 'b', true),
            (70, 'b', true),
            (71, 'b', false),
        ];
        for (second, version, is_due) in steps {
            let mut metadata = MetadataDigest::default();
            version.hash(&mut metadata.0);
            let now = start + Duration::from_secs(second);
            assert_eq!(schedule.is_due(&metadata, now), is_due, "at {second} s");
        }
    }
}
