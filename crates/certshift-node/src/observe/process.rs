//! Finding the node's processes in `/proc`, which needs no API and no container runtime.

use std::fs;
use std::io;
use std::path::Path;
use std::time::{Duration, SystemTime};

use certshift_files::Mount;
use rustix::process::{Pid, PidfdFlags, Signal, kill_process, pidfd_open, pidfd_send_signal};

use crate::Root;
use crate::observe::manifest::Container;

#[derive(Debug)]
pub(crate) struct Process {
    pub(crate) pid: i32,
    /// With the id, this tells it from any later process.
    start_ticks: u64,
    mounts: Vec<Mount>,
}

impl Process {
    /// The first process of a static pod's container.
    pub(crate) fn of(root: &Root, container: &Container) -> Option<Self> {
        let is_its_own = |process: &Self| {
            let has_mounts = container.mounts.iter().all(|wanted| {
                process.mounts.iter().any(|mount| {
                    mount.point.ends_with(wanted.inside.file_name().unwrap_or_default())
                })
            });
            has_mounts
                && process
                    .mounts
                    .iter()
                    .filter_map(|mount| pod_uid(mount, &container.name))
                    .any(|uid| is_this_nodes(root, container, uid))
        };
        all(|_| true).filter(is_its_own).min_by_key(|process| (process.start_ticks, process.pid))
    }

    /// Not one of a cluster that runs in containers here, which has a PID namespace of its own.
    pub(crate) fn kubelet() -> Option<Self> {
        let is_kubelet = |status: &str| {
            let field =
                |name| status.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default();
            field("Name:").trim() == "kubelet" && field("NSpid:").split_whitespace().count() <= 1
        };
        all(|folder| {
            fs::read_to_string(folder.join("status")).is_ok_and(|status| is_kubelet(&status))
        })
        .min_by_key(|process| process.start_ticks)
    }

    /// Whether `file` was written after this process started.
    pub(crate) fn predates(&self, file: &fs::Metadata) -> bool {
        let uptime = fs::read_to_string("/proc/uptime")
            .ok()
            .and_then(|text| text.split(' ').next()?.parse().ok());
        let started = self.start_ticks as f64 / rustix::param::clock_ticks_per_second() as f64;
        let age = uptime
            .and_then(|uptime: f64| Duration::try_from_secs_f64(uptime - started).ok())
            .unwrap_or_default();
        // A time in the future says nothing, and would call for a restart for ever.
        file.modified()
            .ok()
            .and_then(|written| SystemTime::now().duration_since(written).ok())
            .is_some_and(|file_age| file_age < age)
    }

    /// Whether the file that it has at `inside` has since been replaced on the node.
    pub(crate) fn has_replaced_file_at(&self, inside: &Path) -> bool {
        self.mounts.iter().any(|mount| mount.point == inside && mount.root.ends_with("//deleted"))
    }

    pub(crate) fn is_running(&self) -> bool {
        start_ticks(self.pid) == Some(self.start_ticks)
    }

    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        (self.pid, self.start_ticks) == (other.pid, other.start_ticks)
    }

    /// Never reaches another process that has taken over the id.
    pub(crate) fn signal(&self, signal: Signal) -> io::Result<()> {
        let pid = Pid::from_raw(self.pid).ok_or(io::ErrorKind::InvalidInput)?;
        match pidfd_open(pid, PidfdFlags::empty()) {
            _ if !self.is_running() => Ok(()),
            Ok(handle) => Ok(pidfd_send_signal(handle, signal)?),
            // Linux before 5.3.
            Err(_) => Ok(kill_process(pid, signal)?),
        }
    }
}

fn all(is_wanted: impl Fn(&Path) -> bool) -> impl Iterator<Item = Process> {
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(move |entry| {
        let pid = entry.file_name().to_str()?.parse().ok().filter(|_| is_wanted(&entry.path()))?;
        let start_ticks = start_ticks(pid)?;
        // Unlike its root folder, this can be read without the right to trace it.
        Some(Process {
            pid,
            start_ticks,
            mounts: Mount::parse_all(&fs::read(entry.path().join("mountinfo")).ok()?),
        })
    })
}

/// `None` once it has ended.
fn start_ticks(pid: i32) -> Option<u64> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
    fields.next().filter(|state| !matches!(*state, "Z" | "X"))?;
    fields.nth(18)?.parse().ok()
}

/// The kubelet gives each container a termination log, from `…/UID/containers/NAME/…`. Only a static
/// pod's UID is a bare hash.
fn pod_uid<'a>(mount: &'a Mount, container: &str) -> Option<&'a str> {
    let (pod, _) = mount.root.split_once(&format!("/containers/{container}/"))?;
    pod.rsplit('/')
        .next()
        .filter(|uid| uid.len() == 32 && uid.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

/// The kubelet names a pod's log folder `NAMESPACE_POD-NODE_UID`.
fn is_this_nodes(root: &Root, container: &Container, uid: &str) -> bool {
    let names = root
        .list(Path::new("/var/log/pods"))
        .into_iter()
        .filter_map(|path| Some(path.file_name()?.to_str()?.to_owned()));
    match names.into_iter().find(|name| name.ends_with(uid)) {
        Some(name) => name.starts_with(&format!("{}_{}-", container.namespace, container.pod)),
        None => root.has(Path::new("/var/lib/kubelet/pods").join(uid)),
    }
}
