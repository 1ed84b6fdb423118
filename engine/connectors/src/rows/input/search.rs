//! Finds a file's decimal mark, date order or currency, from its first value that shows it.

use super::Input;
use crate::rows::RowSource;
use crate::rows::batch::RowBatch;
use crate::rows::files::Position;
use crate::rows::notices::Topic;
use crate::rows::open_file::OpenFile;
use crate::rows::syntax::HEAD_BYTES;
use crate::rows::text::read_error;
use crate::rows::value::{Cells, Question};
use resurge_core::{ErrorKind, Result};

impl<'a> Input<'a> {
    /// The search starts at the top, so that the answer is the same wherever a job resumes.
    pub(super) fn search(&mut self, question: Question) -> Result<()> {
        let quiet = self.source.without_notices();
        let found = self.search_in(self.file.clone(), &quiet, question)?;
        self.reader.cells.learn(question, &found)?;
        if self.followed.is_some() && self.text.is_plain() && found.has_found_decimal_comma() {
            self.warn_of_presumed_points(&quiet)?;
        }
        Ok(())
    }

    /// A file that has grown may show its decimal comma only after `1.234` has been read.
    fn warn_of_presumed_points(&self, quiet: &RowSource) -> Result<()> {
        let (path, read) = (&*self.file.path, self.position.read);
        let earlier = self.file.clone().limited(self.text.leading_nuls + read.bytes);
        let Some(earlier) = earlier.map_err(|it| read_error(path, it))? else { return Ok(()) };
        let found = self.search_in(earlier, quiet, Question::DecimalMark)?;
        if found.is_searching() && found.may_presume() {
            let text = format!(
                "warning: {} has decimal commas, but up to line {} a number such as 1.234 may have \
                 been read with a decimal point; a new job with --decimal reads all alike",
                path.display(),
                read.lines
            );
            self.source.notices.tell(Topic::Miscount, text);
        }
        Ok(())
    }

    fn search_in<'q>(
        &self,
        file: OpenFile,
        quiet: &'q RowSource,
        question: Question,
    ) -> Result<Cells<'q>>
    where
        'a: 'q,
    {
        let start = Position::start_of_path(&file.path);
        let mut searcher = Input::open(start, file, quiet, self.end_check)?;
        searcher.reader.keeps_bad_rows = true;
        searcher.reader.cells.begin_search(question);
        let mut batch = RowBatch::default();
        let mut last_byte = u64::MAX;
        while searcher.reader.cells.is_searching() && searcher.position.read.bytes < last_byte {
            (self.end_check)()?;
            match searcher.fill(&mut batch) {
                Ok(true) => {}
                Err(error) if error.kind() != ErrorKind::Input || self.file.was_truncated() => {
                    return Err(error);
                }
                // Reading will report a broken row when it gets there.
                Ok(false) | Err(_) => break,
            }
            // Limit the search, so that a file whose numbers all have three decimals is not read
            // twice.
            if searcher.reader.cells.may_presume() {
                last_byte = last_byte.min(searcher.position.read.bytes + HEAD_BYTES as u64);
            }
        }
        Ok(searcher.reader.cells)
    }
}
