//! Turns the client's errors into short ones with a remedy.
//!
//! The client does not expose a response's status and body, so they are read from the error's text.

use std::error::Error as _;
use std::io;

use object_store::Error as Failure;

use crate::error::{Error, ErrorKind};

/// The codes with which S3 and its credential services ask for another try, under a status of 400.
const PASSING_CODES: [&str; 9] = [
    "RequestTimeout",
    "IncompleteBody",
    "SlowDown",
    "Throttling",
    "ThrottlingException",
    "RequestThrottled",
    "RequestLimitExceeded",
    "TooManyRequestsException",
    "BandwidthLimitExceeded",
];
const WRONG_REGION: &str = "redirect without LOCATION";

pub(super) fn is_past_the_end(failure: &Failure) -> bool {
    status(&failure.to_string()).is_some_and(|status| status.starts_with("416"))
}

pub(super) fn is_unanswered(failure: &Failure) -> bool {
    status(&failure.to_string()).is_none()
}

/// Whether the same request may succeed later.
pub(super) fn is_transient(failure: &Failure) -> bool {
    let text = failure.to_string();
    match status(&text).and_then(|status| status.get(..3)?.parse().ok()) {
        Some(501) => false,
        Some(408 | 429 | 500..=599) => true,
        Some(_) => matches!(element(&text, "Code"), Some(code) if PASSING_CODES.contains(&code)),
        // There was no response or half of one, or an upload's completion failed after its status
        // 200.
        None => matches!(failure, Failure::Generic { .. }) && !text.contains(WRONG_REGION),
    }
}

/// The innermost of the client's nested errors.
pub(super) fn root_cause(failure: &Failure) -> String {
    let root = std::iter::successors(failure.source(), |&cause| cause.source()).last();
    root.map_or_else(|| failure.to_string(), ToString::to_string)
}

pub(super) fn explain(failure: Failure) -> io::Error {
    use io::ErrorKind::{AlreadyExists, NotFound, Other, PermissionDenied, Unsupported};
    let text = failure.to_string();
    let (code, status) = (element(&text, "Code"), status(&text));
    let region = Some("set AWS_REGION to the bucket's region");
    let (kind, hint) = match (code.unwrap_or_default(), &failure) {
        // A missing bucket is a 404 too, and must not pass for a missing file.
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
        _ if text.contains(WRONG_REGION) => (Other, region),
        (_, Failure::InvalidPath { .. }) => {
            (Other, Some("a prefix that holds no object with such a name"))
        }
        _ if status.is_none() && root_cause(&failure).contains("certificate") => {
            (Other, Some("check AWS_ENDPOINT_URL, or trust its certificate with AWS_CA_BUNDLE"))
        }
        _ if status.is_none() => (Other, Some("check AWS_ENDPOINT_URL and the network")),
        _ => (Other, None),
    };
    let message = match (code, status) {
        (Some(code), _) => {
            format!("the store says {code}: {}", element(&text, "Message").unwrap_or_default())
        }
        (None, Some(status)) => format!("the store says {status}"),
        (None, None) => {
            let root = root_cause(&failure);
            origin(&text).map_or_else(|| root.clone(), |origin| format!("{origin}: {root}"))
        }
    };
    let error = Error::new(ErrorKind::Io, message.replace(char::is_control, " "));
    match hint {
        Some(hint) => io::Error::new(kind, error.with_hint(hint)),
        None => io::Error::new(kind, error),
    }
}

fn element<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    Some(text.split_once(&format!("<{name}>"))?.1.split_once('<')?.0)
}

/// The response's status, such as "503 Service Unavailable".
fn status(text: &str) -> Option<&str> {
    text.split_once("non-2xx status code: ")?.1.split(':').next()
}

/// The host and port that the request went to.
fn origin(text: &str) -> Option<&str> {
    text.split_once("://")?.1.split(['/', ' ']).next()?.rsplit('@').next()
}
