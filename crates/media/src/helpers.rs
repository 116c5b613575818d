//! The installed programs that some formats need.

use std::env;
use std::fs::Metadata;
use std::os::unix::fs::{MetadataExt, PermissionsExt};

/// A helper program that is not on the `PATH`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct MissingHelper {
    pub program: &'static str,
    pub needed_for: &'static str,
    /// Its Debian package.
    pub package: &'static str,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Helper {
    Ffmpeg,
    Ffprobe,
    HeifConvert,
    Bsdtar,
    Bsdcat,
}

impl Helper {
    const ALL: [Self; 5] =
        [Self::Ffmpeg, Self::Ffprobe, Self::HeifConvert, Self::Bsdtar, Self::Bsdcat];

    /// The program that a decoder started now would run.
    fn find(self) -> Option<Metadata> {
        let path = env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
        let mut files = env::split_paths(&path)
            .filter_map(|dir| dir.join(self.description().program).metadata().ok());
        files.find(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    }

    pub fn description(self) -> MissingHelper {
        let (program, needed_for, package) = match self {
            Self::Ffmpeg => ("ffmpeg", "video and unusual TIFF and JPEG pictures", "ffmpeg"),
            Self::Ffprobe => ("ffprobe", "video", "ffmpeg"),
            Self::HeifConvert => ("heif-convert", "HEIC and AVIF pictures", "libheif-examples"),
            Self::Bsdtar => ("bsdtar", "7z, RAR and rarer archives", "libarchive-tools"),
            Self::Bsdcat => ("bsdcat", "LZ4, lzip and .Z files", "libarchive-tools"),
        };
        MissingHelper { program, needed_for, package }
    }
}

/// The helpers that a decoder started now would not find.
pub fn missing_helpers() -> Vec<MissingHelper> {
    Helper::ALL
        .into_iter()
        .filter(|helper| helper.find().is_none())
        .map(Helper::description)
        .collect()
}

/// Text that changes when a helper is installed, removed or upgraded.
pub fn helpers_stamp() -> String {
    format!("{:?}", Helper::ALL.map(|helper| helper.find().map(|file| (file.len(), file.mtime()))))
}
