//! What a job's handle asks of the job and waits for, through any restarts.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use super::control::links::JobLinks;
use super::messages::{Report, Request, TaskMessage};
use super::status::Status;
use crate::error::{Error, ErrorKind, Result};
use crate::operator::StateQuery;
use crate::record::Key;
use crate::store::CheckpointInfo;

/// How often a wait for a task looks whether its attempt has ended.
pub(super) const RECHECK: Duration = Duration::from_millis(10);
/// How long to wait before posting again to a full mailbox.
const REPOST_AFTER: Duration = Duration::from_micros(200);

/// Unlike the handle, it can be sent to another thread to wait there.
#[derive(Clone)]
pub(super) struct Requests {
    pub status: Arc<Status>,
}

impl Requests {
    pub(super) fn checkpoint(&self, savepoint: Option<PathBuf>) -> Result<CheckpointInfo> {
        self.request(savepoint, false).unwrap_or_else(|| Err(self.ended()))
    }

    pub(super) fn stop(&self) -> Result<()> {
        self.request(None, true).transpose()?;
        self.join()
    }

    pub(super) fn stop_with_savepoint(&self, dir: PathBuf) -> Result<CheckpointInfo> {
        let info = self.request(Some(dir), true).unwrap_or_else(|| Err(self.ended()))?;
        self.join().map(|()| info)
    }

    pub(super) fn state<K, S: 'static, R: Send + 'static>(
        &self,
        operator: &str,
        key: &K,
        read: Arc<impl Fn(&S) -> R + Send + Sync + 'static>,
    ) -> Result<Option<R>>
    where
        K: Key + ToOwned<Owned: Send> + ?Sized,
    {
        while self.status.await_end(Duration::ZERO).is_none() {
            let (query, answer) = StateQuery::new(key, read.clone())?;
            let find = |links: &JobLinks| -> Result<_> {
                Ok((links.owner(operator, query.hash)?.address.clone(), links.job_counters.clone()))
            };
            let (task, attempt) = self.status.with_links(find)?;
            let mut unsent = Some(TaskMessage::Query(Box::new(query)));
            while self.status.is_current(&attempt) {
                unsent = unsent.and_then(|message| task.post(message).err());
                match answer.recv_timeout(if unsent.is_some() { REPOST_AFTER } else { RECHECK }) {
                    Ok(answer) => return answer,
                    Err(RecvTimeoutError::Timeout) => {}
                    Err(RecvTimeoutError::Disconnected) => break,
                }
            }
            self.status.await_restart(&attempt);
        }
        Err(self.ended())
    }

    /// Asks one attempt after another until it has an answer. `None` if the job ended first.
    fn request(&self, savepoint: Option<PathBuf>, stop: bool) -> Option<Result<CheckpointInfo>> {
        loop {
            let (sender, answer) = mpsc::channel();
            let reply = Box::new(move |answer| drop(sender.send(answer)));
            let request = Request { savepoint: savepoint.clone(), stop, reply };
            let attempt = self.status.with_links(|links| {
                links.reporter.send(Report::Requested(request));
                links.job_counters.clone()
            });
            let answer = answer.recv().ok();
            // A stop counts only if the job then ends. It may yet fail, and restart.
            let is_settled = answer.as_ref().is_some_and(|answer| !stop || answer.is_err());
            if is_settled || !self.status.await_restart(&attempt) {
                self.status.await_listener();
                return answer;
            }
        }
    }

    pub(super) fn join(&self) -> Result<()> {
        self.status.await_end(Duration::MAX).expect("it has ended")
    }

    pub(super) fn ended(&self) -> Error {
        self.join()
            .err()
            .unwrap_or_else(|| Error::new(ErrorKind::Other, "the job has already ended"))
    }
}
