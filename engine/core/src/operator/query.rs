//! A request, from outside the job, for one key's state.

use std::any::{Any, TypeId, type_name};
use std::sync::{Arc, mpsc};

use crate::error::{Error, ErrorKind, Result};
use crate::ids::KeyHash;
use crate::record::{Key, hash_key};

/// Takes the key's state, if it has any.
type Reply = Box<dyn FnOnce(Result<Option<&dyn Any>>) + Send>;

pub(crate) struct StateQuery {
    pub hash: KeyHash,
    pub(super) key: Box<dyn Any + Send>,
    /// Of the owned key and the state, as a pair.
    types: (TypeId, &'static str),
    reply: Reply,
}

impl StateQuery {
    /// The receiver gets what `read` makes of the state, or is closed if the task ends first.
    pub(crate) fn new<K, S: 'static, R: Send + 'static>(
        key: &K,
        read: Arc<impl Fn(&S) -> R + Send + Sync + 'static>,
    ) -> Result<(Self, mpsc::Receiver<Result<Option<R>>>)>
    where
        K: Key + ToOwned<Owned: Send> + ?Sized,
    {
        let (sender, answer) = mpsc::channel();
        let reply = move |found: Result<Option<&dyn Any>>| {
            let read = || Ok(found?.and_then(<dyn Any>::downcast_ref).map(&*read));
            let _ = sender.send(Error::catch("the reading of a key's state", read));
        };
        let types = (TypeId::of::<(K::Owned, S)>(), type_name::<(K::Owned, S)>());
        let (hash, key) = (hash_key(key)?, Box::new(key.to_owned()));
        Ok((Self { hash, key, types, reply: Box::new(reply) }, answer))
    }

    pub(super) fn check_types<K: 'static, S: 'static>(&self) -> Result<()> {
        if self.types.0 == TypeId::of::<(K, S)>() {
            return Ok(());
        }
        let (actual, asked) = (type_name::<(K, S)>(), self.types.1);
        let message = format!("the operator's key and state are `{actual}`, and not `{asked}`");
        Err(Error::new(ErrorKind::Config, message).with_hint("ask with the operator's own types"))
    }

    pub(crate) fn answer(self, found: Result<Option<&dyn Any>>) {
        (self.reply)(found);
    }
}
