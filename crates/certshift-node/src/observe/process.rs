//! Finds the node's processes in `/proc`, which needs no API and no container runtime.

use std::fs;
use std::path::Path;
use std::time::{Duration, SystemTime};

use certshift_core::duration;
use certshift_files::Mount;
use jiff::Timestamp;
use rustix::time::{ClockId, clock_gettime};

use super::arguments::Arguments;
use super::container::{Container, PodName};
use crate::root::NodeRoot;

#[derive(Debug)]
pub(crate) struct Process {
    pub(crate) pid: i32,
    /// The start time in clock ticks since boot. It tells this process from a later one with its id.
    start_ticks: u64,
    pub(crate) started: Timestamp,
    mounts: Vec<Mount>,
}

impl Process {
    /// Returns the first process of a static Pod's container, or of a program on the host.
    pub(crate) fn of_container(root: &NodeRoot, container: &Container) -> Option<Self> {
        let Some(pod) = &container.pod else { return Self::on_host(container.component.as_str()) };
        all_pids()
            .filter_map(Self::read)
            .filter(|process| process.runs_in(root, pod, container))
            .min_by_key(|process| (process.start_ticks, process.pid))
    }

    pub(crate) fn of_kubelet() -> Option<Self> {
        Self::on_host("kubelet")
    }

    pub(crate) fn arguments(&self) -> Option<Arguments> {
        let bytes = fs::read(format!("/proc/{}/cmdline", self.pid)).ok()?;
        let line = String::from_utf8_lossy(&bytes);
        (!line.is_empty()).then(|| Arguments::split(line.split('\0')))
    }

    /// Whether `file` was written after this process started.
    pub(super) fn predates(&self, file: &fs::Metadata) -> bool {
        // A time in the future says nothing, and would call for a restart for ever.
        let written = file.modified().ok().filter(|written| *written <= SystemTime::now());
        written.is_some_and(|written| SystemTime::from(self.started) < written)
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

    fn on_host(name: &str) -> Option<Self> {
        let found = all_pids().filter(|pid| is_on_host(*pid, name)).filter_map(Self::read);
        found.min_by_key(|process| process.start_ticks)
    }

    fn read(pid: i32) -> Option<Self> {
        let start_ticks = start_ticks(pid)?;
        // Unlike a process's root folder, its mounts can be read without the right to trace it.
        let mounts = Mount::parse_all(&fs::read(format!("/proc/{pid}/mountinfo")).ok()?);
        Some(Self { pid, start_ticks, started: start_time(start_ticks)?, mounts })
    }

    fn runs_in(&self, root: &NodeRoot, pod: &PodName, container: &Container) -> bool {
        let has_all_mounts = container.mounts.iter().all(|expected| {
            let name = expected.container_path.file_name().unwrap_or_default();
            self.mounts.iter().any(|mount| mount.point.ends_with(name))
        });
        let mut pod_uids = self.mounts.iter().filter_map(|mount| static_pod_uid(mount, container));
        has_all_mounts && pod_uids.any(|uid| is_uid_of(root, pod, uid))
    }
}

fn start_time(start_ticks: u64) -> Option<Timestamp> {
    let since_boot = Duration::try_from(clock_gettime(ClockId::Boottime)).ok()?;
    let ticks_per_second = rustix::param::clock_ticks_per_second() as f64;
    let start = Duration::try_from_secs_f64(start_ticks as f64 / ticks_per_second).ok()?;
    Some(duration::before(Timestamp::now(), since_boot.saturating_sub(start)))
}

fn all_pids() -> impl Iterator<Item = i32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// Leaves out the programs of a cluster that runs in containers here, which has its own PID namespace.
fn is_on_host(pid: i32, program: &str) -> bool {
    let Ok(status) = fs::read_to_string(format!("/proc/{pid}/status")) else { return false };
    let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default();
    field("Name:").trim() == program && field("NSpid:").split_whitespace().count() <= 1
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

/// Whether `uid` is that of `pod` on this node. The kubelet names a Pod's log folder
/// `NAMESPACE_POD-NODE_UID`. Without such a folder, it is enough that this kubelet knows the UID.
fn is_uid_of(root: &NodeRoot, pod: &PodName, uid: &str) -> bool {
    let log_dirs = root.list(Path::new("/var/log/pods"));
    let mut names = log_dirs.iter().filter_map(|path| path.file_name()?.to_str());
    match names.find(|name| name.ends_with(uid)) {
        Some(name) => name.starts_with(&format!("{}_{}-", pod.namespace, pod.name)),
        None => root.exists(Path::new("/var/lib/kubelet/pods").join(uid)),
    }
}
