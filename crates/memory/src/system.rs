//! What the kernel says about memory.

use std::fs;
use std::path::Path;

const TMPFS_MAGIC: u32 = 0x0102_1994;
const RAMFS_MAGIC: u32 = 0x8584_58f6;

/// A process's resident memory without mapped files, which the kernel can drop at any time.
/// 0 for a process that has ended.
pub fn process_bytes(pid: u32) -> u64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    // Some sandboxes' kernels give only the total.
    field_bytes(&status, "RssAnon:").or_else(|| field_bytes(&status, "VmRSS:")).unwrap_or(0)
}

fn field_bytes(table: &str, name: &str) -> Option<u64> {
    let value = table.lines().find_map(|line| line.strip_prefix(name))?;
    Some(value.trim_end_matches("kB").trim().parse::<u64>().ok()? << 10)
}

/// The same for a process and all that descend from it.
pub fn family_bytes(pid: u32) -> u64 {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let lists: String =
        threads.filter_map(|task| fs::read_to_string(task.path().join("children")).ok()).collect();
    let children = lists.split_whitespace().filter_map(|child| child.parse().ok());
    process_bytes(pid) + children.map(family_bytes).sum::<u64>()
}

/// The host's memory, or the lowest limit of the cgroups around this process.
pub fn machine_bytes() -> u64 {
    let table = fs::read_to_string("/proc/meminfo").unwrap_or_default();
    let host = field_bytes(&table, "MemTotal:").unwrap_or(1 << 50);
    let membership = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    cgroup_limit(&membership, Path::new("/sys/fs/cgroup")).map_or(host, |limit| limit.min(host))
}

/// A container sees its own group as the root, so folders that are not there are passed over.
fn cgroup_limit(membership: &str, root: &Path) -> Option<u64> {
    let limit_of = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let (root, file) = match controllers {
            "" => (root.to_owned(), "memory.max"),
            "memory" => (root.join("memory"), "memory.limit_in_bytes"),
            _ => return None,
        };
        let read = |group: &Path| fs::read_to_string(root.join(group).join(file)).ok();
        Path::new(group)
            .ancestors()
            .filter_map(|folder| read(folder)?.trim().parse::<u64>().ok())
            .min()
    };
    membership.lines().filter_map(limit_of).min()
}

/// Whether the files in this folder take memory rather than disk.
pub fn is_in_memory(folder: &Path) -> bool {
    rustix::fs::statfs(folder)
        .is_ok_and(|stats| [TMPFS_MAGIC, RAMFS_MAGIC].contains(&(stats.f_type as u32)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit(membership: &str, files: &[(&str, &str)]) -> Option<u64> {
        let root = tempfile::tempdir().expect("a folder");
        for (name, content) in files {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().expect("a parent")).expect("a folder");
            fs::write(path, content).expect("a file");
        }
        cgroup_limit(membership, root.path())
    }

    #[test]
    fn the_lowest_limit_above_a_service_counts() {
        let files = [("a/b/memory.max", "max\n"), ("a/memory.max", "4096\n")];
        assert_eq!(limit("0::/a/b\n", &files), Some(4096));
        assert_eq!(limit("0::/a/b\n", &files[..1]), None);
    }

    #[test]
    fn a_container_finds_its_limit_at_the_root() {
        assert_eq!(limit("0::/\n", &[("memory.max", "512\n")]), Some(512));
        let files = [("memory/memory.limit_in_bytes", "1024\n")];
        assert_eq!(limit("5:cpu:/x\n4:memory:/docker/f00\n", &files), Some(1024));
    }
}
