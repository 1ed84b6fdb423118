//! Turns the client's errors into short ones with a remedy.
//!
//! The client keeps an answer's status and body to itself, so they are read from its text.

use std::error::Error as _;
use std::io;

use object_store::Error as Failure;

use crate::error::{Error, ErrorKind};

pub fn is_past_the_end(failure: &Failure) -> bool {
    status(&failure.to_string()).is_some_and(|status| status.starts_with("416"))
}

/// Whether a request or its answer was cut short, as opposed to the client's having given up.
pub fn broke_off(failure: &Failure) -> bool {
    let text = failure.to_string();
    match status(&text) {
        // S3 gives these the status 400, which the client takes to be final.
        Some(_) => matches!(element(&text, "Code"), Some("RequestTimeout" | "IncompleteBody")),
        None => matches!(failure, Failure::Generic { .. }) && !text.contains(" retries"),
    }
}

pub fn explain(failure: Failure) -> io::Error {
    use io::ErrorKind::{AlreadyExists, NotFound, Other, PermissionDenied, Unsupported};
    let text = failure.to_string();
    let (code, status) = (element(&text, "Code"), status(&text));
    let region = Some("set AWS_REGION to the bucket's region");
    let (kind, hint) = match (code.unwrap_or_default(), &failure) {
        // It is a 404 too, and must not pass for a missing file.
        ("NoSuchBucket", _) => (Other, Some("create the bucket, or correct its name")),
        ("NotImplemented", _) | (_, Failure::NotImplemented { .. }) => (Unsupported, None),
        (_, Failure::NotFound { .. }) => (NotFound, None),
        (_, Failure::AlreadyExists { .. }) => (AlreadyExists, None),
        ("InvalidAccessKeyId" | "SignatureDoesNotMatch" | "ExpiredToken" | "InvalidToken", _) => (
            PermissionDenied,
            Some("check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_SESSION_TOKEN"),
        ),
        ("RequestTimeTooSkewed", _) => (PermissionDenied, Some("set this machine's clock")),
        ("AccessDenied", _) | (_, Failure::PermissionDenied { .. }) => (
            PermissionDenied,
            Some("allow ListBucket, GetObject, PutObject, DeleteObject and AbortMultipartUpload"),
        ),
        ("SlowDown", _) => (Other, Some("take checkpoints less often")),
        ("AuthorizationHeaderMalformed" | "IllegalLocationConstraintException", _) => {
            (Other, region)
        }
        _ if text.contains("redirect without LOCATION") => (Other, region),
        _ if status.is_none() => (Other, Some("check AWS_ENDPOINT_URL and the network")),
        _ => (Other, None),
    };
    let message = match (code, status) {
        (Some(code), _) => {
            format!("the store says {code}: {}", element(&text, "Message").unwrap_or_default())
        }
        (None, Some(status)) => format!("the store says {status}"),
        (None, None) => {
            let root = std::iter::successors(failure.source(), |&cause| cause.source()).last();
            let root = root.map_or_else(|| text.clone(), ToString::to_string);
            origin(&text).map_or_else(|| root.clone(), |origin| format!("{origin}: {root}"))
        }
    };
    let error = Error::new(ErrorKind::Io, message.replace(char::is_control, " "));
    io::Error::new(kind, hint.into_iter().fold(error, Error::with_hint))
}

fn element<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    Some(text.split_once(&format!("<{name}>"))?.1.split_once('<')?.0)
}

/// Such as "503 Service Unavailable".
fn status(text: &str) -> Option<&str> {
    text.split_once("non-2xx status code: ")?.1.split(':').next()
}

/// The host and port that the request went to.
fn origin(text: &str) -> Option<&str> {
    text.split_once("://")?.1.split(['/', ' ']).next()?.rsplit('@').next()
}
