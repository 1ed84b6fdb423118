//! How a workload's record travels through the engine: as its own bytes, read in place.

use resurge::{Encoder, Error, ErrorKind, Out, Record, Result};
use resurge_workload::RecordSpec;

/// The `SIZE` of records whose size is not known when compiling.
pub(crate) const ANY: usize = 0;

/// With a known `SIZE`, the compiler unrolls the copy and the check, as it does for timely.
pub struct Bytes<const SIZE: usize>;

impl<const SIZE: usize> Record for Bytes<SIZE> {
    type View<'a> = &'a [u8];

    #[inline(always)]
    fn encode(record: &&[u8], to: &mut Encoder<'_>) -> Result<()> {
        Self::sized(record).map(|record| to.put(record))
    }

    #[inline(always)]
    fn decode(record: &[u8]) -> Result<&[u8]> {
        Self::sized(record)
    }
}

impl<const SIZE: usize> Bytes<SIZE> {
    /// `buffer` is kept from one record to the next.
    #[inline(always)]
    pub fn emit(spec: RecordSpec<'_>, buffer: &mut Vec<u8>, out: &mut Out<'_, Self>) {
        let mut exact = [0; SIZE];
        let record = if SIZE == ANY {
            buffer.resize(spec.size, 0);
            &mut buffer[..]
        } else {
            &mut exact[..]
        };
        spec.write(record);
        out.emit(record);
    }

    #[inline(always)]
    fn sized(record: &[u8]) -> Result<&[u8]> {
        if SIZE == ANY || record.len() == SIZE { Ok(record) } else { Err(missized(record, SIZE)) }
    }
}

#[cold]
fn missized(record: &[u8], size: usize) -> Error {
    Error::new(ErrorKind::Codec, format!("a record has {} bytes and not {size}", record.len()))
}
