//! What `database_dir` holds, and the private copy of it that clamd loads.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use cordon_memory::is_in_memory;
use sha2::{Digest, Sha256};

use super::scratch::Scratch;

const OFFICIAL_EXTENSIONS: [&str; 3] = ["cvd", "cld", "cud"];
/// Everything else that libclamav loads from a folder.
const CUSTOM_EXTENSIONS: [&str; 36] = [
    "cat", "cbc", "cdb", "cfg", "crb", "db", "fp", "ftm", "gdb", "hdb", "hdu", "hsb", "hsu", "idb",
    "ign", "ign2", "imp", "info", "ioc", "ldb", "ldu", "mdb", "mdu", "msb", "msu", "ndb", "ndu",
    "pdb", "pwdb", "rmd", "sdb", "sfp", "wdb", "yar", "yara", "zmd",
];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SignatureFile {
    pub path: PathBuf,
    /// Size, inode and change time: any rewrite alters one of them.
    stamp: (u64, u64, i64, i64),
}

fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension()
        .is_some_and(|found| extensions.iter().any(|known| found.eq_ignore_ascii_case(known)))
}

impl SignatureFile {
    /// ClamAV 1.5 keeps each official database's digital signature in a `.sign` file beside it.
    pub fn is_official(&self) -> bool {
        has_extension(&self.path, &OFFICIAL_EXTENSIONS) || has_extension(&self.path, &["sign"])
    }

    pub fn bytes(&self) -> u64 {
        self.stamp.0
    }

    pub fn name(&self) -> &Path {
        self.path.file_name().unwrap_or_default().as_ref()
    }
}

/// The signature files in a folder, sorted. A missing folder has none.
pub(super) fn list(folder: &Path) -> io::Result<Vec<SignatureFile>> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?,
    };
    let mut files = Vec::new();
    for entry in entries {
        let path = entry?.path();
        let Some(found) = path.metadata().ok().filter(fs::Metadata::is_file) else { continue };
        let file = SignatureFile {
            path,
            stamp: (found.len(), found.ino(), found.ctime(), found.ctime_nsec()),
        };
        // clamd refuses to start over an empty file, which says no more than a missing one.
        let is_custom = has_extension(&file.path, &CUSTOM_EXTENSIONS);
        if found.len() > 0 && (is_custom || file.is_official()) {
            files.push(file);
        }
    }
    files.sort();
    Ok(files)
}

/// The database of this name, such as `daily`, in whichever form.
pub(super) fn find_official<'a>(
    files: &'a [SignatureFile],
    name: &str,
) -> Option<&'a SignatureFile> {
    files.iter().find(|file| {
        has_extension(&file.path, &OFFICIAL_EXTENSIONS)
            && file.path.file_stem().is_some_and(|stem| stem == name)
    })
}

pub(super) fn has_official(files: &[SignatureFile]) -> bool {
    ["main", "daily"].iter().all(|name| find_official(files, name).is_some())
}

/// The signatures that clamd should have.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct SignatureSet {
    pub files: Vec<SignatureFile>,
    pub with_test_signatures: bool,
}

impl SignatureSet {
    /// What a copy in this folder takes of the memory.
    pub fn copy_bytes(&self, temp_dir: &Path) -> u64 {
        if is_in_memory(temp_dir) { self.files.iter().map(SignatureFile::bytes).sum() } else { 0 }
    }
}

/// A copy that cannot change, so that its digest describes exactly what clamd loaded.
pub(super) struct Snapshot {
    pub folder: Scratch,
    pub digest: String,
    pub selection: SignatureSet,
}

impl Snapshot {
    pub fn take(selection: &SignatureSet, temp_dir: &Path) -> io::Result<Self> {
        let folder = Scratch::create(temp_dir)?;
        let mut hasher = Sha256::new();
        let mut add = |name: &Path, content: &mut dyn Read| {
            hasher.update(name.as_os_str().as_encoded_bytes());
            hasher.update(copy_and_hash(content, folder.create_file(name)?)?);
            io::Result::Ok(())
        };
        for file in &selection.files {
            File::open(&file.path).and_then(|mut content| add(file.name(), &mut content)).map_err(
                |error| {
                    io::Error::new(
                        error.kind(),
                        format!("cannot copy {}: {error}", file.path.display()),
                    )
                },
            )?;
        }
        if selection.with_test_signatures {
            for (name, content) in test_signatures() {
                add(name.as_ref(), &mut content.as_bytes())?;
            }
        }
        Ok(Self { folder, digest: hex::encode(hasher.finalize()), selection: selection.clone() })
    }
}

fn copy_and_hash(from: &mut dyn Read, mut to: File) -> io::Result<Vec<u8>> {
    let (mut hasher, mut chunk) = (Sha256::new(), Vec::new());
    while from.take(1 << 20).read_to_end(&mut chunk)? > 0 {
        hasher.update(&chunk);
        to.write_all(&chunk)?;
        chunk.clear();
    }
    Ok(hasher.finalize().to_vec())
}

/// They find EICAR anywhere in a file, and the program inside each of ClamAV's test files.
fn test_signatures() -> [(&'static str, String); 2] {
    // In hexadecimal, so that no scanner finds EICAR in Cordon itself.
    let eicar = "58354f2150254041505b345c505a58353428505e2937434329377d24\
                 45494341522d5354414e444152442d414e544956495255532d544553542d46494c452124482b482a";
    [
        ("cordon-built-in.hdb", "aa15bcf478d165efd2065190eb473bcb:544:ClamAV-Test-File\n".into()),
        ("cordon-built-in.ndb", format!("Eicar-Test-Signature:0:*:{eicar}\n")),
    ]
}
