//! The changes that sled has not synced yet.
//!
//! Syncing sled takes two writes by its own threads, and the growth of its file must be synced
//! too. The journal takes one write, over blocks that it already has.
//!
//! ```text
//! file    magic (8)  salt (16)  entry…  leftovers
//! entry   length (4)  check (16)  change…
//! change  key length (4)  key  value length (4, all ones for a deletion)  value
//! ```
//!
//! The check is a hash of the salt, the entry's offset and its changes, and reading stops at the
//! first that fails. A new salt therefore empties the journal. It is random, so that a user's
//! text among the leftovers cannot pose as an entry.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use bytes::{Buf, BufMut};
use sha2::{Digest, Sha256};

use crate::StoreError;
use crate::files::write_private;
use crate::view::Overlay;

const MAGIC: &[u8; 8] = b"cordonJ1";
const HEADER_BYTES: usize = MAGIC.len() + size_of::<Salt>();
const ENTRY_HEAD_BYTES: usize = size_of::<u32>() + size_of::<Check>();
const DELETION: u32 = u32::MAX;
/// Written in full when the file is made. Only an unusually large group of commits goes past it.
const FILE_BYTES: usize = 512 << 10;

type Salt = [u8; 16];
type Check = [u8; 16];

/// The journal file, open for appending.
pub(crate) struct Journal {
    file: File,
    salt: Salt,
    end: usize,
}

impl Journal {
    /// The sum of the changes that the file holds. It changes nothing.
    pub(crate) fn read(path: &Path) -> Result<Overlay, StoreError> {
        let mut changes = Overlay::new();
        if !path.try_exists()? {
            return Ok(changes);
        }
        let bytes = fs::read(path)?;
        let damaged = || StoreError::Damaged(format!("{} is not a journal", path.display()));
        let salt = bytes.strip_prefix(MAGIC).and_then(<[u8]>::first_chunk);
        let salt = *salt.ok_or_else(damaged)?;
        let mut journal = Self { file: File::open(path)?, salt, end: HEADER_BYTES };
        // After a kill its last entry may be unsynced, and sled must never be ahead of the disk.
        journal.file.sync_data()?;
        while let Some(body) = journal.next_entry(&bytes) {
            decode(body, &mut changes).ok_or_else(damaged)?;
            journal.end += ENTRY_HEAD_BYTES + body.len();
        }
        Ok(changes)
    }

    /// Call [`Self::clear`] before appending.
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        if !path.try_exists()? {
            let mut empty = MAGIC.to_vec();
            empty.resize(FILE_BYTES, 0);
            write_private(path, &empty)?;
        }
        let file = OpenOptions::new().write(true).open(path)?;
        Ok(Self { end: file.metadata()?.len() as usize, file, salt: Salt::default() })
    }

    /// Returns once the changes are on disk. After an error they may be, until [`Self::clear`].
    pub(super) fn append(&mut self, changes: &Overlay) -> io::Result<()> {
        let body = encode(changes)?;
        let entry = [&length(&body)?.to_be_bytes()[..], &self.check(&body), &body].concat();
        self.file.write_all_at(&entry, self.end as u64)?;
        self.file.sync_data()?;
        self.end += entry.len();
        Ok(())
    }

    /// The salt gets a sync of its own. If it shared one with the next entry, a power cut could
    /// keep the old salt yet spoil some of its entries, and the rest would undo later changes.
    pub(super) fn clear(&mut self) -> io::Result<()> {
        getrandom::fill(&mut self.salt).map_err(|error| io::Error::other(error.to_string()))?;
        self.file.write_all_at(&self.salt, MAGIC.len() as u64)?;
        self.file.sync_data()?;
        if std::mem::replace(&mut self.end, HEADER_BYTES) > FILE_BYTES {
            self.file.set_len(FILE_BYTES as u64)?;
        }
        Ok(())
    }

    fn next_entry<'a>(&self, file: &'a [u8]) -> Option<&'a [u8]> {
        let mut rest = file.get(self.end..)?;
        let length = rest.try_get_u32().ok()?;
        let (check, rest) = rest.split_first_chunk()?;
        rest.get(..length as usize).filter(|body| self.check(body) == *check)
    }

    fn check(&self, body: &[u8]) -> Check {
        let offset = (self.end as u64).to_be_bytes();
        let digest = Sha256::new_with_prefix(self.salt).chain_update(offset).chain_update(body);
        let digest: [u8; 32] = digest.finalize().into();
        std::array::from_fn(|index| digest[index])
    }
}

fn length(bytes: &[u8]) -> io::Result<u32> {
    let length = u32::try_from(bytes.len()).ok().filter(|length| *length != DELETION);
    length.ok_or_else(|| io::Error::other("a write of 4 GiB is too large for the journal"))
}

fn encode(changes: &Overlay) -> io::Result<Vec<u8>> {
    let sizes =
        changes.iter().map(|(key, value)| key.len() + value.as_deref().map_or(0, <[u8]>::len));
    let mut body = Vec::with_capacity(sizes.map(|size| size + 8).sum());
    for (key, value) in changes {
        body.put_u32(length(key)?);
        body.put_slice(key);
        body.put_u32(value.as_deref().map_or(Ok(DELETION), length)?);
        body.put_slice(value.as_deref().unwrap_or_default());
    }
    Ok(body)
}

fn decode(mut body: &[u8], changes: &mut Overlay) -> Option<()> {
    while !body.is_empty() {
        let key_bytes = body.try_get_u32().ok()?;
        let key = body.split_off(..key_bytes as usize)?;
        let value = match body.try_get_u32().ok()? {
            DELETION => None,
            value_bytes => Some(body.split_off(..value_bytes as usize)?.into()),
        };
        changes.insert(key.to_vec(), value);
    }
    Some(())
}
