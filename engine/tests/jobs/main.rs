//! Whole jobs on real threads and files, through the public API.

mod async_calls;
mod bad_jobs;
mod clocks;
mod cluster;
mod commits;
mod event_time;
mod expiry;
mod faulty_sink;
mod hidden_changes;
mod in_tokio;
mod joins;
mod large_state;
mod logs;
mod metrics;
mod migrations;
mod payments;
mod recovery;
mod restarts;
mod savepoints;
mod serde_types;
mod side_inputs;
mod state;
mod stopping;
mod stored;
mod stored_kinds;
mod support;
mod upgrades;

// `api.txt` cannot guard what a returned closure or iterator gives, because rustdoc drops that type
// when an item is re-exported from another crate. These fail to compile if one changes.
const _: fn(&resurge::List<u8>) -> Option<&u8> = |list| list.iter().next();
type FirstEntry = fn(&resurge::Map<u8, i8>) -> Option<(&u8, &i8)>;
const _: FirstEntry = |map| map.iter().next();
const _: FirstEntry = |map| map.range(..).next();
const _: fn(&resurge::connectors::Feed<()>) -> resurge::Result<()> = |feed| feed.end_check()();
