//! The handle's methods for async callers.

use std::borrow::Borrow;
use std::path::PathBuf;
use std::sync::Arc;

use super::job::Job;
use super::requests::Requests;
use crate::error::{Error, Result};
use crate::record::Key;
use crate::store::CheckpointInfo;

/// # In tokio
///
/// These need the `tokio` feature, and must be awaited inside a runtime. Each does what the method of
/// the same name without `_async` does. A request is carried out even if its future is dropped.
impl Job {
    /// Waits for the job's end. It is safe to drop, as in a `select!`, and to call again.
    pub async fn wait_async(&self) -> Result<()> {
        self.requests.status.ended().await
    }

    /// Takes a checkpoint, and waits until its output is published.
    pub async fn checkpoint_async(&self) -> Result<CheckpointInfo> {
        self.off_thread(|requests| requests.checkpoint(None)).await
    }

    /// Takes a checkpoint and copies it into `dir`.
    pub async fn savepoint_async(&self, dir: impl Into<PathBuf>) -> Result<CheckpointInfo> {
        let dir = dir.into();
        self.off_thread(|requests| requests.checkpoint(Some(dir))).await
    }

    /// Takes a last checkpoint, and waits for the job's end.
    pub async fn stop_async(&self) -> Result<()> {
        self.off_thread(Requests::stop).await
    }

    /// Gives what `read` makes of one key's state.
    pub async fn state_async<K, S: 'static, R: Send + 'static>(
        &self,
        operator: &str,
        key: &K,
        read: impl Fn(&S) -> R + Send + Sync + 'static,
    ) -> Result<Option<R>>
    where
        K: Key + ToOwned<Owned: Send> + ?Sized,
    {
        let (operator, key, read) = (operator.to_owned(), key.to_owned(), Arc::new(read));
        self.off_thread(move |requests| requests.state(&operator, Borrow::<K>::borrow(&key), read))
            .await
    }

    async fn off_thread<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Requests) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let requests = self.requests.clone();
        let done = tokio::task::spawn_blocking(move || work(&requests)).await;
        done.map_err(|cause| Error::of_cause(cause.into()))?
    }
}
