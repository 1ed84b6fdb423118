//! The kernel's files in /proc.

use std::time::Duration;

/// Linux shows programs this tick on every current architecture.
const TICK_MS: u64 = 10;

pub(super) fn field(path: &str, name: &str) -> Option<String> {
    let text = std::fs::read_to_string(path).ok()?;
    let mut fields = text.lines().filter_map(|line| line.split_once(':'));
    fields.find(|(found, _)| found.trim() == name).map(|(_, value)| value.trim().to_owned())
}

/// The number that a field begins with.
pub(crate) fn number(path: &str, name: &str) -> Option<u64> {
    field(path, name)?.split(' ').next()?.parse().ok()
}

/// A field that is given in `kB`.
pub(crate) fn bytes(path: &str, name: &str) -> Option<u64> {
    number(path, name).map(|kibibytes| kibibytes << 10)
}

/// What the `stat` file of a process or a thread says.
struct Stat {
    id: u32,
    name: String,
    group: u64,
    is_live: bool,
    cpu: Duration,
}

/// Of each process in /proc, or each thread in a process's `task` folder.
fn stats_in(folder: &str) -> impl Iterator<Item = Stat> + use<> {
    let read = |entry: std::fs::DirEntry| {
        let id = entry.file_name().to_str()?.parse().ok()?;
        let text = std::fs::read_to_string(entry.path().join("stat")).ok()?;
        // The second field is a name, which may hold anything.
        let (name, rest) = text.split_once('(')?.1.rsplit_once(") ")?;
        let fields = Vec::from_iter(rest.split(' '));
        let number = |field: usize| fields.get(field - 3)?.parse::<u64>().ok();
        Some(Stat {
            id,
            name: name.into(),
            group: number(5)?,
            is_live: fields[0] != "Z" || number(20)? > 1,
            cpu: Duration::from_millis((number(14)? + number(15)?) * TICK_MS),
        })
    };
    std::fs::read_dir(folder).into_iter().flatten().flatten().filter_map(read)
}

/// The CPU time of each live process of a group.
pub(crate) fn cpu_of_group(group: u32) -> Vec<(u32, Duration)> {
    let members = stats_in("/proc").filter(|it| it.is_live && it.group == u64::from(group));
    members.map(|it| (it.id, it.cpu)).collect()
}

/// The CPU time of each thread of a process that has this in its name.
pub(crate) fn cpu_of_threads(pid: u32, name_part: &str) -> Vec<(u32, Duration)> {
    let named = stats_in(&format!("/proc/{pid}/task")).filter(|it| it.name.contains(name_part));
    named.map(|it| (it.id, it.cpu)).collect()
}
