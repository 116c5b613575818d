//! Finds out, with small harmless files, whether a clamd admits what it has not read.

use std::io::{Cursor, Write};

use zip::unstable::write::FileOptionsExt;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use super::alerts::Alert;
use super::connection::{Address, ExchangeError};
use super::protocol::{self, Reply};

const CONTENT: &[u8] = b"A harmless file with which Cordon checks clamd's settings.\n";
/// Far past any sensible MaxRecursion.
const NESTING: usize = 200;
/// libclamav reads no file larger than this, whatever its settings.
const LARGEST_FILE_BYTES: u64 = 1 << 31;

#[derive(Debug, thiserror::Error)]
pub(super) enum ProbeFailure {
    #[error(transparent)]
    Exchange(#[from] ExchangeError),
    #[error("it answers OK to files that it has not read; set {} in its clamd.conf", .0.join(" and "))]
    Silent(Vec<&'static str>),
    #[error("it answers \"{0}\" to a harmless file")]
    Erring(String),
    #[error("the probe could not be built: {0}")]
    Unbuilt(#[from] zip::result::ZipError),
}

/// Refuses a clamd that stays silent about encryption or limits.
pub(super) fn require_alerts(
    address: &Address,
    keep_waiting: &dyn Fn() -> bool,
) -> Result<(), ProbeFailure> {
    let stored = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
    let encrypted = zip_of(CONTENT, stored.with_deprecated_encryption(b"cordon")?)?;
    let nested = (0..NESTING).try_fold(CONTENT.to_vec(), |inner, _| zip_of(&inner, stored))?;
    let mut missing = Vec::new();
    for (probe, setting) in [(encrypted, "`AlertEncrypted yes`"), (nested, "`AlertExceedsMax yes`")]
    {
        match protocol::scan(address, &probe, keep_waiting)? {
            Reply::Clean => missing.push(setting),
            Reply::Other(text) => return Err(ProbeFailure::Erring(text)),
            Reply::Alert(_) => {}
        }
    }
    if missing.is_empty() { Ok(()) } else { Err(ProbeFailure::Silent(missing)) }
}

fn zip_of(content: &[u8], options: SimpleFileOptions) -> zip::result::ZipResult<Vec<u8>> {
    let mut writer = ZipWriter::new(Cursor::new(Vec::new()));
    writer.start_file("probe", options)?;
    writer.write_all(content)?;
    Ok(writer.finish()?.into_inner())
}

/// The lower of a clamd's MaxFileSize and MaxScanSize.
#[derive(Clone, Copy)]
pub(super) struct SizeLimit {
    /// No larger file is read.
    pub bytes: u64,
    /// Where MaxFileSize is the lower, clamd cuts a zip's member there and raises no alert.
    pub is_silent: bool,
}

impl SizeLimit {
    /// What `clamd.conf` in this folder sets.
    pub const OWN: Self = Self { bytes: 2047 << 20, is_silent: false };

    /// clamd raises an alert for a tar header that merely claims too large a size, so a search
    /// over claimed sizes finds the limit that is met first.
    pub fn of(address: &Address, keep_waiting: &dyn Fn() -> bool) -> Result<Self, ExchangeError> {
        let (mut fits, mut too_large, mut is_silent) = (0, LARGEST_FILE_BYTES, false);
        while too_large - fits > 1 {
            let claimed = fits + (too_large - fits) / 2;
            match protocol::scan(address, &tar_claiming(claimed), keep_waiting)? {
                Reply::Alert(Alert::OverLimit(option)) => {
                    (too_large, is_silent) = (claimed, option == "MaxFileSize")
                }
                _ => fits = claimed,
            }
        }
        Ok(Self { bytes: fits, is_silent })
    }

    pub fn warning(self) -> Option<String> {
        self.is_silent.then(|| {
            format!(
                "its MaxFileSize ({} bytes) is below its MaxScanSize, so it can pass over the end \
                 of a larger zip member inside a container that only ClamAV unpacks",
                self.bytes
            )
        })
    }
}

fn tar_claiming(size: u64) -> Vec<u8> {
    let mut header = tar::Header::new_ustar();
    header.as_old_mut().name[..5].copy_from_slice(b"probe");
    header.set_size(size);
    header.set_entry_type(tar::EntryType::Regular);
    header.set_cksum();
    [header.as_bytes(), &[0; 512][..]].concat()
}
