//! The installed programs that some formats need.

mod self_test;

use std::env;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::PathBuf;

pub use self::self_test::HelperTest;

/// A helper program that is not on the `PATH`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct MissingHelper {
    pub program: &'static str,
    pub needed_for: &'static str,
    /// Its Debian package.
    pub package: &'static str,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Helper {
    Ffmpeg,
    Ffprobe,
    HeifConvert,
    Bsdtar,
    Bsdcat,
    Lzop,
    SevenZip,
    Tiff2rgba,
    DcrawEmu,
}

impl Helper {
    pub const ALL: [Self; 9] = {
        use Helper::*;
        [Ffmpeg, Ffprobe, HeifConvert, Bsdtar, Bsdcat, Lzop, SevenZip, Tiff2rgba, DcrawEmu]
    };

    /// The program that a decoder would run.
    pub fn find(self) -> Option<PathBuf> {
        let other_name = match self {
            Self::HeifConvert => Some("heif-dec"),
            Self::SevenZip => Some("7z"),
            _ => None,
        };
        let path = env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
        let folders = env::split_paths(&path).filter(|folder| folder.is_absolute());
        let names = [self.description().program].into_iter().chain(other_name);
        let mut programs =
            folders.flat_map(|folder| names.clone().map(move |name| folder.join(name)));
        programs.find(|program| {
            program
                .metadata()
                .is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
        })
    }

    pub fn description(self) -> MissingHelper {
        let (program, needed_for, package) = match self {
            Self::Ffmpeg => ("ffmpeg", "video and rarer kinds of picture", "ffmpeg"),
            Self::Ffprobe => ("ffprobe", "video", "ffmpeg"),
            Self::HeifConvert => ("heif-convert", "HEIC and AVIF pictures", "libheif-examples"),
            Self::Bsdtar => ("bsdtar", "CAB, cpio and rarer archives", "libarchive-tools"),
            Self::Bsdcat => ("bsdcat", "LZ4, lzip and .Z files", "libarchive-tools"),
            Self::Lzop => ("lzop", "lzop files", "lzop"),
            Self::SevenZip => ("7zz", "7z, disk images and rarer archives", "7zip"),
            Self::Tiff2rgba => ("tiff2rgba", "rarer kinds of TIFF", "libtiff-tools"),
            Self::DcrawEmu => ("dcraw_emu", "camera raw files", "libraw-bin"),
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
    let stamp =
        |helper: Helper| helper.find()?.metadata().ok().map(|file| (file.len(), file.mtime()));
    format!("{:?}", Helper::ALL.map(stamp))
}
