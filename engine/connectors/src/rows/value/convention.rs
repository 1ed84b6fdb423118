//! A habit of a file, which its first value that can be read only one way gives away.

/// What is known of one of a file's conventions: its decimal mark, date order or a currency.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Convention<T> {
    Unknown,
    /// This reader is searching the file for the answer, and has not found it yet.
    Searching,
    Known(T),
    /// The file was searched, and does not show the answer.
    NotShown,
}

pub(super) enum Doubt {
    Unknown,
    Ambiguous,
    /// The value can be read only in the way that the file does not use.
    Contrary,
}

impl<T: Copy> Convention<T> {
    /// Chooses between a value's two readings, which differ.
    pub(super) fn choose<V>(&mut self, readings: [(T, Option<V>); 2]) -> Result<V, Doubt>
    where
        T: PartialEq,
    {
        match (*self, readings) {
            (Self::Unknown, _) => Err(Doubt::Unknown),
            (Self::Known(known), [(way, first), (_, second)]) => {
                if way == known { first } else { second }.ok_or(Doubt::Contrary)
            }
            (_, [(way, Some(value)), (_, None)] | [(_, None), (way, Some(value))]) => {
                if *self == Self::Searching {
                    *self = Self::Known(way);
                }
                Ok(value)
            }
            _ => Err(Doubt::Ambiguous),
        }
    }

    pub(super) fn concluded(self) -> Self {
        if let Self::Known(_) = self { self } else { Self::NotShown }
    }
}
