//! The installed programs that some formats need.

use std::env;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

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
    let path = env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
    [Helper::Ffmpeg, Helper::Ffprobe, Helper::HeifConvert, Helper::Bsdtar, Helper::Bsdcat]
        .map(Helper::description)
        .into_iter()
        .filter(|helper| !env::split_paths(&path).any(|dir| is_program(&dir.join(helper.program))))
        .collect()
}

fn is_program(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}
