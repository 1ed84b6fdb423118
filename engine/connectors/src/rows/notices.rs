//! Tells the user what the source assumed, without a line for each of a million files.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use resurge_core::Error;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Topic {
    Western,
    NoOffset,
    Empty,
    Totals,
    AbsentMember,
    Unfinished,
    Busy,
    Repeat,
    Moved,
    Alike,
    Miscount,
    Jump,
    Nul,
    Quote,
    Digits,
    Header,
}

impl Topic {
    /// How many notices it may have, and within what time.
    fn limit(self) -> (usize, Duration) {
        match self {
            // Each tells of rows that may be miscounted, and comes once.
            Self::Miscount => (usize::MAX, Duration::ZERO),
            // A job that follows logs meets these at every rotation.
            Self::Moved | Self::Alike => (20, Duration::from_secs(60)),
            _ => (3, Duration::MAX),
        }
    }
}

type Listener = dyn Fn(&str) + Send + Sync;

#[derive(Clone, Default)]
pub(super) struct Notices {
    listener: Option<Arc<Listener>>,
    told: Arc<Mutex<Vec<(Topic, String, Instant)>>>,
}

impl Notices {
    pub(super) fn to(listener: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self { listener: Some(Arc::new(listener)), told: Arc::default() }
    }

    pub(super) fn tell(&self, topic: Topic, text: String) {
        let Some(listener) = &self.listener else { return };
        let text = printable(&text);
        let mut told = self.told.lock().unwrap_or_else(PoisonError::into_inner);
        told.retain(|(about, _, at)| at.elapsed() < about.limit().1);
        let earlier = || told.iter().filter(|(about, ..)| *about == topic);
        let (count, most) = (earlier().count(), topic.limit().0);
        if count < most && earlier().all(|(_, said, _)| *said != text) {
            let rest =
                if count + 1 == most { " (more notes of this kind are left out)" } else { "" };
            listener(&format!("{text}{rest}"));
            told.push((topic, text, Instant::now()));
        }
    }
}

/// Escapes control characters, with which a file's name could steer the terminal.
pub(super) fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        match character.is_control() {
            true => shown.extend(character.escape_debug()),
            false => shown.push(character),
        }
    }
    shown
}

pub(super) fn printable_error(error: Error) -> Error {
    let message = error.to_string();
    if !message.contains(char::is_control) {
        return error;
    }
    error.hint().into_iter().fold(Error::new(error.kind(), printable(&message)), Error::with_hint)
}
