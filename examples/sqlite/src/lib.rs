//! A sink that inserts each record into SQLite exactly once.
//!
//! SQLite cannot hold a prepared transaction through a crash. So the first phase puts the rows into
//! the checkpoint itself, and the second inserts them in one transaction with a note of their batch. A
//! commit that is repeated finds the note, and inserts nothing. That suits up to some megabytes of rows
//! a checkpoint; for more, stage them in a table and keep only the batch's name in the checkpoint.

use std::path::PathBuf;

use resurge::{Error, ErrorKind, Result, Sink, SinkWriter, TaskInfo};
use rusqlite::{Connection, TransactionBehavior};
use serde::{Deserialize, Serialize};

const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS readings (sensor TEXT NOT NULL, value INTEGER NOT NULL);
    CREATE TABLE IF NOT EXISTS committed (task INTEGER PRIMARY KEY, run INTEGER, batch INTEGER);";
/// It changes a row only if the batch is later than the task's last.
const NOTE_BATCH: &str = "
    INSERT INTO committed VALUES (?1, ?2, ?3)
    ON CONFLICT (task) DO UPDATE SET run = ?2, batch = ?3 WHERE (run, batch) < (?2, ?3)";

/// A sensor and its value.
pub type Reading = (String, i64);

/// Writes to the database at this path. Start a new database with each new state folder, whose runs
/// count from 1 again.
pub struct SqliteSink(pub PathBuf);

/// What one task wrote between two checkpoints. It is also that task's writer.
#[derive(Serialize, Deserialize)]
pub struct Batch {
    task: usize,
    /// This rises with each start of the job, and `number` within it.
    run: u64,
    number: u64,
    rows: Vec<Reading>,
}

impl SqliteSink {
    fn connect(&self) -> rusqlite::Result<Connection> {
        let connection = Connection::open(&self.0)?;
        connection.execute_batch(TABLES).map(|()| connection)
    }

    fn insert(&self, batches: Vec<Batch>) -> rusqlite::Result<()> {
        let mut connection = self.connect()?;
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        for Batch { task, run, number, rows } in batches {
            if transaction.execute(NOTE_BATCH, (task, run, number))? == 1 {
                let mut insert =
                    transaction.prepare_cached("INSERT INTO readings VALUES (?1, ?2)")?;
                rows.into_iter().try_for_each(|row| insert.execute(row).map(drop))?;
            }
        }
        transaction.commit()
    }

    /// Of the kind `Io`, so that a commit is retried while the database is locked.
    fn error(&self, cause: rusqlite::Error) -> Error {
        let message = format!("cannot write to {}: {cause}", self.0.display());
        Error::new(ErrorKind::Io, message).with_source(cause)
    }
}

impl Sink for SqliteSink {
    type Record = Reading;
    type Pending = Batch;
    type Writer = Batch;

    fn recover(&self, pending: Option<Vec<Batch>>) -> Result<()> {
        if let Some(pending) = pending {
            return self.commit(pending);
        }
        // A new job's batches would pass for those that an older one has committed.
        let count =
            |it: Connection| it.query_row("SELECT count(*) FROM committed", (), |row| row.get(0));
        match self.connect().and_then(count).map_err(|cause| self.error(cause))? {
            0_u64 => Ok(()),
            _ => Err(Error::new(ErrorKind::Mismatch, "the database holds another job's output")
                .with_hint("that job's state folder, or a new database")),
        }
    }

    /// This has a thread of its own, so it may block.
    fn commit(&self, pending: Vec<Batch>) -> Result<()> {
        self.insert(pending).map_err(|cause| self.error(cause))
    }

    fn open(&self, task: &TaskInfo) -> Result<Batch> {
        Ok(Batch { task: task.index(), run: task.run(), number: 0, rows: Vec::new() })
    }
}

/// This runs on a core, so it only fills memory.
impl SinkWriter for Batch {
    type Record = Reading;
    type Pending = Self;

    fn write(&mut self, reading: Reading) -> Result<()> {
        self.rows.push(reading);
        Ok(())
    }

    fn prepare(&mut self) -> Result<Option<Self>> {
        self.number += 1;
        let rows = std::mem::take(&mut self.rows);
        Ok((!rows.is_empty()).then_some(Self { rows, ..*self }))
    }
}
