//! Control messages, read as each end of a connection reads them.
#![no_main]

use resurge::internals::control::{
    FollowerMessage, Greeting, LeaderMessage, Member, SentError, TaskAssignments, frame,
    read_message,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// What is accepted must survive being sent on.
fn read_all<T: Serialize + DeserializeOwned>(mut stream: &[u8]) {
    while let Ok(message) = read_message::<T>(&mut stream) {
        let sent = frame(&message);
        assert_eq!(frame(&read_message::<T>(&sent[..]).unwrap()), sent);
    }
}

libfuzzer_sys::fuzz_target!(|stream: &[u8]| {
    read_all::<Greeting>(stream);
    read_all::<Result<(Vec<Member>, TaskAssignments), SentError>>(stream);
    read_all::<FollowerMessage>(stream);
    read_all::<LeaderMessage>(stream);
});
