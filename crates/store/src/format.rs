//! The stored format's version, and the steps from older versions to this one.

use crate::StoreError;
use crate::database::Database;
use crate::keys;
use crate::transaction::Transaction;

type Migration = fn(&mut Transaction<'_>) -> Result<(), StoreError>;

/// Step N turns version N into N + 1, in one commit with the new version number. Version 0 is
/// an empty database. Append here; never change a released step.
const MIGRATIONS: [Migration; 2] = [require_empty, keep_records];

pub const FORMAT_VERSION: u32 = MIGRATIONS.len() as u32;

pub(crate) fn migrate(database: &Database) -> Result<(), StoreError> {
    let found: u32 = database.read(|view| view.get(keys::FORMAT))?.unwrap_or(0);
    if found > FORMAT_VERSION {
        return Err(StoreError::NewerFormat(found));
    }
    for (version, migration) in (1_u32..).zip(MIGRATIONS).skip(found as usize) {
        database.write(|transaction| {
            migration(transaction)?;
            transaction.put(keys::FORMAT.to_vec(), &version)
        })?;
        // A release that knows no journal must find the new version in sled, and stop there.
        database.checkpoint()?;
    }
    Ok(())
}

/// Records without a version are another program's, and must not be taken for ours.
fn require_empty(transaction: &mut Transaction<'_>) -> Result<(), StoreError> {
    if transaction.view().tree.first()?.is_some() {
        return Err(StoreError::Damaged("the database has no format version".to_owned()));
    }
    Ok(())
}

/// Version 2 has a journal, and its file records may name a scan. Records of version 1 are valid as
/// they are, so the step only keeps out the releases that would overlook both.
fn keep_records(_: &mut Transaction<'_>) -> Result<(), StoreError> {
    Ok(())
}
