//! Paths of the form `s3://bucket/key`.

use std::io;
use std::path::Path;

use super::refusal;
use crate::error::ErrorKind;

const KEY_BYTES_MAX: usize = 1024;

/// Whether the path has a scheme, and so is not meant as a local one.
pub fn is_url(path: &Path) -> bool {
    let is_scheme = |text: &str| text.len() > 1 && text.bytes().all(|c| c.is_ascii_alphanumeric());
    path.to_string_lossy().split_once("://").is_some_and(|(scheme, _)| is_scheme(scheme))
}

/// The bucket and the key, which has no slash at either end.
pub(super) fn split(url: &Path) -> io::Result<(&str, &str)> {
    let refuse = |message| Err(refusal(ErrorKind::Config, message, "s3://BUCKET/PREFIX"));
    let Some(rest) = url.to_str().and_then(|text| text.strip_prefix("s3://")) else {
        return refuse("it is neither a local folder nor an s3:// address");
    };
    let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
    let key = key.trim_end_matches('/');
    let is_plain = |c: char| c.is_ascii_alphanumeric() || ".-_".contains(c);
    if !bucket.starts_with(char::is_alphanumeric) || !bucket.chars().all(is_plain) {
        return refuse("a bucket's name has only letters, digits, dots and hyphens");
    }
    let is_odd = |part: &str| matches!(part, "" | "." | "..") || part.contains(char::is_control);
    if !key.is_empty() && key.split('/').any(is_odd) {
        return refuse(
            "a prefix cannot hold a control character, or a part that is empty, . or ..",
        );
    }
    if key.len() > KEY_BYTES_MAX {
        return refuse("an object's key cannot be longer than 1,024 bytes");
    }
    Ok((bucket, key))
}

pub(super) fn join(dir: &str, name: &str) -> String {
    if dir.is_empty() { name.to_owned() } else { format!("{dir}/{name}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_a_bucket_and_a_tidy_key() {
        for (url, parts) in [("s3://b", ("b", "")), ("s3://b/x y/ü/", ("b", "x y/ü"))] {
            assert_eq!(split(Path::new(url)).unwrap(), parts);
        }
        let long = format!("s3://b/{}", "k".repeat(1025));
        for url in ["s3://", "s3:///x", "s3://../x", "s3://a@b/x", "s3://b//x", "gs://b", &long] {
            assert!(is_url(Path::new(url)) && split(Path::new(url)).is_err(), "{url}");
        }
        assert!(!is_url(Path::new("./s3://b")));
    }
}
