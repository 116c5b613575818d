//! What `database_dir` holds, and the private copy of it that clamd loads.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use cordon_memory::is_in_memory;
use sha2::{Digest, Sha256};

use super::scratch::Scratch;
pub(super) use crate::signatures::SignatureFile;
use crate::signatures::{Kind, flat_name, has_extension};

/// The files in a folder and below that are for clamd.
pub(super) fn list(folder: &Path) -> io::Result<Vec<SignatureFile>> {
    Ok(crate::signatures::list(folder)?
        .into_iter()
        .filter(|file| file.kind != Kind::Yara)
        .collect())
}

/// The database of this name, such as `daily`, in whichever form.
pub(super) fn find_official<'a>(
    files: &'a [SignatureFile],
    name: &str,
) -> Option<&'a SignatureFile> {
    files.iter().find(|file| {
        has_extension(&file.path, "cvd cld cud")
            && file.name.rsplit_once('.').is_some_and(|(stem, _)| stem == name)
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
    /// The file that clamd's complaints are about, with its line and the cause. The official
    /// databases in the folder itself are never blamed, since no other file can stand in for them.
    pub fn blame(&self, complaints: &str) -> Option<(&SignatureFile, String)> {
        let mut own =
            self.files.iter().filter(|file| !file.is_official() || file.name.contains('/'));
        own.find_map(|file| {
            let (before, after) =
                complaints.split_once(&format!("Can't load {}: ", flat_name(&file.name)))?;
            let line = before.rsplit_once(" line ").and_then(|(_, rest)| {
                rest.split(|letter: char| !letter.is_ascii_digit()).next()?.parse::<u64>().ok()
            });
            let cause = after.split(';').next().unwrap_or_default().to_lowercase();
            Some((file, line.map_or(cause.clone(), |line| format!("line {line}: {cause}"))))
        })
    }

    /// The files that clamd passes over without a word.
    pub fn unused(&self) -> impl Iterator<Item = (String, String)> {
        let cause =
            "its signatures are for potentially unwanted programs, which clamd is not set to find";
        self.files
            .iter()
            .filter(|file| has_extension(&file.path, "hdu hsu ldu mdu msu ndu"))
            .map(|file| (file.name.clone(), cause.to_owned()))
    }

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
            File::open(&file.path)
                .and_then(|mut content| add(flat_name(&file.name).as_ref(), &mut content))
                .map_err(|error| {
                    io::Error::new(
                        error.kind(),
                        format!("cannot copy {}: {error}", file.path.display()),
                    )
                })?;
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
