//! A core's bookkeeping of who holds its segments.
//!
//! Each holder has an account with a reserve that nobody else can touch, which guarantees progress
//! (I4). The segments beyond all reserves are floating: they go to whoever asks first.

use std::cell::{RefCell, RefMut};
use std::io;
use std::rc::Rc;

use super::segment::{HEADROOM_BYTES, SegmentMut};
use super::slab::{Lease, Slab};
use crate::sync::Doorbell;
use crate::sync::shim::Arc;

#[derive(Clone)]
pub struct Pool(Rc<RefCell<PoolState>>);

struct PoolState {
    slab: Arc<Slab>,
    /// The most recently used segment is last, and goes out first while it is still in cache.
    free: Vec<u32>,
    /// For each segment that is lent out, the index of its account in `balances`.
    borrowers: Box<[u32]>,
    balances: Vec<Balance>,
    /// How many free segments are in no reserve.
    floating: usize,
}

struct Balance {
    reserve: usize,
    held: usize,
    may_float: bool,
}

impl Pool {
    /// Maps a slab. `home` is rung whenever one of its segments returns.
    pub fn map(
        segments: usize,
        segment_bytes: usize,
        home: std::sync::Arc<Doorbell>,
    ) -> io::Result<Self> {
        Ok(Self(Rc::new(RefCell::new(PoolState {
            slab: Arc::new(Slab::map(segments, segment_bytes, home)?),
            free: (0..segments as u32).rev().collect(),
            borrowers: vec![0; segments].into(),
            balances: Vec::new(),
            floating: segments,
        }))))
    }

    pub fn slab(&self) -> Arc<Slab> {
        self.0.borrow().slab.clone()
    }

    /// Sets `reserve` segments aside for one holder.
    pub fn account(&self, reserve: usize) -> Account {
        let mut state = self.0.borrow_mut();
        state.floating = state.floating.checked_sub(reserve).expect("the budget has this term");
        state.balances.push(Balance { reserve, held: 0, may_float: true });
        Account { pool: self.clone(), index: state.balances.len() - 1 }
    }

    /// How many segments are lent out.
    pub fn outstanding(&self) -> usize {
        let state = self.settled();
        state.borrowers.len() - state.free.len()
    }

    /// The state, after taking in the segments that have returned.
    fn settled(&self) -> RefMut<'_, PoolState> {
        let mut state = self.0.borrow_mut();
        let PoolState { slab, free, borrowers, balances, floating } = &mut *state;
        let settled = free.len();
        slab.take_returned(|index| {
            assert!(free.len() < borrowers.len(), "a segment came home twice");
            let balance = &mut balances[borrowers[index as usize] as usize];
            *floating += usize::from(balance.held > balance.reserve);
            balance.held -= 1;
            free.push(index);
        });
        free[settled..].reverse();
        debug_assert!(free.len() == settled || state.is_balanced(), "a segment is unaccounted for");
        state
    }
}

impl PoolState {
    /// Whether the free segments are exactly the floating ones and the unused reserves (I4, I5).
    fn is_balanced(&self) -> bool {
        let unused = |balance: &Balance| balance.reserve.saturating_sub(balance.held);
        self.free.len() == self.floating + self.balances.iter().map(unused).sum::<usize>()
    }

    fn can_lend(&self, account: usize) -> bool {
        let balance = &self.balances[account];
        balance.held < balance.reserve || (balance.may_float && self.floating > 0)
    }
}

/// One holder's right to segments. A segment counts against it until the last handle is dropped.
#[derive(Clone)]
pub struct Account {
    pool: Pool,
    index: usize,
}

impl Account {
    pub fn take(&self) -> Option<SegmentMut> {
        let state = &mut *self.pool.settled();
        if !state.can_lend(self.index) {
            return None;
        }
        let balance = &mut state.balances[self.index];
        balance.held += 1;
        state.floating -= usize::from(balance.held > balance.reserve);
        let index = state.free.pop().expect("reserved and floating segments are at home");
        state.borrowers[index as usize] = self.index as u32;
        Some(SegmentMut::new(Lease::first(&state.slab, index)))
    }

    pub fn can_take(&self) -> bool {
        self.pool.settled().can_lend(self.index)
    }

    pub fn held(&self) -> usize {
        self.pool.settled().balances[self.index].held
    }

    /// Moves up to `segments` of the unused reserve to another account of the same pool, and returns
    /// how many that was.
    pub(crate) fn give_reserve(&self, other: &Self, segments: usize) -> usize {
        assert!(Rc::ptr_eq(&self.pool.0, &other.pool.0));
        let state = &mut *self.pool.settled();
        let giver = &mut state.balances[self.index];
        let given = segments.min(giver.reserve.saturating_sub(giver.held));
        giver.reserve -= given;
        // Floating segments that the other account holds now count towards its reserve.
        let taker = &mut state.balances[other.index];
        state.floating += given.min(taker.held.saturating_sub(taker.reserve));
        taker.reserve += given;
        debug_assert!(state.is_balanced(), "a segment is unaccounted for");
        given
    }

    /// Whether the account may go beyond its reserve.
    pub fn allow_floating(&self, allowed: bool) {
        self.pool.0.borrow_mut().balances[self.index].may_float = allowed;
    }

    /// The room in an empty segment.
    pub fn segment_capacity(&self) -> usize {
        self.pool.0.borrow().slab.segment_bytes() - HEADROOM_BYTES
    }
}

#[cfg(test)]
mod tests {
    use crate::test_support::pool;

    #[test]
    fn a_greedy_account_leaves_the_others_their_reserve() {
        let pool = pool(5);
        let (greedy, modest) = (pool.account(1), pool.account(2));
        let mut held: Vec<_> = std::iter::from_fn(|| greedy.take()).collect();
        assert_eq!(held.len(), 3);
        held.extend(std::iter::from_fn(|| modest.take()));
        assert_eq!((held.len(), pool.outstanding()), (5, 5));
        drop(held);
        assert_eq!(pool.outstanding(), 0);
    }

    #[test]
    fn only_the_unused_part_of_a_reserve_can_be_given_away() {
        let pool = pool(5);
        let (giver, taker, third) = (pool.account(3), pool.account(1), pool.account(0));
        let held = [&giver, &taker, &taker].map(|account| account.take().unwrap());
        assert!(!third.can_take());
        assert_eq!(giver.give_reserve(&taker, 3), 2);
        let floating = third.take().unwrap();
        assert!(taker.can_take() && !giver.can_take() && !third.can_take());
        drop((held, floating));
        assert_eq!(taker.give_reserve(&giver, 2), 2);
    }

    #[test]
    fn a_header_goes_into_the_headroom_unless_that_is_in_use_or_not_next_to_the_bytes() {
        let mut open = pool(1).account(1).take().unwrap();
        open.room()[..3].copy_from_slice(b"abc");
        open.advance(3);
        let mut segment = open.seal();
        let [first, second] = [1, 2].map(|byte| segment.clone().with_header([byte; 16]));
        assert_eq!(first.pieces(15), [&b""[..], b"\x01abc"]);
        assert_eq!(second.pieces(15), [&b"\x02"[..], b"abc"]);
        drop((first, second));
        assert_eq!(segment.clone().with_header([3; 16]).pieces(15), [&b""[..], b"\x03abc"]);
        segment.skip(1);
        assert_eq!(segment.with_header([4; 16]).pieces(15), [&b"\x04"[..], b"bc"]);
    }

    #[test]
    fn a_segment_goes_home_with_its_last_handle_and_is_reused_first() {
        let account = pool(4).account(4);
        let (older, mut newer) = (account.take().unwrap(), account.take().unwrap());
        let address = newer.whole().as_ptr();
        let sealed = newer.seal();
        let shared = sealed.clone();
        assert!(sealed.reuse().is_none());
        drop(older);
        assert_eq!(account.held(), 1);
        drop(shared);
        assert_eq!(account.take().unwrap().whole().as_ptr(), address);
    }
}
