//! The user's choice among the files of a folder.

use std::path::Path;

use glob::{MatchOptions, Pattern};

use resurge_core::{Error, ErrorKind, Result};

#[derive(Clone, Default)]
pub(crate) struct Globs {
    pub included: Vec<Pattern>,
    pub excluded: Vec<Pattern>,
}

impl Globs {
    pub(crate) fn parse(glob: &str) -> Result<Pattern> {
        Pattern::new(glob.trim_start_matches("./").trim_end_matches('/')).map_err(|cause| {
            Error::new(ErrorKind::Config, format!("{glob:?} is not a glob: {}", cause.msg))
                .with_hint("one such as '*.csv' or '2024/**/app.log*'")
        })
    }

    /// `path` is an entry's path inside its input folder.
    pub(super) fn admit(&self, path: &Path, is_folder: bool) -> bool {
        let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
        let fits = |glob: &Pattern| {
            let name = path.file_name().filter(|_| !glob.as_str().contains('/'));
            glob.matches_with(&name.unwrap_or(path.as_os_str()).to_string_lossy(), options)
        };
        !self.excluded.iter().any(fits)
            && (is_folder || self.included.is_empty() || self.included.iter().any(fits))
    }
}
