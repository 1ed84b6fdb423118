//! How an error travels between processes. This keeps serde's traits off [`Error`] and its kind.

use serde::{Deserialize, Serialize};

use crate::error::{Error, ErrorKind};

#[derive(Serialize, Deserialize)]
#[serde(remote = "ErrorKind")]
enum SentKind {
    Config,
    Input,
    Io,
    Locked,
    Damaged,
    Mismatch,
    Codec,
    Panic,
    Cancelled,
    Peer,
    Other,
}

#[derive(Serialize, Deserialize)]
pub struct SentError {
    #[serde(with = "SentKind")]
    kind: ErrorKind,
    message: String,
    hint: Option<String>,
}

impl SentError {
    pub fn of(error: &Error) -> Self {
        Self { kind: error.kind(), message: error.to_string(), hint: error.hint().map(Into::into) }
    }

    pub fn into_error(self) -> Error {
        let error = Error::new(self.kind, self.message);
        match self.hint {
            Some(hint) => error.with_hint(hint),
            None => error,
        }
    }
}

/// For `#[serde(with)]` on an [`Error`].
pub(crate) mod sent_error {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::{Error, SentError};

    pub(crate) fn serialize<S: Serializer>(error: &Error, to: S) -> Result<S::Ok, S::Error> {
        SentError::of(error).serialize(to)
    }

    pub(crate) fn deserialize<'a, D: Deserializer<'a>>(from: D) -> Result<Error, D::Error> {
        SentError::deserialize(from).map(SentError::into_error)
    }
}

/// For `#[serde(with)]` on a result that may hold an [`Error`].
pub(crate) mod sent_result {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::{Error, SentError};

    pub(crate) fn serialize<T: Serialize, S: Serializer>(
        result: &Result<T, Error>,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        result.as_ref().map_err(SentError::of).serialize(to)
    }

    pub(crate) fn deserialize<'a, T: Deserialize<'a>, D: Deserializer<'a>>(
        from: D,
    ) -> Result<Result<T, Error>, D::Error> {
        Ok(Result::deserialize(from)?.map_err(SentError::into_error))
    }
}
