//! The disk through which a job reaches both local folders and object stores.

use std::path::PathBuf;
use std::sync::Arc;

#[cfg(feature = "s3")]
use super::object::s3::connect;
use super::object::{ObjectDisk, Sizes};
use crate::io::LocalDisk;

/// The disk for every path that one job uses, local or `s3://`. The job's threads must share it,
/// and no two jobs may.
pub fn job_disk() -> Arc<ObjectDisk> {
    job_disk_with_cache_in(std::env::temp_dir())
}

/// The same, with the local folder in which objects that are read in no order are cached.
pub(crate) fn job_disk_with_cache_in(dir: PathBuf) -> Arc<ObjectDisk> {
    // The token tells this job's ledger entries from those of every other.
    let mut token = [0; size_of::<u128>()];
    getrandom::fill(&mut token).expect("the kernel provides random numbers");
    let token = u128::from_le_bytes(token);
    Arc::new(ObjectDisk::new(Arc::new(LocalDisk), dir, token, Sizes::S3, connect))
}

#[cfg(not(feature = "s3"))]
fn connect(_bucket: &str) -> std::io::Result<Arc<dyn super::object::bucket::Bucket>> {
    use crate::error::{Error, ErrorKind};
    let error = Error::new(ErrorKind::Config, "this program was built without support for S3");
    Err(std::io::Error::other(error.with_hint("build it with the cargo feature `s3`")))
}

#[cfg(all(test, not(feature = "s3")))]
mod tests {
    use std::path::Path;

    use crate::error::ErrorKind;
    use crate::store::Folder;

    #[test]
    fn without_the_feature_an_address_is_refused_and_not_taken_for_a_folder() {
        let folder = Folder::new(super::job_disk(), Path::new("s3://bucket/state"), 256);
        let error = folder.create().unwrap_err();
        assert!(error.kind() == ErrorKind::Config && error.hint().unwrap().contains("`s3`"));
    }
}
