//! The two-phase file sink: parts are written under hidden names and renamed by a commit.

mod folder;

use std::fmt;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{BlockingSink, Part, PartId};
use folder::Folder;
use resurge_core::{Error, ErrorKind, Record, Result};

type Format<T> = dyn Fn(<T as Record>::View<'_>, &mut Vec<u8>) -> Result<()> + Send + Sync;
type Test<T> = dyn Fn(&<T as Record>::View<'_>) -> bool + Send + Sync;

/// Writes records to `part-*` files in a folder, exactly once.
///
/// A file appears, whole, when a checkpoint covers it, and never changes. Files sorted by name hold
/// each key's records in order. One job at a time owns the folder, and a folder with parts that the
/// job's checkpoint does not account for is refused, unless the job goes back to a savepoint or an
/// older checkpoint. Those parts then stay, and their records are published again under new names.
///
/// ```
/// use resurge::connectors::{FileSink, Generator};
/// use resurge::{Config, Dataflow};
///
/// # let scratch = tempfile::tempdir().unwrap();
/// # let out = scratch.path();
/// let files = FileSink::<u64>::json_lines(out).divert("odd", |number| number % 2 == 1);
/// let flow = Dataflow::new("odd and even");
/// flow.source("numbers", Generator::new(100, |n| n)).sink("files", files);
/// flow.start(Config::default().state_dir(out.join(".state")))?.wait()?;
/// assert!(out.join("odd").is_dir());
/// # Ok::<(), resurge::Error>(())
/// ```
pub struct FileSink<T: Record> {
    folder: Folder,
    format: Arc<Format<T>>,
    /// For each subfolder, the test that sends a record there.
    diversions: Vec<Arc<Test<T>>>,
    /// The header of the folder's own parts, and then that of each subfolder's.
    headers: Vec<Vec<u8>>,
}

impl<T: Record> FileSink<T> {
    /// A sink whose files end in `.extension` and hold whatever `format` appends for each record.
    pub fn new(
        folder: impl Into<PathBuf>,
        extension: &str,
        format: impl Fn(T::View<'_>, &mut Vec<u8>) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        let folder = Folder::new(folder.into(), extension);
        Self { folder, format: Arc::new(format), diversions: Vec::new(), headers: vec![Vec::new()] }
    }

    /// Begins each part with `header`. After [`divert`](Self::divert), this is for that subfolder.
    #[must_use]
    pub fn header(mut self, header: impl Into<Vec<u8>>) -> Self {
        self.headers[self.diversions.len()] = header.into();
        self
    }

    /// Sends the records that pass `test` to a subfolder, which appears with its first part. The
    /// first diversion that matches wins. Keep their order when a job resumes.
    #[must_use]
    pub fn divert(
        mut self,
        subfolder: &str,
        test: impl Fn(&T::View<'_>) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.folder.add_subfolder(subfolder);
        self.diversions.push(Arc::new(test));
        self.headers.push(Vec::new());
        self
    }
}

impl<T: Serialize + DeserializeOwned + 'static> FileSink<T> {
    /// A sink that writes each record as a line of JSON, to `part-*.jsonl`.
    pub fn json_lines(folder: impl Into<PathBuf>) -> Self {
        Self::new(folder, "jsonl", |record: T, to| {
            serde_json::to_writer(&mut *to, &record).map_err(|cause| {
                let name = std::any::type_name::<T>();
                Error::new(ErrorKind::Codec, format!("cannot write {name} as JSON: {cause}"))
            })?;
            to.push(b'\n');
            Ok(())
        })
    }
}

impl<T: Record> Clone for FileSink<T> {
    fn clone(&self) -> Self {
        Self {
            folder: self.folder.clone(),
            format: Arc::clone(&self.format),
            diversions: self.diversions.clone(),
            headers: self.headers.clone(),
        }
    }
}

impl<T: Record> fmt::Debug for FileSink<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FileSink").field("folder", &self.folder.root()).finish_non_exhaustive()
    }
}

/// A part under its hidden name.
pub struct PendingFile {
    file: File,
    path: PathBuf,
}

impl<T: Record> BlockingSink for FileSink<T> {
    type Record = T;
    type Draft = PendingFile;

    fn outputs(&self) -> usize {
        1 + self.diversions.len()
    }

    fn output_of(&self, record: &T::View<'_>) -> usize {
        self.diversions.iter().position(|test| test(record)).map_or(0, |index| 1 + index)
    }

    fn run_number(&self, run: u64) -> u64 {
        self.folder.run_number(run)
    }

    fn header_of(&self, output: usize) -> &[u8] {
        &self.headers[output]
    }

    fn format(&self, record: T::View<'_>, to: &mut Vec<u8>) -> Result<()> {
        (self.format)(record, to)
    }

    fn begin(&self, id: PartId) -> Result<PendingFile> {
        let path = self.folder.pending_path(id);
        let file = File::create_new(&path).map_err(|cause| Error::io("create", &path, cause))?;
        Ok(PendingFile { file, path })
    }

    fn append(&self, draft: &mut PendingFile, bytes: &[u8]) -> Result<()> {
        draft.file.write_all(bytes).map_err(|cause| Error::io("write", &draft.path, cause))
    }

    fn seal(&self, draft: PendingFile) -> Result<()> {
        draft.file.sync_data().map_err(|cause| Error::io("sync", &draft.path, cause))?;
        self.folder.sync()
    }

    fn publish(&self, parts: &[Part]) -> Result<()> {
        self.folder.publish(parts)
    }

    fn lock(&self) -> Result<()> {
        self.folder.take_lock()
    }

    fn restore(&self, parts: Option<&[Part]>) -> Result<()> {
        self.folder.restore(parts)
    }
}
