//! Uploaded bytes, from their arrival to the end of their scan.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use cordon_domain::{FileInfo, Hash, UploadId};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use crate::files::{create_private, create_private_dir, free_bytes};

/// Unlinking a file above this size can take long enough to stall the caller's thread.
const SLOW_TO_DELETE_BYTES: u64 = 16 << 20;

const DISK_BLOCK_BYTES: u64 = 4096;

/// The folder of uploads.
pub struct Spool {
    dir: PathBuf,
    dir_handle: File,
    held: Mutex<Held>,
    reserve_bytes: AtomicU64,
    /// Of writes that have been allowed, but may not show in the disk's free space yet.
    promised_bytes: AtomicU64,
}

#[derive(Default)]
struct Held {
    holders: usize,
    deletions: Vec<PathBuf>,
}

/// Postpones deletions, so that a backup finds every file that its snapshot names.
pub(crate) struct Hold<'a>(&'a Spool);

impl Spool {
    pub(crate) fn open(dir: PathBuf) -> io::Result<Arc<Self>> {
        create_private_dir(&dir)?;
        let (held, reserve_bytes, promised_bytes) = Default::default();
        Ok(Arc::new(Self {
            dir_handle: File::open(&dir)?,
            dir,
            held,
            reserve_bytes,
            promised_bytes,
        }))
    }

    /// From now on, no upload is written that would leave the disk less than this.
    pub fn keep_free(&self, bytes: u64) {
        self.reserve_bytes.store(bytes, Ordering::SeqCst);
    }

    fn write(&self, file: &mut File, bytes: &[u8]) -> io::Result<()> {
        let size = bytes.len() as u64 + DISK_BLOCK_BYTES;
        let promised = self.promised_bytes.fetch_add(size, Ordering::SeqCst) + size;
        let needed = promised.saturating_add(self.reserve_bytes.load(Ordering::SeqCst));
        let written = self.free_bytes().and_then(|free| {
            if free < needed {
                Err(io::ErrorKind::StorageFull.into())
            } else {
                file.write_all(bytes)
            }
        });
        self.promised_bytes.fetch_sub(size, Ordering::SeqCst);
        written
    }

    pub fn free_bytes(&self) -> io::Result<u64> {
        free_bytes(&self.dir_handle)
    }

    pub fn writer(self: &Arc<Self>, id: UploadId) -> SpoolWriter {
        SpoolWriter { content: self.content(id, 0), file: None, hasher: Sha256::new() }
    }

    /// The file of a stored scan. It stays on disk unless it is discarded.
    pub fn reopen(self: &Arc<Self>, file: &FileInfo) -> Content {
        let content = self.content(file.upload, file.size_bytes);
        content.keep();
        content
    }

    /// Deletes what a crash left behind. Call it before any upload starts.
    pub fn remove_all_except(&self, wanted: &HashSet<UploadId>) -> io::Result<usize> {
        let mut removed: usize = 0;
        for entry in fs::read_dir(&self.dir)? {
            let entry = entry?;
            let id = entry.file_name().to_str().and_then(UploadId::parse);
            if entry.file_type()?.is_file() && !id.is_some_and(|id| wanted.contains(&id)) {
                fs::remove_file(entry.path())?;
                removed += 1;
            }
        }
        Ok(removed)
    }

    pub(crate) fn path(&self, id: UploadId) -> PathBuf {
        self.dir.join(id.to_string())
    }

    pub(crate) fn sync_names(&self) -> io::Result<()> {
        self.dir_handle.sync_all()
    }

    pub(crate) fn hold(&self) -> Hold<'_> {
        self.held.lock().holders += 1;
        Hold(self)
    }

    fn content(self: &Arc<Self>, id: UploadId, size_bytes: u64) -> Content {
        Content {
            spool: Arc::clone(self),
            id,
            path: self.path(id),
            size_bytes,
            kept: AtomicBool::new(false),
            discarded: AtomicBool::new(false),
        }
    }

    fn delete(&self, path: PathBuf, size_bytes: u64) {
        let mut held = self.held.lock();
        if held.holders > 0 {
            return held.deletions.push(path);
        }
        drop(held);
        let in_background =
            |path: PathBuf| std::thread::Builder::new().spawn(move || remove(&path));
        if size_bytes < SLOW_TO_DELETE_BYTES || in_background(path.clone()).is_err() {
            remove(&path);
        }
    }
}

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        let mut held = self.0.held.lock();
        held.holders -= 1;
        let due = if held.holders == 0 { std::mem::take(&mut held.deletions) } else { Vec::new() };
        drop(held);
        due.iter().for_each(|path| remove(path));
    }
}

fn remove(path: &Path) {
    if let Err(error) = fs::remove_file(path)
        && error.kind() != io::ErrorKind::NotFound
    {
        tracing::error!(%error, "could not delete a spool file; the next start will try again");
    }
}

/// Receives an upload and hashes it on the way. Dropping it deletes what it wrote.
pub struct SpoolWriter {
    content: Content,
    file: Option<File>,
    hasher: Sha256,
}

impl SpoolWriter {
    /// Blocks on the disk.
    pub fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.hasher.update(bytes);
        self.content.size_bytes += bytes.len() as u64;
        let file = match &mut self.file {
            Some(file) => file,
            None => self.file.insert(create_private(&self.content.path)?),
        };
        self.content.spool.write(file, bytes)
    }

    /// Call [`Self::append`] first, if only with no bytes.
    pub fn finish(self) -> (Content, Hash) {
        (self.content, Hash(self.hasher.finalize().into()))
    }
}

/// One upload's bytes. When the last handle goes they are deleted, unless a stored scan still
/// needs them: see [`Self::keep`] and [`Self::discard`].
pub struct Content {
    spool: Arc<Spool>,
    id: UploadId,
    path: PathBuf,
    size_bytes: u64,
    kept: AtomicBool,
    discarded: AtomicBool,
}

impl Content {
    pub fn id(&self) -> UploadId {
        self.id
    }

    pub fn size_bytes(&self) -> u64 {
        self.size_bytes
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether the bytes are all still there.
    pub fn is_intact(&self) -> bool {
        fs::metadata(&self.path).is_ok_and(|file| file.len() == self.size_bytes)
    }

    /// Syncs the bytes. The commit that names the file syncs its name.
    pub fn sync(&self) -> io::Result<()> {
        File::open(&self.path)?.sync_data()
    }

    /// Lets the file outlive this process. Call it before the commit that names the file.
    pub fn keep(&self) {
        self.kept.store(true, Ordering::SeqCst);
    }

    /// Overrides [`Self::keep`], whether that comes before or after.
    pub fn discard(&self) {
        self.discarded.store(true, Ordering::SeqCst);
    }
}

impl Drop for Content {
    fn drop(&mut self) {
        if !*self.kept.get_mut() || *self.discarded.get_mut() {
            self.spool.delete(std::mem::take(&mut self.path), self.size_bytes);
        }
    }
}
