//! Tells the user what the source assumed, without a line for each of a million files.

use std::sync::{Arc, Mutex, PoisonError};

use resurge_core::Error;

const MOST_PER_TOPIC: usize = 3;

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
    Lost,
    Jump,
    Nul,
    Quote,
    Digits,
}

type Listener = dyn Fn(&str) + Send + Sync;

#[derive(Clone, Default)]
pub(super) struct Notices {
    listener: Option<Arc<Listener>>,
    told: Arc<Mutex<Vec<(Topic, String)>>>,
}

impl Notices {
    pub(super) fn to(listener: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self { listener: Some(Arc::new(listener)), told: Arc::default() }
    }

    pub(super) fn tell(&self, topic: Topic, text: String) {
        let Some(listener) = &self.listener else { return };
        let text = printable(&text);
        let mut told = self.told.lock().unwrap_or_else(PoisonError::into_inner);
        let earlier = || told.iter().filter(|(about, _)| *about == topic);
        if earlier().count() < MOST_PER_TOPIC && earlier().all(|(_, said)| *said != text) {
            listener(&text);
            told.push((topic, text));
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
