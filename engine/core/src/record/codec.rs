//! The replaceable codec, and the two that ship: serde types by postcard, and plain casts.

use std::any::type_name;
use std::fmt::{self, Display};
use std::marker::PhantomData;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::{Error, ErrorKind, Result};

/// A type of record that can travel between tasks.
///
/// Every owned serde type is one. For a record that borrows from the bytes it was read from, or
/// for another codec, implement this on a marker type:
///
/// ```
/// use resurge::{Encoder, Record, Result};
///
/// struct Word;
///
/// impl Record for Word {
///     type View<'a> = &'a str;
///
///     fn encode(word: &&str, to: &mut Encoder<'_>) -> Result<()> {
///         to.serialize(word)
///     }
///
///     fn decode(bytes: &[u8]) -> Result<&str> {
///         resurge::deserialize(bytes)
///     }
/// }
/// ```
pub trait Record: 'static {
    /// What operators see and emit.
    type View<'a>;

    /// Writes the record. It may be called again for the same record, and must write the same.
    fn encode(view: &Self::View<'_>, to: &mut Encoder<'_>) -> Result<()>;

    /// Reads exactly the bytes that `encode` wrote. They have no particular alignment.
    fn decode(bytes: &[u8]) -> Result<Self::View<'_>>;
}

impl<T: Serialize + DeserializeOwned + 'static> Record for T {
    type View<'a> = T;

    #[inline]
    fn encode(view: &T, to: &mut Encoder<'_>) -> Result<()> {
        to.serialize(view)
    }

    #[inline]
    fn decode(bytes: &[u8]) -> Result<T> {
        deserialize(bytes)
    }
}

/// Marks a fixed-size record that travels as its own bytes, in this machine's byte order.
#[derive(Debug)]
pub struct Plain<T>(PhantomData<T>);

impl<T: bytemuck::Pod> Record for Plain<T> {
    type View<'a> = T;

    #[inline]
    fn encode(view: &T, to: &mut Encoder<'_>) -> Result<()> {
        to.put(bytemuck::bytes_of(view));
        Ok(())
    }

    #[inline]
    fn decode(bytes: &[u8]) -> Result<T> {
        bytemuck::try_pod_read_unaligned(bytes).map_err(|cause| codec_error::<T>("decode", cause))
    }
}

/// Where a record's bytes go: as a rule, straight into the segment that will carry them.
pub struct Encoder<'a> {
    room: &'a mut [u8],
    /// The length goes on counting past the room, so a record that does not fit is still measured.
    length: usize,
    stream: Option<Stream<'a>>,
}

type Stream<'a> = &'a mut dyn FnMut(&[u8]);

impl fmt::Debug for Encoder<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Encoder").field("length", &self.length).finish_non_exhaustive()
    }
}

impl<'a> Encoder<'a> {
    /// Encodes into `room` and returns the record's length. If that exceeds the room, the bytes
    /// written are of no use.
    #[inline]
    pub(crate) fn fill<T: Record>(room: &'a mut [u8], view: &T::View<'_>) -> Result<usize> {
        let mut encoder = Self { room, length: 0, stream: None };
        T::encode(view, &mut encoder).map(|()| encoder.length)
    }

    /// Encodes piece by piece and gives the record's length.
    pub(crate) fn stream<T: Record>(view: &T::View<'_>, to: Stream<'a>) -> Result<usize> {
        let mut encoder = Self { room: &mut [], length: 0, stream: Some(to) };
        T::encode(view, &mut encoder).map(|()| encoder.length)
    }

    /// Appends raw bytes.
    #[inline]
    pub fn put(&mut self, bytes: &[u8]) {
        let start = self.length;
        self.length += bytes.len();
        if let Some(room) = self.room.get_mut(start..self.length) {
            room.copy_from_slice(bytes);
        } else if let Some(stream) = &mut self.stream {
            stream(bytes);
        }
    }

    /// Appends a serde value in the default format, which [`deserialize`] reads.
    #[inline]
    pub fn serialize<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
        postcard::serialize_with_flavor(value, Flavor(self))
            .map_err(|cause| codec_error::<T>("encode", cause))
    }
}

struct Flavor<'e, 'a>(&'e mut Encoder<'a>);

impl postcard::ser_flavors::Flavor for Flavor<'_, '_> {
    type Output = ();

    #[inline]
    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        self.0.put(bytes);
        Ok(())
    }

    #[inline]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.try_extend(&[byte])
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}

struct Appending<'a>(&'a mut Vec<u8>);

impl postcard::ser_flavors::Flavor for Appending<'_> {
    type Output = ();

    /// Most pieces are numbers of a few bytes, for which a loop is faster than a call to `memcpy`.
    #[inline]
    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        match bytes.len() {
            ..=4 => bytes.iter().for_each(|&byte| self.0.push(byte)),
            _ => self.0.extend_from_slice(bytes),
        }
        Ok(())
    }

    #[inline]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.try_extend(&[byte])
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}

/// Reads a value that [`Encoder::serialize`] wrote. It may borrow from `bytes`, and must use them all.
#[inline]
pub fn deserialize<'a, T: Deserialize<'a>>(mut bytes: &'a [u8]) -> Result<T> {
    let value = take(&mut bytes)?;
    expect_end::<T>(bytes).map(|()| value)
}

/// Fails if decoding a `T` has left any bytes over.
#[inline]
pub(crate) fn expect_end<T>(rest: &[u8]) -> Result<()> {
    if rest.is_empty() { Ok(()) } else { Err(codec_error::<T>("decode", "bytes are left over")) }
}

/// Reads one value off the front of `bytes`.
#[inline]
pub(crate) fn take<'a, T: Deserialize<'a>>(bytes: &mut &'a [u8]) -> Result<T> {
    let (value, rest) =
        postcard::take_from_bytes(bytes).map_err(|cause| codec_error::<T>("decode", cause))?;
    *bytes = rest;
    Ok(value)
}

#[inline]
pub(crate) fn append<T: Serialize + ?Sized>(value: &T, to: &mut Vec<u8>) -> Result<()> {
    postcard::serialize_with_flavor(value, Appending(to))
        .map_err(|cause| codec_error::<T>("encode", cause))
}

/// Encodes a value for a checkpoint, and makes sure that a restore could read it.
pub(crate) fn to_bytes<T: Serialize + DeserializeOwned>(value: &T) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    append(value, &mut bytes)?;
    deserialize::<T>(&bytes)?;
    Ok(bytes)
}

/// The size of one of the engine's own messages, as it would travel.
pub(crate) fn encoded_bytes(message: &impl Serialize) -> u64 {
    postcard::experimental::serialized_size(message).expect("a message is plain data") as u64
}

/// Reads values that [`to_bytes`] wrote.
pub(crate) fn decode_all<T: DeserializeOwned>(values: &[Vec<u8>]) -> Result<Vec<T>> {
    values.iter().map(|bytes| deserialize(bytes)).collect()
}

/// A record's length, if that is within the limit.
pub(crate) fn measure<T: Record>(view: &T::View<'_>) -> Result<usize> {
    let (bytes, name) = (Encoder::fill::<T>(&mut [], view)?, type_name::<T>());
    if bytes > super::MAX_RECORD_BYTES {
        let message =
            format!("a `{name}` of {bytes} bytes is over the limit of 1 GiB for a record");
        return Err(
            Error::new(ErrorKind::Input, message).with_hint("send it as several smaller records")
        );
    }
    Ok(bytes)
}

/// Fails if the record cannot be read back, before a checkpoint can come to hold it.
pub(crate) fn check_round_trip<T: Record>(view: &T::View<'_>) -> Result<()> {
    let mut bytes = vec![0; measure::<T>(view)?];
    Encoder::fill::<T>(&mut bytes, view)?;
    T::decode(&bytes).map(drop)
}

#[cold]
fn codec_error<T: ?Sized>(action: &str, cause: impl Display) -> Error {
    Error::new(ErrorKind::Codec, format!("cannot {action} a `{}`: {cause}", type_name::<T>()))
        .with_hint(
            "keep a stored type as it was, and avoid serde's `flatten`, `untagged`, `tag` and \
         `skip_serializing_if`, which need a self-describing format",
        )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_that_does_not_fit_is_measured() {
        let record = (7u8, "seven".to_owned());
        let mut room = [0; 7];
        assert_eq!(Encoder::fill::<(u8, String)>(&mut room[..3], &record).unwrap(), 7);
        assert_eq!(Encoder::fill::<(u8, String)>(&mut room, &record).unwrap(), 7);
        assert_eq!(deserialize::<(u8, &str)>(&room).unwrap(), (7, "seven"));
    }

    #[test]
    fn a_type_that_cannot_be_read_back_is_named() {
        #[derive(Serialize, Deserialize)]
        #[serde(untagged)]
        enum Loose {
            Number(u8),
        }
        let error = check_round_trip::<Loose>(&Loose::Number(1)).unwrap_err();
        assert!(error.kind() == ErrorKind::Codec && error.to_string().contains("Loose"), "{error}");
    }
}
