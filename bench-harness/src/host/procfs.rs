//! The kernel's `name: value` files.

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
