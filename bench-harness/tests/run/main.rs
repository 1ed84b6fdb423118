//! `resurge run` and `resurge inspect`, driven as a user drives them.

mod bad_input;
mod crashes;
mod follow;
mod parts;
mod processes;
mod results;
mod rotation;
mod stops;
mod stored;
mod windows;
mod workspace;
