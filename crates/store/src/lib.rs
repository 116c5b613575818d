//! Everything that Cordon keeps: records in sled, and uploads in the spool.
//!
//! Records change only through [`Store::commit`], and no read sees a change before it is on disk.

mod backup;
mod check;
mod commit;
mod database;
mod error;
mod file_record;
mod files;
mod format;
mod index;
mod key_cache;
mod keys;
mod list;
mod spool;
mod store;
mod transaction;
mod view;

pub use backup::{BackupSummary, restore};
pub use check::CheckReport;
pub use commit::{Commit, Idempotency, Outcome, Refusal};
pub use error::StoreError;
pub use files::{ADMIN_TOKEN_FILE, CERT_FILE, KEY_FILE, create_private_dir, write_private};
pub use format::FORMAT_VERSION;
pub use index::OutboxEntry;
pub use list::{ScanFilter, ScanPage};
pub use spool::{Content, Spool, SpoolWriter};
pub use store::Store;
