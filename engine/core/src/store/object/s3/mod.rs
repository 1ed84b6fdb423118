//! A bucket on a real server, through `object_store`. Its runtime stays on threads of its own.

mod errors;
mod retry;
mod settings;

use std::io;
use std::ops::Range;
use std::sync::{Arc, mpsc};

use bytes::Bytes;
use object_store::aws::AmazonS3;
use object_store::multipart::{MultipartStore, PartId};
use object_store::path::Path;
use object_store::{GetOptions, ObjectStore, ObjectStoreExt, PutMode};
use tokio::runtime::{Builder, Runtime};

use super::bucket::{Bucket, Piece, Reply};

/// The client's threads only sign, encrypt and copy. Waiting for a response takes no thread.
const THREADS_MAX: usize = 4;
/// Stands for the size of a listing, and of an upload's list of parts.
const LISTING_BYTES: u64 = 1 << 20;

struct S3 {
    client: AmazonS3,
    attempts_max: u32,
    /// `None` only while this is being dropped.
    runtime: Option<Runtime>,
}

/// Opens a bucket with the settings in the `AWS_*` variables. It sends no request yet.
pub(crate) fn connect(bucket: &str) -> io::Result<Arc<dyn Bucket>> {
    // Installing fails if the program has already chosen a provider, which is then used.
    #[allow(deprecated, reason = "ring lacks only post-quantum key exchange, and builds quickly")]
    drop(rustls::crypto::ring::default_provider().install_default());
    let variables = std::env::vars_os();
    let variables = variables
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    let variables = variables.collect();
    let client = settings::client(bucket, &variables)?;
    let attempts_max = settings::attempts_max(&variables)?;
    let threads = std::thread::available_parallelism()?.get().min(THREADS_MAX);
    let mut runtime = Builder::new_multi_thread();
    let runtime = runtime.worker_threads(threads).thread_name("resurge-s3").enable_all().build()?;
    Ok(Arc::new(S3 { client, attempts_max, runtime: Some(runtime) }))
}

impl S3 {
    fn start<T: Send + 'static, F>(
        &self,
        key: &str,
        bytes: u64,
        request: impl Fn(AmazonS3, Path) -> F + Send + 'static,
    ) -> Reply<T>
    where
        F: Future<Output = object_store::Result<T>> + Send + 'static,
    {
        let (client, path, attempts_max) =
            (self.client.clone(), Path::parse(key), self.attempts_max);
        let attempts = async move {
            retry::with_retries(attempts_max, bytes, path?, move |path| {
                request(client.clone(), path)
            })
            .await
        };
        // Wait on a channel, because `block_on` panics on a thread of the user's own runtime.
        let (answer, answered) = mpsc::sync_channel(1);
        if let Some(runtime) = &self.runtime {
            runtime.spawn(async move { drop(answer.send(attempts.await)) });
        }
        Box::new(move || match answered.recv() {
            Ok(result) => result.map_err(errors::explain),
            Err(_) => Err(io::Error::other("the S3 client gave up without an answer")),
        })
    }
}

impl Bucket for S3 {
    fn get(&self, key: &str, Range { start, end }: Range<u64>) -> Reply<Piece> {
        self.start(key, end - start, move |client, path| async move {
            match client.get_opts(&path, GetOptions::new().with_range(Some(start..end))).await {
                Ok(got) => Ok(Piece { object_bytes: got.meta.size, bytes: got.bytes().await? }),
                Err(error) if errors::is_past_the_end(&error) => {
                    Ok(Piece { bytes: Bytes::new(), object_bytes: start })
                }
                Err(error) => Err(error),
            }
        })
    }

    fn create(&self, key: &str, bytes: Bytes) -> Reply<()> {
        self.start(key, bytes.len() as u64, move |client, path| {
            let payload = bytes.clone().into();
            async move { client.put_opts(&path, payload, PutMode::Create.into()).await.map(drop) }
        })
    }

    fn list(&self, dir: &str) -> Reply<Vec<(String, u64)>> {
        self.start(dir, LISTING_BYTES, |client, path| async move {
            let objects = client.list_with_delimiter(Some(&path)).await?.objects.into_iter();
            // Consoles mark a folder with an empty object of its name.
            let objects = objects.filter(|object| object.location != path);
            Ok(objects.filter_map(|it| Some((it.location.filename()?.into(), it.size))).collect())
        })
    }

    fn delete(&self, key: &str) -> Reply<()> {
        self.start(key, 0, |client, path| async move {
            match client.delete(&path).await {
                Err(object_store::Error::NotFound { .. }) => Ok(()),
                deleted => deleted,
            }
        })
    }

    fn begin_upload(&self, key: &str) -> Reply<String> {
        self.start(key, 0, |client, path| async move { client.create_multipart(&path).await })
    }

    fn put_part(&self, key: &str, upload: &str, index: usize, bytes: Bytes) -> Reply<String> {
        let upload = upload.to_owned();
        self.start(key, bytes.len() as u64, move |client, path| {
            let (upload, payload) = (upload.clone(), bytes.clone().into());
            async move { Ok(client.put_part(&path, &upload, index, payload).await?.content_id) }
        })
    }

    fn complete_upload(&self, key: &str, upload: &str, tags: Vec<String>) -> Reply<()> {
        let upload = upload.to_owned();
        let parts: Vec<_> = tags.into_iter().map(|content_id| PartId { content_id }).collect();
        self.start(key, LISTING_BYTES, move |client, path| {
            let (upload, parts) = (upload.clone(), parts.clone());
            async move { client.complete_multipart(&path, &upload, parts).await.map(drop) }
        })
    }

    fn abort_upload(&self, key: &str, upload: &str) -> Reply<()> {
        let upload = upload.to_owned();
        self.start(key, 0, move |client, path| {
            let upload = upload.clone();
            async move { client.abort_multipart(&path, &upload).await }
        })
    }
}

impl Drop for S3 {
    /// Dropping the runtime would wait for it, which panics on a thread of the user's own runtime.
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
