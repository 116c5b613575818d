//! Files of signatures and rules: finding them, trying them, and keeping their last good versions.

mod feed;
mod hashes;
mod trial;

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use walkdir::WalkDir;

pub use self::feed::install_feed;
pub use self::hashes::HashSignatures;
pub(crate) use self::hashes::hash_parts;
pub use self::trial::Trial;

/// A status names this many files that do not load. The log and `doctor` name all.
const MAX_NAMED_PROBLEMS: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    /// A signed database. ClamAV 1.5 keeps its signature in a `.sign` file beside it.
    Official,
    /// Anything else that libclamav loads from a folder.
    Custom,
    /// clamd never gets these, since it would skip the rules that it cannot parse.
    Yara,
}

impl Kind {
    pub fn of(path: &Path) -> Option<Self> {
        let custom = "cat cbc cdb cfg crb db fp ftm gdb hdb hdu hsb hsu idb ign ign2 imp info ioc ldb ldu mdb mdu \
            msb msu ndb ndu pdb pwdb rmd sdb sfp wdb zmd";
        let kinds = [
            ("cvd cld cud sign", Self::Official),
            (custom, Self::Custom),
            ("yar yara", Self::Yara),
        ];
        kinds
            .into_iter()
            .find(|(extensions, _)| has_extension(path, extensions))
            .map(|(_, kind)| kind)
    }
}

/// `extensions` has spaces between them.
pub(crate) fn has_extension(path: &Path, extensions: &str) -> bool {
    path.extension()
        .is_some_and(|own| extensions.split(' ').any(|known| own.eq_ignore_ascii_case(known)))
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SignatureFile {
    /// Its path within the folder.
    pub name: String,
    pub path: PathBuf,
    pub kind: Kind,
    /// Size, inode and change time: any rewrite alters one of them.
    stamp: (u64, u64, i64, i64),
}

impl SignatureFile {
    /// `None` for an empty file, which says no more than a missing one, and stops clamd from starting.
    pub fn at(path: PathBuf, name: String) -> Option<Self> {
        let kind = Kind::of(name.as_ref())?;
        let found = path.metadata().ok().filter(|found| found.is_file() && found.len() > 0)?;
        Some(Self {
            name,
            path,
            kind,
            stamp: (found.len(), found.ino(), found.ctime(), found.ctime_nsec()),
        })
    }

    pub fn is_official(&self) -> bool {
        self.kind == Kind::Official
    }

    pub fn bytes(&self) -> u64 {
        self.stamp.0
    }
}

/// A name for a folder that has no subfolders, as clamd needs.
pub(crate) fn flat_name(name: &str) -> String {
    name.replace('/', "%2F")
}

/// The files in a folder and below, sorted. A missing folder has none. Hidden folders are passed
/// over: they hold downloads under way, or a second copy, as those of Git and Kubernetes do.
pub(crate) fn list(folder: &Path) -> io::Result<Vec<SignatureFile>> {
    let is_hidden = |entry: &walkdir::DirEntry| {
        entry.depth() > 0
            && entry.file_type().is_dir()
            && entry.file_name().as_encoded_bytes().starts_with(b".")
    };
    let mut files = Vec::new();
    for entry in
        WalkDir::new(folder).follow_links(true).into_iter().filter_entry(|entry| !is_hidden(entry))
    {
        match entry {
            Ok(entry) => {
                let name = entry
                    .path()
                    .strip_prefix(folder)
                    .unwrap_or(entry.path())
                    .to_string_lossy()
                    .into_owned();
                files.extend(SignatureFile::at(entry.into_path(), name));
            }
            Err(error)
                if error.io_error().is_none_or(|cause| cause.kind() == io::ErrorKind::NotFound) => {
            }
            // A volume's root has this, and only its owner can read it.
            Err(error) if error.path().is_some_and(|path| path.ends_with("lost+found")) => {}
            Err(error) => return Err(error.into()),
        }
    }
    files.sort();
    Ok(files)
}

/// Copies of the files that last loaded, which stand in for a broken one even after a restart.
pub(crate) struct LastGood {
    folder: PathBuf,
    kind: Kind,
}

impl LastGood {
    pub fn new(data_dir: &Path, kind: Kind) -> Self {
        Self { folder: data_dir.join("last-good-signatures"), kind }
    }

    pub fn get(&self, name: &str) -> Option<SignatureFile> {
        SignatureFile::at(self.folder.join(flat_name(name)), name.to_owned())
    }

    /// A failure is only logged, since the file itself is in use.
    pub fn save(&self, name: &str, mut content: impl io::Read) {
        let mut save = || {
            fs::create_dir_all(&self.folder)?;
            let mut copy = tempfile::NamedTempFile::new_in(&self.folder)?;
            io::copy(&mut content, &mut copy)?;
            copy.persist(self.folder.join(flat_name(name))).map_err(io::Error::from)
        };
        if let Err(error) = save() {
            tracing::warn!(file = name, %error, "no copy of a good signature file could be kept");
        }
    }

    /// Removes the copies of files that are no longer among these.
    pub fn retain(&self, files: &[SignatureFile]) {
        let wanted = std::collections::HashSet::<String>::from_iter(
            files.iter().map(|file| flat_name(&file.name)),
        );
        for copy in list(&self.folder)
            .unwrap_or_default()
            .iter()
            .filter(|copy| copy.kind == self.kind && !wanted.contains(&copy.name))
        {
            let _ = fs::remove_file(&copy.path);
        }
    }
}

/// Why each file does not load, by its name. The text has the line, where there is one.
pub(crate) type Problems = BTreeMap<String, String>;

pub(crate) fn describe(problems: &Problems) -> Option<String> {
    let named = problems
        .iter()
        .take(MAX_NAMED_PROBLEMS)
        .map(|(name, cause)| format!("{name} does not load: {cause}"));
    let more = problems
        .len()
        .checked_sub(MAX_NAMED_PROBLEMS + 1)
        .map(|more| format!("`cordon doctor` names {} more", more + 1));
    named.chain(more).reduce(|one, other| format!("{one}. {other}"))
}
