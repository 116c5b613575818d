//! Everything that Cordon keeps: records in sled, and uploads in the spool.
//!
//! Records change only through [`Store::commit`], and no read sees a change before it is on disk.

mod answers;
mod audit;
mod backup;
mod cache;
mod check;
mod commit;
mod database;
mod decisions;
mod erasure;
mod error;
mod files;
mod format;
mod index;
mod keys;
mod list;
mod notifications;
mod objects;
mod records;
mod rescans;
mod salvage;
mod spool;
mod store;
mod transaction;
mod view;

pub use backup::{BackupSummary, restore};
pub use check::CheckReport;
pub use commit::{Commit, CommitOutcome, Idempotency, Refusal};
pub use erasure::compact;
pub use error::StoreError;
pub use files::{ADMIN_TOKEN_FILE, CERT_FILE, KEY_FILE, create_private_dir, write_private};
pub use format::FORMAT_VERSION;
pub use list::{ListedScan, ScanFilter, ScanPage, searchable};
pub use notifications::OutboxEntry;
pub use rescans::{Rescan, RescanProgress};
pub use salvage::{Salvage, salvage};
pub use spool::{Content, Spool, SpoolWriter};
pub use store::Store;
