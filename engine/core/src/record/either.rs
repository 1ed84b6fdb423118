//! Records of two types in one stream.

use std::marker::PhantomData;

use super::codec::{Encoder, Record};
use super::frame;
use crate::error::Result;

/// A record from one of two streams.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Either<L, R> {
    /// From the first.
    Left(L),
    /// From the second.
    Right(R),
}

/// Marks a stream whose records are [`Either`] an `L` or an `R`.
#[derive(Debug)]
pub struct OneOf<L, R>(PhantomData<(L, R)>);

impl<L: Record, R: Record> Record for OneOf<L, R> {
    type View<'a> = Either<L::View<'a>, R::View<'a>>;

    #[inline]
    fn encode(view: &Self::View<'_>, to: &mut Encoder<'_>) -> Result<()> {
        to.put(&[matches!(view, Either::Right(_)).into()]);
        match view {
            Either::Left(left) => L::encode(left, to),
            Either::Right(right) => R::encode(right, to),
        }
    }

    #[inline]
    fn decode(bytes: &[u8]) -> Result<Self::View<'_>> {
        match bytes {
            [0, left @ ..] => L::decode(left).map(Either::Left),
            [1, right @ ..] => R::decode(right).map(Either::Right),
            _ => Err(frame::malformed()),
        }
    }
}
