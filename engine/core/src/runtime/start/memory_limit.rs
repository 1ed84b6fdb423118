//! How much memory this process may use.

use std::fs;
use std::path::Path;

fn machine_memory() -> u64 {
    let system = rustix::system::sysinfo();
    u64::try_from(u128::from(system.totalram) * u128::from(system.mem_unit)).unwrap_or(u64::MAX)
}

/// The machine's memory, or the limit of the process's cgroup if that is less.
pub(crate) fn usable_memory() -> u64 {
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    cgroup_limit(&groups, Path::new("/sys/fs/cgroup")).unwrap_or(u64::MAX).min(machine_memory())
}

/// The least limit of the cgroups in `groups` and of all above them. A container may see its own at
/// the root, under a path that does not exist there.
fn cgroup_limit(groups: &str, root: &Path) -> Option<u64> {
    let limit_of = |line: &str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
        let (root, name) = match controllers {
            "" => (root.to_owned(), "memory.max"),
            _ if controllers.split(',').any(|it| it == "memory") => {
                (root.join("memory"), "memory.limit_in_bytes")
            }
            _ => return None,
        };
        let read = |group: &Path| {
            fs::read_to_string(root.join(group).join(name)).ok()?.trim().parse().ok()
        };
        Path::new(path).ancestors().filter_map(read).min()
    };
    groups.lines().filter_map(limit_of).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_limit_above_a_process_counts_in_either_version_of_cgroups() {
        let root = tempfile::tempdir().unwrap();
        for (file, limit) in [
            ("jobs/one/memory.max", "max\n"),
            ("jobs/memory.max", "2000\n"),
            ("memory/memory.limit_in_bytes", "1000\n"),
        ] {
            fs::create_dir_all(root.path().join(file).parent().unwrap()).unwrap();
            fs::write(root.path().join(file), limit).unwrap();
        }
        let limit = |groups| cgroup_limit(groups, root.path());
        assert_eq!(limit("0::/jobs/one\n"), Some(2000));
        assert_eq!(limit("5:cpu:/jobs\n4:memory:/docker/abc\n0::/\n"), Some(1000));
        assert_eq!(limit("0::/other\n"), None);
    }
}
