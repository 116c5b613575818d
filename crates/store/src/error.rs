use std::io;
use std::path::PathBuf;

use crate::FORMAT_VERSION;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error(
        "{0} is in use by another Cordon process. Stop that one, or give this one its own data_dir"
    )]
    InUse(PathBuf),
    #[error(
        "the data has format version {0}, but this Cordon reads up to {FORMAT_VERSION}. \
         Run the release that wrote it, or a later one"
    )]
    NewerFormat(u32),
    #[error("{0} already holds a database. Restore into an empty data_dir")]
    NotEmpty(PathBuf),
    #[error("{0} holds no Cordon database")]
    Missing(PathBuf),
    #[error("the disk is full")]
    DiskFull,
    #[error("the database is closed after a failed write")]
    Closed,
    #[error("damaged data: {0}")]
    Damaged(String),
    #[error("{0}")]
    Io(io::Error),
}

impl From<io::Error> for StoreError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Self::DiskFull,
            _ => Self::Io(error),
        }
    }
}

impl From<sled::Error> for StoreError {
    fn from(error: sled::Error) -> Self {
        match error {
            sled::Error::Io(error) => error.into(),
            other => Self::Damaged(other.to_string()),
        }
    }
}
