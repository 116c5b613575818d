//! The formats that Cordon knows, and what each can hold.

use crate::PartKind;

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
    Jpeg2000,
    Photoshop,
    Pnm,
    Tga,
    Qoi,
    Icns,
    /// A picture that ffmpeg decodes.
    Still(Demuxed),
    CameraRaw(&'static str),
    Svg,
    Emf,
    Wmf,
    Pict,
    PostScript,
    Video(Demuxed),
    /// Audio whose tags may hold cover art, with its MIME type.
    TaggedAudio(&'static str),
    Text,
    Html,
    Xml,
    Pdf,
    Rtf,
    Mail,
    /// Outlook's `winmail.dat`.
    Tnef,
    /// CMS, which wraps the content of an S/MIME message or a `.p7m` file in its signature.
    Signed,
    OneNote,
    /// Microsoft's compound file: legacy Office, encrypted Office, Outlook messages, installers.
    Compound,
    Zip,
    Tar,
    Ar,
    Warc,
    Compressed(Compression),
    SevenZip,
    Rar,
    /// Another archive that libarchive reads, with its MIME type.
    OtherArchive(&'static str),
    /// A disk image or archive that 7-Zip reads, with its MIME type.
    Volume(&'static str),
    Udf,
    WindowsProgram,
    /// Any other machine or byte code, with its MIME type.
    Program(&'static str),
    /// Nothing opens these three, so each is a gap.
    UnreadPicture(&'static str),
    UnreadContainer(&'static str),
    Encrypted(&'static str),
    /// Named for the report. It holds neither pictures nor files.
    Opaque(&'static str),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Demuxed {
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
    Lzop,
    Zlib,
}

impl Compression {
    pub fn needs_helper(self) -> bool {
        matches!(self, Self::Lz4 | Self::Lzip | Self::Compress | Self::Lzop)
    }
}

impl Format {
    pub fn is_picture_or_video(self) -> bool {
        use Format::*;
        match self {
            Jpeg | Png | Gif | Webp | Bmp | Ico | Tiff | Avif | Heic | JpegXl | Svg => true,
            Jpeg2000 | Photoshop | Pnm | Qoi | Icns | Still(_) | CameraRaw(_) => true,
            Video(video) => video.mime.starts_with("video/"),
            _ => false,
        }
    }

    /// Whether whole files may lie in it as they are, which its reader then adds as parts.
    pub fn stores_members(self) -> bool {
        use Format::*;
        match self {
            Pdf | Tnef | Signed | OneNote | Compound | Zip | Tar | Ar | Warc | SevenZip | Rar => {
                true
            }
            OtherArchive(_) | Volume(_) | Udf | UnreadContainer(_) | Encrypted(_) => true,
            Compressed(method) => method != Compression::Zlib,
            _ => false,
        }
    }

    pub fn is_text(self) -> bool {
        matches!(self, Self::Text | Self::Html | Self::Xml)
    }

    /// `others` are the formats that the same bytes are as well.
    pub fn kind(self, others: &[Self]) -> PartKind {
        use Format::*;
        match self {
            _ if !others.is_empty() => PartKind::Document,
            Tar => PartKind::Tar,
            Zip | Compressed(_) | Ar | Warc | SevenZip | Rar | OtherArchive(_) | Volume(_)
            | Udf | Mail => PartKind::Archive,
            Text | Html | Xml | WindowsProgram | Program(_) | Opaque(_) => PartKind::Other,
            _ if self.is_picture_or_video() => PartKind::Picture,
            _ => PartKind::Document,
        }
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
            Self::Jpeg2000 => "image/jp2",
            Self::Photoshop => "image/vnd.adobe.photoshop",
            Self::Pnm => "image/x-portable-anymap",
            Self::Tga => "image/x-tga",
            Self::Qoi => "image/qoi",
            Self::Icns => "image/x-icns",
            Self::Pict => "image/x-pict",
            Self::PostScript => "application/postscript",
            Self::Text => "text/plain",
            Self::Rtf => "application/rtf",
            Self::Tnef => "application/vnd.ms-tnef",
            Self::Signed => "application/pkcs7-mime",
            Self::OneNote => "application/onenote",
            Self::Zip => "application/zip",
            Self::Udf => "application/x-udf-image",
            Self::Compressed(Compression::Lzop) => "application/x-lzop",
            Self::Compressed(Compression::Zlib) => "application/zlib",
            Self::Svg => "image/svg+xml",
            Self::Emf => "image/emf",
            Self::Wmf => "image/wmf",
            Self::Html => "text/html",
            Self::Xml => "application/xml",
            Self::Pdf => "application/pdf",
            Self::Mail => "message/rfc822",
            Self::Compound => "application/x-ole-storage",
            Self::Ar => "application/x-archive",
            Self::Warc => "application/warc",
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
            Self::Video(Demuxed { mime, .. })
            | Self::Still(Demuxed { mime, .. })
            | Self::CameraRaw(mime)
            | Self::TaggedAudio(mime)
            | Self::Volume(mime)
            | Self::UnreadPicture(mime)
            | Self::UnreadContainer(mime)
            | Self::Encrypted(mime)
            | Self::OtherArchive(mime)
            | Self::Program(mime)
            | Self::Opaque(mime) => mime,
        }
    }
}
