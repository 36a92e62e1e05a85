//! The name of this machine or, in a Pod, of the Pod.

/// Returns an empty name if the kernel's cannot be read.
pub fn host_name() -> String {
    std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default().trim().to_owned()
}
