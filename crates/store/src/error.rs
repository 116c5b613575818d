use std::io;
use std::path::PathBuf;

use crate::{FORMAT_VERSION, keys};

/// Why the store could not be opened, read or written.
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
    /// The database does not hold what was written to it.
    #[error(
        "the database is damaged: {0}. Cordon will not serve from it, and has not tried to mend \
         it. Either move the folder `db` out of data_dir and run `cordon restore BACKUP`, or run \
         `cordon repair --accept-loss` to go on with what can still be read"
    )]
    Damaged(String),
    /// A backup or a database that is not Cordon's, or not whole.
    #[error("{0}")]
    Unusable(String),
    #[error("{0}")]
    Io(io::Error),
}

impl StoreError {
    pub(crate) fn damaged_record(key: &[u8], problem: &str) -> Self {
        Self::Damaged(format!("the record {} {problem}", describe_key(key)))
    }
}

/// Its kind, and the rest in hexadecimal.
pub(crate) fn describe_key(key: &[u8]) -> String {
    format!("{}:{}", keys::kind(key).escape_ascii(), hex::encode(key.get(1..).unwrap_or_default()))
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
            sled::Error::Io(error) if error.kind() != io::ErrorKind::UnexpectedEof => error.into(),
            other => Self::Damaged(format!("sled cannot read its files ({other})")),
        }
    }
}
