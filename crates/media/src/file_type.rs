//! What a file is, and what follows from that.

use crate::Divisible;
use crate::clamav_cost::is_decoded_by_clamav;

/// A file's type, as told by its content.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct FileType {
    pub(crate) format: Format,
    /// An archive or a second format lies inside or behind it: a self-extractor or a polyglot.
    pub(crate) carries_container: bool,
    /// It is HTML or XML with pictures written into the text.
    pub(crate) carries_pictures: bool,
}

impl FileType {
    pub fn mime(self) -> &'static str {
        self.format.mime()
    }

    /// Whether the file is itself a picture or video in a format that is read.
    pub fn is_picture_or_video(self) -> bool {
        self.format.is_picture_or_video()
    }

    /// If not, [`Decoders::pictures`](crate::Decoders::pictures) has nothing to do.
    pub fn may_hold_pictures(self) -> bool {
        self.format.may_hold_pictures() || self.carries_container || self.carries_pictures
    }

    /// If not, [`Decoders::parts`](crate::Decoders::parts) has nothing to do.
    pub fn may_hide_from_clamav(self) -> bool {
        self.format.is_container() || self.carries_container
    }

    /// If not, a [`Scope::Survey`](crate::Scope::Survey) has nothing to do.
    pub fn may_be_costly_to_clamav(self) -> bool {
        self.may_hide_from_clamav() || self.carries_pictures || is_decoded_by_clamav(self.format)
    }

    pub fn divisible(self) -> Divisible {
        use Format::*;
        match self.format {
            _ if self.carries_container => Divisible::No,
            Tar => Divisible::Wholly,
            Zip(_) | Compressed(_) | Ar | SevenZip | Rar | OtherArchive(_) | Mail => {
                Divisible::Members
            }
            _ => Divisible::No,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Format {
    Jpeg,
    Png,
    Gif,
    Webp,
    Bmp,
    Ico,
    Tiff,
    Avif,
    Heic,
    JpegXl,
    Svg,
    Emf,
    Wmf,
    Video(Video),
    /// Audio whose tags may hold cover art, with its MIME type.
    TaggedAudio(&'static str),
    Html,
    Xml,
    Pdf,
    Mail,
    /// Microsoft's compound file: legacy Office, encrypted Office, Outlook messages, installers.
    Compound,
    /// A zip, with the MIME type of the document that it is, if it is one.
    Zip(&'static str),
    Tar,
    Ar,
    Compressed(Compression),
    SevenZip,
    Rar,
    /// Another archive that libarchive reads, with its MIME type.
    OtherArchive(&'static str),
    WindowsProgram,
    /// Named for the report, and not looked into.
    Opaque(&'static str),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Video {
    pub mime: &'static str,
    /// ffmpeg's name for the container.
    pub demuxer: &'static str,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Compression {
    Gzip,
    Bzip2,
    Xz,
    Zstd,
    Lzma,
    Lz4,
    Lzip,
    Compress,
}

impl Compression {
    pub fn needs_helper(self) -> bool {
        matches!(self, Self::Lz4 | Self::Lzip | Self::Compress)
    }
}

impl Format {
    pub fn is_picture_or_video(self) -> bool {
        use Format::*;
        match self {
            Jpeg | Png | Gif | Webp | Bmp | Ico | Tiff | Avif | Heic | JpegXl | Svg => true,
            Video(video) => video.mime.starts_with("video/"),
            _ => false,
        }
    }

    /// Whether it holds other files.
    pub fn is_container(self) -> bool {
        use Format::*;
        matches!(self, Pdf | Mail | Compound | Zip(_) | Tar | Compressed(_))
            || matches!(self, Ar | SevenZip | Rar | OtherArchive(_))
    }

    pub fn is_markup(self) -> bool {
        matches!(self, Self::Html | Self::Xml)
    }

    pub fn may_hold_pictures(self) -> bool {
        !self.is_markup() && !matches!(self, Self::WindowsProgram | Self::Opaque(_))
    }

    pub fn mime(self) -> &'static str {
        match self {
            Self::Jpeg => "image/jpeg",
            Self::Png => "image/png",
            Self::Gif => "image/gif",
            Self::Webp => "image/webp",
            Self::Bmp => "image/bmp",
            Self::Ico => "image/vnd.microsoft.icon",
            Self::Tiff => "image/tiff",
            Self::Avif => "image/avif",
            Self::Heic => "image/heic",
            Self::JpegXl => "image/jxl",
            Self::Svg => "image/svg+xml",
            Self::Emf => "image/emf",
            Self::Wmf => "image/wmf",
            Self::Html => "text/html",
            Self::Xml => "application/xml",
            Self::Pdf => "application/pdf",
            Self::Mail => "message/rfc822",
            Self::Compound => "application/x-ole-storage",
            Self::Ar => "application/x-archive",
            Self::Tar => "application/x-tar",
            Self::Compressed(Compression::Gzip) => "application/gzip",
            Self::Compressed(Compression::Bzip2) => "application/x-bzip2",
            Self::Compressed(Compression::Xz) => "application/x-xz",
            Self::Compressed(Compression::Zstd) => "application/zstd",
            Self::Compressed(Compression::Lzma) => "application/x-lzma",
            Self::Compressed(Compression::Lz4) => "application/x-lz4",
            Self::Compressed(Compression::Lzip) => "application/x-lzip",
            Self::Compressed(Compression::Compress) => "application/x-compress",
            Self::SevenZip => "application/x-7z-compressed",
            Self::Rar => "application/vnd.rar",
            Self::WindowsProgram => "application/vnd.microsoft.portable-executable",
            Self::Video(Video { mime, .. })
            | Self::TaggedAudio(mime)
            | Self::Zip(mime)
            | Self::OtherArchive(mime)
            | Self::Opaque(mime) => mime,
        }
    }
}
