//! The one error type: what happened, where, and what to do about it.

use std::any::Any;
use std::error::Error as StdError;
use std::panic::AssertUnwindSafe;
use std::path::Path;
use std::sync::Arc;
use std::{fmt, io};

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What kind of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The job or its settings cannot work as given.
    Config,
    /// The input is missing or malformed, or passes a limit.
    Input,
    /// The operating system refused or failed an operation.
    Io,
    /// Another run owns the state folder.
    Locked,
    /// A stored file is missing, truncated or fails its checksum.
    Damaged,
    /// The stored state belongs to another job or input.
    Mismatch,
    /// A value could not be encoded or decoded.
    Codec,
    /// The job's own code panicked.
    Panic,
    /// The job was cancelled.
    Cancelled,
    /// Another of the job's processes has died, or cannot be reached.
    Peer,
    /// Anything else.
    Other,
}

/// A failure, with a message for people and perhaps a hint at the remedy.
///
/// ```
/// use resurge::{Error, ErrorKind};
///
/// let error = Error::new(ErrorKind::Input, "order 7 has no price").with_hint("add one");
/// assert_eq!(error.to_string(), "order 7 has no price");
/// assert_eq!((error.kind(), error.hint()), (ErrorKind::Input, Some("add one")));
/// ```
#[derive(Clone)]
pub struct Error(Box<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    message: String,
    hint: Option<String>,
    /// Nothing changes it, so an error stays safe to keep across a panic.
    source: Option<Arc<AssertUnwindSafe<Cause>>>,
}

type Cause = Box<dyn StdError + Send + Sync>;

impl Error {
    /// An error whose message says what happened and where.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Details { kind, message: message.into(), hint: None, source: None }))
    }

    /// Adds what to try next.
    #[must_use]
    pub fn with_hint(mut self, hint: impl Into<String>) -> Self {
        self.0.hint = Some(hint.into());
        self
    }

    /// Keeps the error that led to this one, for [`source`](StdError::source). It stays in the process
    /// in which it arose.
    #[must_use]
    pub fn with_source(mut self, source: impl Into<Box<dyn StdError + Send + Sync>>) -> Self {
        self.0.source = Some(Arc::new(AssertUnwindSafe(source.into())));
        self
    }

    /// For an error of any type that the job's own code gives.
    #[cold]
    pub(crate) fn of_cause(cause: Cause) -> Self {
        match cause.downcast::<Self>().map_err(|other| other.downcast::<io::Error>()) {
            Ok(own) => *own,
            Err(Ok(io)) => Self::of_io(io.to_string(), *io),
            Err(Err(other)) => Self::new(ErrorKind::Other, other.to_string()).with_source(other),
        }
    }

    /// A failed file operation: "cannot `action` `path`: `cause`".
    #[cold]
    pub fn io(action: &str, path: &Path, cause: io::Error) -> Self {
        Self::of_io(format!("cannot {action} {}: {cause}", path.display()), cause)
    }

    fn of_io(message: String, cause: io::Error) -> Self {
        if let Some(own) = cause.get_ref().and_then(|inner| inner.downcast_ref::<Self>()) {
            return Self(Box::new(Details { message, ..*own.0.clone() }));
        }
        let (kind, code) = (cause.kind(), cause.raw_os_error());
        let error = Self::new(ErrorKind::Io, message).with_source(cause);
        match kind {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                error.with_hint("free some space on that disk, then start the job again")
            }
            io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem => {
                error.with_hint("check the permissions, or choose another place")
            }
            _ if code == Some(libc::EMFILE) => {
                error.with_hint("a higher limit on open files (ulimit -n), or a lower parallelism")
            }
            _ => error,
        }
    }

    #[cold]
    pub(crate) fn damaged(path: &Path, cause: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Damaged, format!("{} is damaged: {cause}", path.display())).with_hint(
            "put back a good copy of the file; or go back to an older checkpoint-N in that folder, \
             which repeats output; or start over with new state and output folders",
        )
    }

    /// Puts the effect that this error had in front of its message.
    pub(crate) fn within(mut self, effect: impl fmt::Display) -> Self {
        self.0.message = format!("{effect}: {}", self.0.message);
        self
    }

    /// Says where a value could not be encoded or decoded, which the codec itself does not know.
    pub(crate) fn of_codec_in(self, place: impl fmt::Display) -> Self {
        if self.kind() == ErrorKind::Codec { self.within(format_args!("in {place}")) } else { self }
    }

    #[cold]
    pub(crate) fn lost_peer(peer: &str, cause: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Peer, format!("lost {peer}: {cause}"))
            .with_hint("start all the processes again; they resume from the last checkpoint")
    }

    pub(crate) fn cancelled() -> Self {
        Self::new(ErrorKind::Cancelled, "the job was cancelled")
    }

    /// Runs the job's own code, and turns a panic in it into an error.
    pub(crate) fn catch<T>(place: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
        std::panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
            Err(Self::of_panic(&*panic).within(format_args!("{place} panicked")))
        })
    }

    /// What a panic said.
    #[cold]
    pub(crate) fn of_panic(panic: &(dyn Any + Send)) -> Self {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
        panic.downcast_ref().cloned().unwrap_or_else(|| Self::new(ErrorKind::Panic, text))
    }

    /// Lets a panic go on to the [`catch`](Self::catch) that knows its place, with more said of it.
    #[cold]
    pub(crate) fn resume_panic(panic: &(dyn Any + Send), more: &str, hint: &str) -> ! {
        let mut error = Self::of_panic(panic).with_hint(hint);
        error.0.message += more;
        std::panic::resume_unwind(Box::new(error))
    }

    /// What kind of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// What to try next, if anything is known to help.
    pub fn hint(&self) -> Option<&str> {
        self.0.hint.as_deref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

/// This form is for people too, because a `main` that returns an error prints it.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({:?})", self.0.message, self.0.kind)?;
        self.hint().map_or(Ok(()), |hint| write!(f, "\n  try: {hint}"))
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.0.source.as_ref().map(|source| &*source.0 as _)
    }
}

/// Lets `?` pass an I/O error on. [`Error::io`] also says which file it was about.
///
/// It needs the `io-error` feature, because with it the compiler no longer infers the error type of
/// some closures in programs that were written without it.
#[cfg(feature = "io-error")]
impl From<io::Error> for Error {
    #[cold]
    fn from(cause: io::Error) -> Self {
        Self::of_io(cause.to_string(), cause)
    }
}
