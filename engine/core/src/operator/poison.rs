//! Sets aside the records that make a keyed operator panic, and undoes what they did.

use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::batch::{Batch, Next};
use super::keyed::Current;
use super::out::{BatchInterrupt, Chain, Out, Push, Visit};
use crate::error::{Error, Result};
use crate::ids::{ByDomain, DOMAINS};
use crate::metrics::{Rare, TaskCounters};
use crate::record::{self, Encoding, Record};
use crate::schema::{Form, Forms};
use crate::state::{KeyTimers, Persist, WriteTime};

/// A record that an operator could not process. See [`set_aside`](crate::KeyedStream::set_aside).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PoisonRecord {
    /// The operator's name.
    pub operator: String,
    /// The record's key as text, unless the record could not be decoded or has none.
    pub key: Option<String>,
    /// The record, as its type's [`decode`](Record::decode) takes it.
    pub bytes: Vec<u8>,
    /// The panic's message, or why the record could not be decoded.
    pub cause: String,
}

/// Runs one call of an operator at a time so that it has its whole effect, or none.
pub(crate) struct PoisonGuard<U: Record> {
    operator: String,
    state_form: Form,
    /// The key's state and timers before the call.
    state: Vec<u8>,
    times: ByDomain<Vec<i64>>,
    output: HeldOutput<U>,
    /// It holds nothing back, so `output` has all that was emitted.
    batch: Batch<U>,
    poisoned: Next<PoisonRecord>,
    counters: Arc<TaskCounters>,
}

/// What the call has emitted. Records may borrow from it, so they are kept as bytes.
struct HeldOutput<U> {
    forms: Box<Forms>,
    bytes: Vec<u8>,
    ends: Vec<usize>,
    error: Option<Error>,
    record: PhantomData<U>,
}

impl<U: Record> PoisonGuard<U> {
    pub(crate) fn new(
        (operator, state_form): (&str, Form),
        poisoned: Next<PoisonRecord>,
        counters: Arc<TaskCounters>,
    ) -> Self {
        let (bytes, ends, error, state, times) = Default::default();
        let forms = record::stored_type::<U>().forms();
        let output = HeldOutput { forms, bytes, ends, error, record: PhantomData };
        Self {
            operator: operator.to_owned(),
            state_form,
            state,
            times,
            output,
            batch: Batch::of_at_most(1),
            poisoned,
            counters,
        }
    }

    /// Gives the panic of `call`, if it had one. The key's value is then as it was before.
    pub(super) fn run<S: Persist, R: KeyTimers, W: WriteTime>(
        &mut self,
        Current { hash, value, changed, timers, moment }: Current<'_, S, R, W>,
        interrupt: &BatchInterrupt,
        call: impl FnOnce(Current<'_, S, R, W>, &mut Out<'_, U>),
    ) -> Result<Option<Error>> {
        self.state.clear();
        let had_state = value.state.is_some();
        value.state.iter().try_for_each(|state| state.encode(self.state_form, &mut self.state))?;
        for domain in DOMAINS {
            self.times[domain].splice(.., value.timers.iter(domain));
        }
        self.output.clear();

        let out = &mut Out::new(&mut self.output, &mut self.batch, interrupt);
        let current = Current { hash, value: &mut *value, changed, timers: &mut *timers, moment };
        let Err(panic) = catch_unwind(AssertUnwindSafe(|| call(current, out))) else {
            return self.output.error.take().map_or(Ok(None), Err);
        };

        self.output.clear();
        let decode = || S::decode(&mut &self.state[..], &mut S::Saved::default());
        value.state = had_state.then(decode).transpose()?;
        value.forget_saved();
        let only_in = |times: &[i64], others: &[i64]| {
            Vec::from_iter(times.iter().copied().filter(|time| others.binary_search(time).is_err()))
        };
        for domain in DOMAINS {
            let (before, after) = (&self.times[domain], Vec::from_iter(value.timers.iter(domain)));
            only_in(&after, before)
                .into_iter()
                .for_each(|time| timers[domain].withdraw(time, hash));
            only_in(before, &after).into_iter().for_each(|time| timers[domain].add(time, hash));
        }
        value.timers = R::from_stored(|domain| self.times[domain].iter().copied())?;
        Ok(Some(Error::of_panic(&*panic)))
    }

    /// Passes on what the last call emitted.
    pub(super) fn release(&mut self, out: &mut Out<'_, U>) -> Result<()> {
        let mut start = 0;
        for &end in &self.output.ends {
            out.emit(U::decode(&self.output.bytes[start..end])?);
            start = end;
        }
        Ok(())
    }

    #[cold]
    pub(super) fn set_aside(&mut self, key: Option<String>, bytes: &[u8], cause: &Error) {
        Rare::RecordSetAside.reached();
        self.counters.set_aside_records.add(1);
        let (operator, bytes, cause) = (self.operator.clone(), bytes.to_vec(), cause.to_string());
        self.poisoned.out().emit(PoisonRecord { operator, key, bytes, cause });
    }
}

impl<U: Record> Chain for PoisonGuard<U> {
    fn tails(&mut self, visit: &mut Visit<'_>) -> Result<()> {
        self.poisoned.tails(visit)
    }
}

impl<U> HeldOutput<U> {
    fn clear(&mut self) {
        self.bytes.clear();
        self.ends.clear();
        self.error = None;
    }
}

impl<U: Record> Push<U> for HeldOutput<U> {
    fn push(&mut self, view: U::View<'_>) {
        let (name, forms) = (std::any::type_name::<U>(), &self.forms);
        match (Encoding { name, forms, encode: &|to| U::encode(&view, to) }).append(&mut self.bytes)
        {
            Ok(()) => self.ends.push(self.bytes.len()),
            Err(error) => self.error = self.error.take().or(Some(error)),
        }
    }
}

impl<U> Chain for HeldOutput<U> {
    fn tails(&mut self, _: &mut Visit<'_>) -> Result<()> {
        Ok(())
    }
}
