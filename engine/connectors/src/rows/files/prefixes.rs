//! Finds which of many known prefixes a file's text begins with, in one pass over it.

use std::io::Read;

use super::position::Prefix;
use crate::rows::RowSource;
use crate::rows::input::EndCheck;
use crate::rows::open_file::OpenFile;
use crate::rows::text::{Text, read_error};
use resurge_core::{ErrorKind, Result};

const BUFFER_BYTES: u64 = 256 << 10;

/// Prefixes in order of length, each with the number of its file.
pub(super) struct Prefixes(Vec<((u64, u64), u64)>);

#[derive(Default)]
pub(super) struct Found {
    /// The files whose prefixes the text begins with, from the shortest prefix to the longest.
    pub numbers: Vec<u64>,
    /// The whole text, if it is shorter than the longest prefix.
    pub short_text: Option<Prefix>,
}

impl Prefixes {
    pub(super) fn new(prefixes: impl IntoIterator<Item = (Prefix, u64)>) -> Self {
        let mut all = Vec::from_iter(prefixes.into_iter().map(|(it, number)| (it.key(), number)));
        all.sort_unstable();
        Self(all)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Text that cannot be decoded, such as half of a gzip file, counts as far as it goes.
    pub(super) fn find_in(
        &self,
        file: &OpenFile,
        source: &RowSource,
        end_check: EndCheck<'_>,
    ) -> Result<Found> {
        let mut found = Found::default();
        match self.search(file, source, end_check, &mut found) {
            Err(error) if error.kind() != ErrorKind::Input => Err(error),
            _ => Ok(found),
        }
    }

    fn search(
        &self,
        file: &OpenFile,
        source: &RowSource,
        end_check: EndCheck<'_>,
        found: &mut Found,
    ) -> Result<()> {
        let Some(&((longest, _), _)) = self.0.last() else { return Ok(()) };
        let mut text = Text::open(file, source.encoding)?.take(longest);
        let (mut read, mut rest) = (Prefix::default(), &self.0[..]);
        let mut buffer = vec![0; longest.min(BUFFER_BYTES) as usize];
        let mut unused = 0..0;
        while let Some(&((length, _), _)) = rest.first() {
            if read.bytes == length {
                let equal = rest[rest.partition_point(|it| it.0 < read.key())..].iter();
                found.numbers.extend(equal.take_while(|it| it.0 == read.key()).map(|it| it.1));
                rest = &rest[rest.partition_point(|it| it.0.0 == length)..];
                continue;
            }
            if unused.is_empty() {
                end_check()?;
                unused = 0..text.read(&mut buffer).map_err(|it| read_error(&file.path, it))?;
            }
            if unused.is_empty() {
                found.short_text = Some(read);
                break;
            }
            let bytes = &buffer[unused.clone()][..unused.len().min((length - read.bytes) as usize)];
            let lines = memchr::memchr_iter(b'\n', bytes).count() as u64;
            read = read.extended(bytes, read.lines + lines);
            unused.start += bytes.len();
        }
        Ok(())
    }
}
