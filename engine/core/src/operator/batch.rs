//! Gathers the records between two fused operators, so that one dynamic call passes on many.

use std::mem::ManuallyDrop;
use std::rc::Rc;

use super::out::{BatchInterrupt, Chain, Out, Push, Visit};
use crate::error::Result;
use crate::record::Record;

/// A batch stays within the first-level cache.
pub(super) const RECORDS_MAX: usize = 64;
/// To copy a larger record costs more than the call that it would save.
const RECORD_BYTES_MAX: usize = 128;

/// Records that have been emitted, and not yet passed on.
pub(super) struct Batch<T: Record> {
    /// The first `length` are full. Unlike with a `Vec`, a record can be built in its place here.
    slots: Box<[Option<T::View<'static>>]>,
    length: usize,
    /// It is passed on at this length.
    limit: usize,
    limit_max: usize,
    /// Stays set if a later operator panics.
    is_passing_on: bool,
}

impl<T: Record> Batch<T> {
    /// Whether records are worth passing on together.
    pub(super) const IS_SMALL: bool = size_of::<T::View<'static>>() <= RECORD_BYTES_MAX;
    /// A record that borrows cannot wait here for the next.
    pub(super) const IS_USED: bool = T::VIEW_IS_OWNED && Self::IS_SMALL;

    pub(super) fn of_at_most(records: usize) -> Self {
        let slots = (0..if Self::IS_USED { records } else { 0 }).map(|_| None).collect();
        Self { slots, length: 0, limit: 1, limit_max: records, is_passing_on: false }
    }

    /// Says whether it is now full.
    #[inline(always)]
    pub(super) fn add(&mut self, view: T::View<'static>) -> bool {
        // With nothing to drop on the way, the compiler need not keep the record on the stack.
        let view = ManuallyDrop::new(view);
        let slot = &mut self.slots[self.length];
        std::mem::forget(slot.replace(ManuallyDrop::into_inner(view)));
        self.length += 1;
        self.length >= self.limit
    }

    pub(super) fn is_passing_on(&self) -> bool {
        self.is_passing_on
    }

    pub(super) fn limit(&self) -> usize {
        self.limit
    }

    #[inline(never)]
    pub(super) fn pass_on(&mut self, next: &mut dyn Push<T>, interrupt: &BatchInterrupt) {
        let (raised_before, is_full) = (interrupt.count(), self.length >= self.limit);
        self.is_passing_on = true;
        next.push_all(&mut self.slots[..std::mem::take(&mut self.length)]);
        self.is_passing_on = false;
        self.adapt(interrupt.count() > raised_before, is_full);
    }

    /// An output interrupts each time that it has filled a segment. The limit follows that, so a
    /// batch of large records is short, and overshoots the output's room by little.
    pub(super) fn adapt(&mut self, was_interrupted: bool, was_full: bool) {
        if was_interrupted {
            self.limit = self.limit.div_ceil(2);
        } else if was_full {
            self.limit = self.limit_max.min(self.limit + self.limit.div_ceil(2));
        }
    }
}

/// All that is fused behind an operator.
pub(crate) struct Next<T: Record> {
    operator: Box<dyn Push<T>>,
    batch: Batch<T>,
    pub(super) interrupt: Rc<BatchInterrupt>,
}

impl<T: Record> Next<T> {
    pub(crate) fn new(operator: Box<dyn Push<T>>, interrupt: Rc<BatchInterrupt>) -> Self {
        Self { operator, batch: Batch::of_at_most(RECORDS_MAX), interrupt }
    }

    #[inline(always)]
    pub(super) fn out(&mut self) -> Out<'_, T> {
        Out::new(&mut *self.operator, &mut self.batch, &self.interrupt)
    }

    /// For an operator that passes its own batches on, and never emits.
    #[inline(always)]
    pub(super) fn operator(&mut self) -> &mut dyn Push<T> {
        &mut *self.operator
    }

    /// After a panic: whether it came from here, and so perhaps not from the latest record.
    pub(super) fn has_panicked(&self) -> bool {
        self.batch.is_passing_on
    }
}

impl<T: Record> Chain for Next<T> {
    fn tails(&mut self, visit: &mut Visit<'_>) -> Result<()> {
        if Batch::<T>::IS_USED && self.batch.length > 0 {
            self.batch.pass_on(&mut *self.operator, &self.interrupt);
        }
        self.operator.tails(visit)
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    /// Notes each batch, and interrupts at any record of 1,000 or more.
    struct Batches(Rc<RefCell<Vec<Vec<u64>>>>, Rc<BatchInterrupt>);

    impl Push<u64> for Batches {
        fn push(&mut self, _: u64) {
            panic!("an owned record came alone");
        }

        fn push_all(&mut self, slots: &mut [Option<u64>]) {
            let views = Vec::from_iter(slots.iter_mut().filter_map(Option::take));
            views.iter().filter(|number| **number >= 1_000).for_each(|_| self.1.raise());
            self.0.borrow_mut().push(views);
        }
    }

    impl Chain for Batches {
        fn tails(&mut self, _: &mut Visit<'_>) -> Result<()> {
            Ok(())
        }
    }

    struct Word;

    impl Record for Word {
        type View<'a> = &'a str;

        fn encode(_: &&str, _: &mut crate::record::Encoder<'_>) -> Result<()> {
            unreachable!("the words stay in their chain")
        }

        fn decode(_: &[u8]) -> Result<&str> {
            unreachable!("the words stay in their chain")
        }
    }

    impl Push<Word> for Batches {
        fn push(&mut self, _: &str) {
            panic!("a borrowed record came alone");
        }

        fn push_all(&mut self, slots: &mut [Option<&str>]) {
            let words = slots.iter_mut().filter_map(Option::take);
            self.0.borrow_mut().push(words.map(|word| word.parse().unwrap()).collect());
        }
    }

    #[test]
    fn borrowed_records_pass_a_filter_in_batches_while_there_is_room() {
        let (batches, interrupt) = (Rc::default(), Rc::<BatchInterrupt>::default());
        let last = Box::new(Batches(Rc::clone(&batches), interrupt.clone()));
        let next = Next::<Word>::new(last, interrupt.clone());
        let filter = crate::operator::Filter { keep: |word: &&str| !word.ends_with('7'), next };
        let mut first = Next::<Word>::new(Box::new(filter), interrupt);
        let words = Vec::from_iter((0..900).map(|number| number.to_string()));
        let (mut out, mut words) = (first.out(), words.iter().map(String::as_str));
        out.limit(500);
        assert_eq!((out.emit_from(&mut words), words.next()), (500, Some("500")));
        let batches = batches.take();
        assert!(batches.concat().into_iter().eq((0..500).filter(|number| number % 10 != 7)));
        assert!(batches.len() < 20, "{} calls", batches.len());
    }

    #[test]
    fn an_operator_emits_all_of_its_records_although_its_output_has_interrupted() {
        let (batches, interrupt) = (Rc::default(), Rc::<BatchInterrupt>::default());
        let sink = || Box::new(Batches(Rc::clone(&batches), interrupt.clone()));
        interrupt.raise();
        assert_eq!(Next::<Word>::new(sink(), interrupt.clone()).out().emit_from(["1"; 100]), 100);
        assert_eq!(Next::<u64>::new(sink(), interrupt.clone()).out().emit_from(0..100), 100);
    }

    #[test]
    fn batches_keep_their_order_and_shrink_while_each_record_fills_a_segment() {
        let (batches, interrupt) = (Rc::default(), Rc::<BatchInterrupt>::default());
        let mut next =
            Next::<u64>::new(Box::new(Batches(Rc::clone(&batches), interrupt.clone())), interrupt);
        (0..1_200).for_each(|number| next.out().emit(number));
        (0..2).for_each(|number| next.out().emit(number));
        next.tails(&mut |_| Ok(())).unwrap();
        let batches = batches.take();
        assert!(batches.concat().into_iter().eq((0..1_200).chain(0..2)));
        assert_eq!(batches.iter().map(Vec::len).max(), Some(RECORDS_MAX));
        assert!(batches.iter().filter(|batch| batch[0] > 1_150).all(|batch| batch.len() == 1));
    }
}
