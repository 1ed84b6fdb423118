//! A record's headers, end to end in bytes. Checkpoints hold these, so the layout must not change.

use serde_bytes::Bytes;

pub(crate) fn push(name: &str, value: Option<&[u8]>, to: &mut Vec<u8>) {
    postcard::to_io(&(name, value.map(Bytes::new)), to).expect("a vector takes any bytes");
}

pub(crate) fn iter(mut bytes: &[u8]) -> impl Iterator<Item = (&str, Option<&[u8]>)> {
    std::iter::from_fn(move || {
        let header;
        (header, bytes) = postcard::take_from_bytes(bytes).ok()?;
        Some(header)
    })
}
