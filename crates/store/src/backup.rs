//! A consistent copy of a store in one stream, and the way back.
//!
//! The stream is a magic line, then entries, then a zero byte and the SHA-256 of all before it.
//! An entry is a kind byte, then a name and a body, each preceded by its length as a big-endian
//! 64-bit number.

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::Path;

use cordon_domain::UploadId;
use sha2::{Digest, Sha256};

use crate::database::Database;
use crate::files::{self, ADMIN_TOKEN_FILE, CERT_FILE, DATABASE_DIR, KEY_FILE, SPOOL_DIR};
use crate::{Store, StoreError, format, keys, records, store};

const MAGIC: &[u8; 16] = b"cordon backup 1\n";
const END: u8 = 0;
const RECORD: u8 = 1;
const UPLOAD: u8 = 2;
const IDENTITY_FILE: u8 = 3;
/// What clients and operators already trust, and would have to set up again if it were lost.
const IDENTITY_FILES: [&str; 3] = [ADMIN_TOKEN_FILE, CERT_FILE, KEY_FILE];
const MAX_RECORD_BYTES: u64 = 16 << 20;
const RECORDS_PER_WRITE: usize = 4096;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BackupSummary {
    pub accounts: u64,
    pub scans: u64,
    /// The files of scans that had not finished, and those that are held.
    pub uploads: u64,
}

impl BackupSummary {
    fn count(&mut self, kind: u8, name: &[u8]) {
        self.accounts += u64::from(kind == RECORD && name.first() == Some(&keys::ACCOUNT));
        self.scans += u64::from(kind == RECORD && name.first() == Some(&keys::SCAN));
        self.uploads += u64::from(kind == UPLOAD);
    }

    /// Whether a file holds something other than a backup, which must not be overwritten by one.
    pub fn is_foreign(file: impl Read) -> io::Result<bool> {
        let mut start = Vec::new();
        file.take(MAGIC.len() as u64).read_to_end(&mut start)?;
        Ok(!MAGIC.starts_with(&start))
    }

    /// Reads a whole backup, and fails unless it is complete and undamaged.
    pub fn verify(backup: impl Read) -> Result<Self, StoreError> {
        read_entries(backup, |_, _, body| Ok(io::copy(body, &mut io::sink()).map(drop)?))
    }
}

/// Hashes what passes through it.
struct Hashed<T> {
    inner: T,
    hasher: Sha256,
}

impl<W: Write> Write for Hashed<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.inner.write(bytes)?;
        self.hasher.update(&bytes[..written]);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

impl<R: Read> Read for Hashed<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.inner.read(buffer)?;
        self.hasher.update(&buffer[..read]);
        Ok(read)
    }
}

impl Store {
    /// Writes the store as it stands now. Commits go on meanwhile.
    pub fn back_up(&self, output: impl Write) -> Result<(), StoreError> {
        let hold = self.spool.hold();
        let snapshot = self.database.snapshot();
        let buffered = BufWriter::with_capacity(256 << 10, output);
        let mut output = Hashed { inner: buffered, hasher: Sha256::new() };
        output.write_all(MAGIC)?;
        for index in [keys::UNFINISHED, keys::HELD] {
            let uploads = store::scans_in(&snapshot, index, |scan| {
                Vec::from_iter(scan.spooled_files().iter().map(|file| file.upload))
            })?;
            for upload in uploads.into_iter().flatten() {
                write_file(&mut output, UPLOAD, &upload.to_string(), &self.spool.path(upload))?;
            }
        }
        drop(hold);
        for name in IDENTITY_FILES {
            write_file(&mut output, IDENTITY_FILE, name, &self.data_dir.join(name))?;
        }
        snapshot.for_each(&[], |key, value| {
            self.database.watching(|| records::verify(key, value))?;
            if !keys::is_portable(key) {
                return Ok(());
            }
            Ok(write_entry(&mut output, RECORD, key, value.len() as u64, value)?)
        })?;
        output.write_all(&[END])?;
        output.inner.write_all(&output.hasher.finalize())?;
        Ok(output.inner.flush()?)
    }
}

/// A file that is absent from the store is absent from its copy too.
fn write_file(output: &mut impl Write, kind: u8, name: &str, path: &Path) -> io::Result<()> {
    match File::open(path) {
        Ok(file) => write_entry(output, kind, name.as_bytes(), file.metadata()?.len(), file),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error),
    }
}

fn write_entry(
    output: &mut impl Write,
    kind: u8,
    name: &[u8],
    body_bytes: u64,
    body: impl Read,
) -> io::Result<()> {
    output.write_all(&[kind])?;
    output.write_all(&(name.len() as u64).to_be_bytes())?;
    output.write_all(name)?;
    output.write_all(&body_bytes.to_be_bytes())?;
    if io::copy(&mut body.take(body_bytes), output)? != body_bytes {
        return Err(io::Error::other("a file shrank while it was being copied"));
    }
    Ok(())
}

/// Unpacks a backup into a data directory that has no database. The database appears last, so
/// a restore that fails or is interrupted can simply be run again.
pub fn restore(backup: impl Read, data_dir: &Path) -> Result<BackupSummary, StoreError> {
    let _lock = files::lock(data_dir)?;
    if data_dir.join(DATABASE_DIR).exists() {
        return Err(StoreError::NotEmpty(data_dir.to_owned()));
    }
    let staging = data_dir.join("restoring");
    if staging.exists() {
        fs::remove_dir_all(&staging)?;
    }
    let summary = unpack(backup, &staging).and_then(|summary| {
        install(&staging, data_dir)?;
        Ok(summary)
    });
    fs::remove_dir_all(&staging)?;
    summary
}

fn unpack(backup: impl Read, staging: &Path) -> Result<BackupSummary, StoreError> {
    files::create_private_dir(staging)?;
    files::create_private_dir(&staging.join(SPOOL_DIR))?;
    let database = Database::open(&staging.join(DATABASE_DIR))?;
    let mut records = Vec::new();
    let summary = read_entries(backup, |kind, name, body| {
        let text = std::str::from_utf8(name).unwrap_or_default();
        match kind {
            RECORD => records.push((name.to_vec(), read_small(body)?)),
            UPLOAD if UploadId::parse(text).is_some() => {
                let mut file = files::create_private(&staging.join(SPOOL_DIR).join(text))?;
                io::copy(body, &mut file)?;
                file.sync_data()?;
            }
            IDENTITY_FILE if IDENTITY_FILES.contains(&text) => {
                files::write_private(&staging.join(text), &read_small(body)?)?;
            }
            _ => return Err(damaged("it has an entry of an unknown kind")),
        }
        if records.len() == RECORDS_PER_WRITE { database.load(&mut records) } else { Ok(()) }
    })?;
    database.load(&mut records)?;
    files::sync_dir(&staging.join(SPOOL_DIR))?;
    format::migrate(&database)?;
    Ok(summary)
}

fn install(staging: &Path, data_dir: &Path) -> io::Result<()> {
    for name in IDENTITY_FILES.into_iter().filter(|name| staging.join(name).exists()) {
        files::write_private(&data_dir.join(name), &fs::read(staging.join(name))?)?;
    }
    if data_dir.join(SPOOL_DIR).exists() {
        fs::remove_dir_all(data_dir.join(SPOOL_DIR))?;
    }
    for name in [SPOOL_DIR, DATABASE_DIR] {
        fs::rename(staging.join(name), data_dir.join(name))?;
        files::sync_dir(data_dir)?;
    }
    Ok(())
}

fn read_entries(
    backup: impl Read,
    mut visit: impl FnMut(u8, &[u8], &mut dyn Read) -> Result<(), StoreError>,
) -> Result<BackupSummary, StoreError> {
    let mut input = Hashed { inner: BufReader::new(backup), hasher: Sha256::new() };
    if read_array(&mut input).ok().as_ref() != Some(MAGIC) {
        return Err(StoreError::Unusable("this is not a Cordon backup".to_owned()));
    }
    let mut summary = BackupSummary::default();
    loop {
        let [kind] = read_array(&mut input)?;
        if kind == END {
            break;
        }
        let name_bytes = u64::from_be_bytes(read_array(&mut input)?);
        let name = read_small(&mut (&mut input).take(name_bytes))?;
        let body_bytes = u64::from_be_bytes(read_array(&mut input)?);
        visit(kind, &name, &mut (&mut input).take(body_bytes))?;
        summary.count(kind, &name);
    }
    if read_array::<32>(&mut input.inner)?[..] != input.hasher.finalize()[..] {
        return Err(damaged("its checksum does not match"));
    }
    Ok(summary)
}

fn read_array<const N: usize>(input: &mut impl Read) -> Result<[u8; N], StoreError> {
    let mut bytes = [0_u8; N];
    match input.read_exact(&mut bytes) {
        Ok(()) => Ok(bytes),
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
            Err(damaged("it is cut short"))
        }
        Err(error) => Err(error.into()),
    }
}

fn read_small(body: &mut dyn Read) -> Result<Vec<u8>, StoreError> {
    let mut bytes = Vec::new();
    if body.take(MAX_RECORD_BYTES).read_to_end(&mut bytes)? as u64 == MAX_RECORD_BYTES {
        return Err(damaged("it has an oversized record"));
    }
    Ok(bytes)
}

fn damaged(reason: &str) -> StoreError {
    StoreError::Unusable(format!("the backup cannot be used: {reason}"))
}
