//! Finds the node's processes in `/proc`, which needs no API and no container runtime.

use std::fs;
use std::path::Path;
use std::time::{Duration, SystemTime};

use certshift_files::Mount;

use super::manifest::Container;
use crate::root::NodeRoot;

#[derive(Debug)]
pub(crate) struct Process {
    pub(crate) pid: i32,
    /// The start time in clock ticks since boot. It tells this process from a later one with its id.
    start_ticks: u64,
    mounts: Vec<Mount>,
}

impl Process {
    /// Returns the first process of a static Pod's container.
    pub(crate) fn of_container(root: &NodeRoot, container: &Container) -> Option<Self> {
        all_pids()
            .filter_map(Self::read)
            .filter(|process| process.runs_in(root, container))
            .min_by_key(|process| (process.start_ticks, process.pid))
    }

    pub(crate) fn of_kubelet() -> Option<Self> {
        all_pids()
            .filter(|pid| is_kubelet(*pid))
            .filter_map(Self::read)
            .min_by_key(|process| process.start_ticks)
    }

    /// Whether `file` was written after this process started.
    pub(crate) fn predates(&self, file: &fs::Metadata) -> bool {
        let process_age = self.age().unwrap_or_default();
        // A time in the future says nothing, and would call for a restart for ever.
        let file_age =
            file.modified().ok().and_then(|written| SystemTime::now().duration_since(written).ok());
        file_age.is_some_and(|file_age| file_age < process_age)
    }

    /// Whether the file that is mounted at `container_path` has since been replaced on the node.
    pub(crate) fn has_replaced_file_at(&self, container_path: &Path) -> bool {
        self.mounts
            .iter()
            .any(|mount| mount.point == container_path && mount.root.ends_with("//deleted"))
    }

    pub(crate) fn is_running(&self) -> bool {
        start_ticks(self.pid) == Some(self.start_ticks)
    }

    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        self.pid == other.pid && self.start_ticks == other.start_ticks
    }

    fn read(pid: i32) -> Option<Self> {
        let start_ticks = start_ticks(pid)?;
        // Unlike a process's root folder, its mounts can be read without the right to trace it.
        let mounts = Mount::parse_all(&fs::read(format!("/proc/{pid}/mountinfo")).ok()?);
        Some(Self { pid, start_ticks, mounts })
    }

    fn runs_in(&self, root: &NodeRoot, container: &Container) -> bool {
        let has_all_mounts = container.mounts.iter().all(|expected| {
            let name = expected.container_path.file_name().unwrap_or_default();
            self.mounts.iter().any(|mount| mount.point.ends_with(name))
        });
        let mut pod_uids = self.mounts.iter().filter_map(|mount| static_pod_uid(mount, container));
        has_all_mounts && pod_uids.any(|uid| is_pod_of(root, container, uid))
    }

    fn age(&self) -> Option<Duration> {
        let uptime = fs::read_to_string("/proc/uptime").ok()?;
        let uptime_seconds: f64 = uptime.split(' ').next()?.parse().ok()?;
        let start_seconds =
            self.start_ticks as f64 / rustix::param::clock_ticks_per_second() as f64;
        Duration::try_from_secs_f64(uptime_seconds - start_seconds).ok()
    }
}

fn all_pids() -> impl Iterator<Item = i32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// Leaves out the kubelet of a cluster that runs in containers here, which has its own PID namespace.
fn is_kubelet(pid: i32) -> bool {
    let Ok(status) = fs::read_to_string(format!("/proc/{pid}/status")) else { return false };
    let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default();
    field("Name:").trim() == "kubelet" && field("NSpid:").split_whitespace().count() <= 1
}

/// Returns field 22 of `/proc/PID/stat`, or `None` once the process has exited.
fn start_ticks(pid: i32) -> Option<u64> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    // Field 2 is the program's name in parentheses, and may hold any character.
    let (_, after_name) = stat.rsplit_once(')')?;
    let mut fields = after_name.split_whitespace();
    let is_dead = matches!(fields.next()?, "Z" | "X");
    if is_dead { None } else { fields.nth(18)?.parse().ok() }
}

/// The kubelet mounts a termination log from `…/UID/containers/NAME/…` into each container. Only a
/// static Pod's UID is a bare hash.
fn static_pod_uid<'a>(mount: &'a Mount, container: &Container) -> Option<&'a str> {
    let (pod_dir, _) = mount.root.split_once(&format!("/containers/{}/", container.component))?;
    let uid = pod_dir.rsplit('/').next()?;
    (uid.len() == 32 && uid.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(uid)
}

/// Whether `uid` is that of the container's Pod on this node. The kubelet names a Pod's log folder
/// `NAMESPACE_POD-NODE_UID`. Without such a folder, it is enough that this kubelet knows the UID.
fn is_pod_of(root: &NodeRoot, container: &Container, uid: &str) -> bool {
    let log_dirs = root.list(Path::new("/var/log/pods"));
    let mut names = log_dirs.iter().filter_map(|path| path.file_name()?.to_str());
    match names.find(|name| name.ends_with(uid)) {
        Some(name) => name.starts_with(&format!("{}_{}-", container.namespace, container.pod)),
        None => root.exists(Path::new("/var/lib/kubelet/pods").join(uid)),
    }
}
