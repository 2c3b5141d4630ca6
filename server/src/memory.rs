//! The memory that this process may use, and the limits that follow from it.

use std::{fs, num::NonZero, path::Path, sync::LazyLock, thread::available_parallelism};

use ddlgate_core::{MEMORY_PER_COUNTED_BYTE, limits};
use rustix::process::{Resource, getrlimit};

const MIB: u64 = 1 << 20;
/// Stands in where the system does not tell.
const ASSUMED_BYTES: u64 = 4_096 * MIB;
/// For sled, the journal, the allocator and a cluster's log, and then for each core.
const BASE_BYTES: u64 = 160 * MIB;
const THREAD_BYTES: u64 = 4 * MIB;
/// Of the rest, the feeds take this many percent at the quota. They may pass it by half, and a start, a snapshot or a
/// large repair needs room beside them.
const PERCENT_FOR_FEEDS: u64 = 33;

/// The limit of this process, which is read once.
pub static LIMIT: LazyLock<Limit> = LazyLock::new(Limit::of_this_process);

/// The most memory that a process may use. The default quota and the sizes of the shared buffers follow from it.
#[derive(Debug, Clone, Copy)]
pub struct Limit {
    pub bytes: u64,
    /// What sets it.
    pub source: &'static str,
}

impl Limit {
    fn of_this_process() -> Self {
        let read = |path: &Path| fs::read_to_string(path).ok();
        let limits = [
            (physical_bytes(read).or(Some(ASSUMED_BYTES)), "the machine's memory"),
            (cgroup_bytes(read), "its cgroup"),
            (getrlimit(Resource::Data).current, "ulimit -d"),
            // The allocators reserve much address space that they never use.
            (getrlimit(Resource::As).current.map(|bytes| bytes / 2), "half of ulimit -v"),
        ];
        let limits = limits.into_iter().filter_map(|(bytes, source)| Some(Self { bytes: bytes?, source }));
        limits.min_by_key(|limit| limit.bytes).expect("the first is always there")
    }

    /// The highest quota with which the server is sure to fit.
    pub fn quota_bytes(self) -> u64 {
        let threads = available_parallelism().map_or(1, NonZero::get) as u64;
        let base = (BASE_BYTES + THREAD_BYTES * threads).min(self.bytes / 4 * 3);
        (self.bytes - base) / 100 * PERCENT_FOR_FEEDS / MEMORY_PER_COUNTED_BYTE
    }

    /// The threads for long commands. Each has a stack and pages of its own, and every feed could ask for one at once.
    pub fn extra_threads(self) -> usize {
        (self.bytes / (16 * THREAD_BYTES)).clamp(4, 512) as usize
    }

    /// One of the limits on calls in progress, lowered to a sixteenth of the memory. It holds the largest message.
    pub fn for_buffers(self, most_bytes: usize) -> usize {
        usize::try_from(self.bytes / 16).unwrap_or(usize::MAX).clamp(2 * limits::REQUEST_BYTES, most_bytes)
    }
}

fn physical_bytes(read: impl Fn(&Path) -> Option<String>) -> Option<u64> {
    let figures = read(Path::new("/proc/meminfo"))?;
    let kibibytes = figures.lines().find_map(|line| line.strip_prefix("MemTotal:")?.strip_suffix("kB"))?;
    kibibytes.trim().parse::<u64>().ok()?.checked_mul(1 << 10)
}

/// The lowest limit of the process's cgroup and of those above it, in either version.
fn cgroup_bytes(read: impl Fn(&Path) -> Option<String>) -> Option<u64> {
    let (groups, mounts) = (read(Path::new("/proc/self/cgroup"))?, read(Path::new("/proc/self/mountinfo"))?);
    let has_memory = |controllers: &str| controllers.split(',').any(|controller| controller == "memory");
    let of_mount = |line: &str| {
        let (mount, filesystem) = line.split_once(" - ")?;
        let [_, _, _, root, mount_point, ..] = mount.split(' ').collect::<Vec<_>>()[..] else { return None };
        let (is_unified, files): (_, &[&str]) = match filesystem.split(' ').collect::<Vec<_>>()[..] {
            ["cgroup2", ..] => (true, &["memory.max", "memory.high"]),
            ["cgroup", _, options] if has_memory(options) => (false, &["memory.limit_in_bytes"]),
            _ => return None,
        };
        let group = groups.lines().find_map(|line| {
            let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
            (if is_unified { controllers.is_empty() } else { has_memory(controllers) }).then_some(group)
        })?;
        // A container sees only its own part of the tree.
        let below_mount = Path::new(group).strip_prefix(root).unwrap_or(Path::new(""));
        let folders = below_mount.ancestors().map(|group| Path::new(mount_point).join(group));
        let paths = folders.flat_map(|folder| files.iter().map(move |file| folder.join(file)));
        // Where there is no limit, a file says "max", or has a number near 2^63.
        paths.filter_map(|path| read(&path)?.trim().parse::<u64>().ok()).min()
    };
    mounts.lines().filter_map(of_mount).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit_among(group: &str, mount: &str, files: &[(&str, &str)]) -> Option<u64> {
        let own = [("/proc/self/cgroup", group), ("/proc/self/mountinfo", mount)];
        cgroup_bytes(|path| own.iter().chain(files).find(|(name, _)| path == Path::new(name)).map(|file| file.1.into()))
    }

    #[test]
    fn the_lowest_limit_at_or_above_the_processs_cgroup_counts() {
        let unified = "42 36 0:38 / /sys/fs/cgroup rw,relatime shared:9 - cgroup2 cgroup2 rw,nsdelegate";
        let files = [
            ("/sys/fs/cgroup/a/b/memory.max", "max\n"),
            ("/sys/fs/cgroup/a/b/memory.high", "700\n"),
            ("/sys/fs/cgroup/a/memory.max", "500\n"),
        ];
        assert_eq!(limit_among("0::/a/b\n", unified, &files), Some(500));
        assert_eq!(limit_among("0::/a/b\n", unified, &files[..2]), Some(700));
        assert_eq!(limit_among("0::/c\n", unified, &files), None);
        assert_eq!(limit_among("0::/\n", unified, &[("/sys/fs/cgroup/memory.max", "300\n")]), Some(300));
    }

    #[test]
    fn a_container_finds_its_limit_in_the_first_version_too() {
        let groups = "5:cpu,cpuacct:/docker/c1\n4:memory:/docker/c1\n0::/\n";
        let mounts = "39 36 0:35 /docker/c1 /sys/fs/cgroup/cpu ro - cgroup cgroup rw,cpu,cpuacct\n\
                      40 36 0:36 /docker/c1 /sys/fs/cgroup/memory ro master:3 - cgroup cgroup rw,memory\n";
        assert_eq!(limit_among(groups, mounts, &[("/sys/fs/cgroup/memory/memory.limit_in_bytes", "900\n")]), Some(900));
    }

    #[test]
    fn the_machines_memory_is_read_in_kibibytes() {
        assert_eq!(physical_bytes(|_| Some("MemTotal:       2048 kB\nMemFree: 1 kB\n".into())), Some(2 << 20));
    }
}
