//! A file's text: its bytes, unpacked if gzipped, and turned into UTF-8 if it is known to be in
//! another encoding. Positions and checksums count this text.

use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::Path;

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE};
use flate2::read::MultiGzDecoder;

use super::open_file::{Bytes, OpenFile, Truncated};
use resurge_core::{Error, ErrorKind, Result};

const CHUNK_BYTES: usize = 64 << 10;
/// The transcoder's buffer is small, because it is refilled after each malformed byte.
const TRANSCODED_BYTES: usize = 4 << 10;
/// This much of a file's start is enough to recognise its compression, format and byte order mark.
const MAGIC_BYTES: u64 = 64;
/// Stands for bytes that are not valid in their encoding. It is not UTF-8, so its row is bad.
const MALFORMED: u8 = 0xFF;
pub(super) const ROTATION_HINT: &str =
    "the same command, which checks the inputs again; a job with --follow reads logs that rotate";

enum Stream {
    Plain(Bytes),
    Decoded(Box<dyn Read>),
}

pub(super) struct Text {
    stream: Stream,
    /// Text that was taken from the stream and put back. It comes first.
    ahead: Cursor<Vec<u8>>,
    /// Whether the encoding was named or marked, so that nothing is left to guess.
    pub is_encoding_known: bool,
    pub is_gzipped: bool,
    /// How many NUL bytes were dropped from the file's start.
    pub leading_nuls: u64,
}

impl Text {
    pub(super) fn open(file: &OpenFile, named: Option<&'static Encoding>) -> Result<Self> {
        let path = &*file.path;
        let mut text = Self::of(Stream::Plain(file.bytes()));
        let leading_nuls = text.skip_hole().map_err(|cause| read_error(path, cause))?;
        let mut magic = text.peek(MAGIC_BYTES).map_err(|cause| read_error(path, cause))?;
        let is_gzipped = magic.starts_with(&[0x1F, 0x8B]);
        if is_gzipped {
            text = Self::decoded(MultiGzDecoder::new(text));
            magic = text.peek(MAGIC_BYTES).map_err(|cause| read_error(path, cause))?;
        }
        refuse_other_formats(path, &magic)?;
        let marked = Encoding::for_bom(&magic).map(|(encoding, _)| encoding);
        let encoding = marked.or(named).or_else(|| unmarked_utf16(&magic));
        if let Some(encoding) = encoding.filter(|&encoding| encoding != UTF_8) {
            text = Self::decoded(Transcoder {
                bytes: BufReader::with_capacity(CHUNK_BYTES, text),
                decoder: Some(encoding.new_decoder_without_bom_handling()),
                ready: Cursor::default(),
            });
        }
        Ok(Self { is_encoding_known: encoding.is_some(), is_gzipped, leading_nuls, ..text })
    }

    fn decoded(reader: impl Read + 'static) -> Self {
        Self::of(Stream::Decoded(Box::new(reader)))
    }

    fn of(stream: Stream) -> Self {
        let ahead = Cursor::default();
        Self { stream, ahead, is_encoding_known: false, is_gzipped: false, leading_nuls: 0 }
    }

    /// Drops the NUL bytes that a log begins with once it has been truncated under a writer that
    /// does not append. No encoding begins with four.
    fn skip_hole(&mut self) -> io::Result<u64> {
        if self.peek(4)? != [0; 4] {
            return Ok(0);
        }
        let (mut buffer, mut skipped) = (vec![0; CHUNK_BYTES], 0);
        loop {
            let length = self.fill(&mut buffer)?;
            let nuls = buffer[..length].iter().take_while(|&&byte| byte == 0).count();
            skipped += nuls as u64;
            if nuls < CHUNK_BYTES {
                self.put_back(&buffer[nuls..length]);
                return Ok(skipped);
            }
        }
    }

    /// The next `length` bytes, or all that are left. They will be read again.
    pub(super) fn peek(&mut self, length: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.take(length).read_to_end(&mut bytes)?;
        self.put_back(&bytes);
        Ok(bytes)
    }

    pub(super) fn put_back(&mut self, bytes: &[u8]) {
        let used = self.ahead.position() as usize;
        self.ahead.get_mut().splice(..used, bytes.iter().copied());
        self.ahead.set_position(0);
    }

    /// Fills `buffer` unless the text ends first.
    pub(super) fn fill(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut length = 0;
        while length < buffer.len() {
            match self.read(&mut buffer[length..]) {
                Ok(0) => break,
                Ok(bytes) => length += bytes,
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                Err(cause) => return Err(cause),
            }
        }
        Ok(length)
    }

    /// Passes over some of the next `bytes`, in a short time, and tells how many.
    pub(super) fn skip_some(&mut self, bytes: u64) -> io::Result<u64> {
        let is_ahead_empty = self.ahead.fill_buf()?.is_empty();
        match &mut self.stream {
            Stream::Plain(file) if is_ahead_empty => Ok(file.skip(bytes)),
            _ => io::copy(&mut self.take(bytes.min(1 << 20)), &mut io::sink()),
        }
    }

    /// Whether the text can be skipped without being read.
    pub(super) fn is_plain(&self) -> bool {
        matches!(self.stream, Stream::Plain(_))
    }
}

impl Read for Text {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match (self.ahead.read(buffer)?, &mut self.stream) {
            (0, Stream::Plain(file)) => file.read(buffer),
            (0, Stream::Decoded(reader)) => reader.read(buffer),
            (length, _) => Ok(length),
        }
    }
}

/// The error for a failed read. One without an OS error code is the gzip decoder's.
pub(super) fn read_error(path: &Path, cause: io::Error) -> Error {
    if cause.get_ref().is_some_and(|it| it.is::<Truncated>()) {
        let message = format!("{} {cause}", path.display());
        return Error::new(ErrorKind::Input, message).with_hint(ROTATION_HINT);
    }
    if cause.raw_os_error().is_some() {
        return Error::io("read", path, cause);
    }
    let message = format!("{} is a damaged or incomplete gzip file: {cause}", path.display());
    Error::new(ErrorKind::Input, message)
        .with_hint("put a whole copy in its place, or remove it and add --skip-missing")
}

fn unmarked_utf16(magic: &[u8]) -> Option<&'static Encoding> {
    match magic {
        [1..=255, 0, _, 0, ..] => Some(UTF_16LE),
        [0, 1..=255, 0, _, ..] => Some(UTF_16BE),
        _ => None,
    }
}

fn refuse_other_formats(path: &Path, magic: &[u8]) -> Result<()> {
    let first_line = magic.split(|byte| b"\r\n".contains(byte)).next().unwrap_or_default();
    let (what, hint) = match magic {
        [0x1F, 0x8B, ..] => ("gzipped twice", "unpack it once"),
        [0xFD, b'7', b'z', b'X', b'Z', ..]
        | [0x28, 0xB5, 0x2F, 0xFD, ..]
        | [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..] => {
            ("compressed, and not with gzip", "unpack it first")
        }
        [b'P', b'K', 3, 4, ..] | [0xD0, 0xCF, 0x11, 0xE0, ..] => {
            ("a workbook or a ZIP archive", "save the table as CSV")
        }
        [b'P', b'A', b'R', b'1', 0x15, ..] => ("a Parquet file", "save the table as CSV"),
        _ if first_line.windows(3).take(8).any(|bytes| bytes == [0; 3]) => {
            ("binary or UTF-32, not text that can be read", "save it as UTF-8")
        }
        _ => return Ok(()),
    };
    Err(Error::new(ErrorKind::Input, format!("{} is {what}", path.display())).with_hint(hint))
}

struct Transcoder {
    bytes: BufReader<Text>,
    /// `None` once the bytes have ended.
    decoder: Option<Decoder>,
    ready: Cursor<Vec<u8>>,
}

impl Read for Transcoder {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.ready.fill_buf()?.is_empty()
            && let Some(decoder) = &mut self.decoder
        {
            let bytes = self.bytes.fill_buf()?;
            let (is_last, text) = (bytes.is_empty(), self.ready.get_mut());
            text.resize(TRANSCODED_BYTES, 0);
            let (outcome, used, written) =
                decoder.decode_to_utf8_without_replacement(bytes, text, is_last);
            text.truncate(written);
            match outcome {
                DecoderResult::Malformed(..) => text.push(MALFORMED),
                DecoderResult::InputEmpty if is_last => self.decoder = None,
                DecoderResult::InputEmpty | DecoderResult::OutputFull => {}
            }
            self.bytes.consume(used);
            self.ready.set_position(0);
        }
        self.ready.read(buffer)
    }
}
