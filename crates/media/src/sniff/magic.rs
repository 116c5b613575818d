//! Binary formats, known by their first bytes.
//!
//! A file taken for a format that it is not ends as a gap, so short marks need a second check.

use super::embedded::{RAR4_MARK, RAR5_MARK, SEVEN_ZIP_MARK};
use super::text::is_text;
use crate::bytes::Fields;
use crate::file_type::{Compression, Format, Video};

pub(super) const ISO_9660: Format = Format::OtherArchive("application/x-iso9660-image");
const ZIP: Format = Format::Zip("application/zip");

const fn video(mime: &'static str, demuxer: &'static str) -> Format {
    Format::Video(Video { mime, demuxer })
}

/// Marks that no text begins with.
const MARKS: &[(&[u8], Format)] = &[
    (b"\xff\xd8\xff", Format::Jpeg),
    (b"\x89PNG\r\n\x1a\n", Format::Png),
    (b"II*\0", Format::Tiff),
    (b"MM\0*", Format::Tiff),
    (b"II+\0\x08\0", Format::Tiff),
    (b"MM\0+\0\x08", Format::Tiff),
    (b"\xff\x0a", Format::JpegXl),
    (b"\0\0\0\x0cJXL \r\n\x87\n", Format::JpegXl),
    (b"\xd7\xcd\xc6\x9a\0\0", Format::Wmf),
    (b"\x01\0\x09\0\0\x03", Format::Wmf),
    (b"FLV\x01", video("video/x-flv", "flv")),
    (b"\0\0\x01\xba", video("video/mpeg", "mpeg")),
    (b"\x30\x26\xb2\x75\x8e\x66\xcf\x11", video("video/x-ms-asf", "asf")),
    (b"ID3\x02", Format::TaggedAudio("audio/mpeg")),
    (b"ID3\x03", Format::TaggedAudio("audio/mpeg")),
    (b"ID3\x04", Format::TaggedAudio("audio/mpeg")),
    (b"fLaC\0", Format::TaggedAudio("audio/flac")),
    (b"%PDF-", Format::Pdf),
    (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", Format::Compound),
    (b"PK\x05\x06", ZIP),
    (b"PK\x07\x08PK", ZIP),
    (b"PK00PK\x03\x04", ZIP),
    (b"\xfd7zXZ\0", Format::Compressed(Compression::Xz)),
    (b"\x28\xb5\x2f\xfd", Format::Compressed(Compression::Zstd)),
    (b"\x04\x22\x4d\x18", Format::Compressed(Compression::Lz4)),
    (b"\x02\x21\x4c\x18", Format::Compressed(Compression::Lz4)),
    (b"LZIP\x01", Format::Compressed(Compression::Lzip)),
    (SEVEN_ZIP_MARK, Format::SevenZip),
    (RAR4_MARK, Format::Rar),
    (RAR5_MARK, Format::Rar),
    (b"MSCF\0\0\0\0", Format::OtherArchive("application/vnd.ms-cab-compressed")),
    (b"!<arch>\n", Format::Ar),
    (b"xar!\0", Format::OtherArchive("application/x-xar")),
    (b"\xed\xab\xee\xdb\x03", Format::OtherArchive("application/x-rpm")),
    (b"\x7fELF", Format::Opaque("application/x-elf")),
    (b"\xcf\xfa\xed\xfe", Format::Opaque("application/x-mach-binary")),
    (b"\0asm", Format::Opaque("application/wasm")),
    (b"SQLite format 3\0", Format::Opaque("application/vnd.sqlite3")),
    (b"{\\rtf", Format::Opaque("application/rtf")),
    (b"%!PS", Format::Opaque("application/postscript")),
    (b"8BPS\0", Format::Opaque("image/vnd.adobe.photoshop")),
    (b"\0\0\0\x0cjP  ", Format::Opaque("image/jp2")),
    (b"wOFF\0", Format::Opaque("font/woff")),
    (b"wOF2\0", Format::Opaque("font/woff2")),
];

pub(super) fn format(head: &[u8]) -> Option<Format> {
    let marked = MARKS.iter().find(|(mark, _)| head.starts_with(mark));
    if let Some((_, format)) = marked {
        return Some(*format);
    }
    if is_text(head) && !is_disguised_as_text(head) {
        return None;
    }
    picture(head).or_else(|| recording(head)).or_else(|| archive(head)).or_else(|| {
        // A program's second header may lie beyond the head.
        let second_header = head.after(head.le32(60)?);
        let is_program = second_header.is_empty() || second_header.starts_with(b"PE\0\0");
        (head.starts_with(b"MZ") && is_program).then_some(Format::WindowsProgram)
    })
}

/// A long comment or box can keep the head of a real GIF or MP4 free of control characters.
fn is_disguised_as_text(head: &[u8]) -> bool {
    let is_gif = head.starts_with(b"GIF8")
        && gif_blocks_start(head)
            .and_then(|at| head.byte(at))
            .is_some_and(|it| b"!,".contains(&it));
    is_gif || [b"ftypiso", b"ftypmp4", b"ftypqt ", b"ftyp3gp"].iter().any(|it| head.has(4, *it))
}

/// Where a GIF's blocks begin, after its header and palette.
pub(crate) fn gif_blocks_start(gif: &[u8]) -> Option<usize> {
    let flags = gif.byte(10)?;
    Some(13 + if flags & 0x80 == 0 { 0 } else { 6 << (flags & 7) })
}

fn picture(head: &[u8]) -> Option<Format> {
    if head.starts_with(b"GIF87a") || head.starts_with(b"GIF89a") {
        Some(Format::Gif)
    } else if head.starts_with(b"RIFF") && head.has(8, b"WEBP") {
        Some(Format::Webp)
    } else if head.starts_with(b"BM") && matches!(head.le32(14)?, 12 | 16 | 40..=124) {
        Some(Format::Bmp)
    } else if head.starts_with(b"\x01\0\0\0") && head.has(40, b" EMF") {
        Some(Format::Emf)
    } else {
        is_icon(head)?.then_some(Format::Ico)
    }
}

fn is_icon(head: &[u8]) -> Option<bool> {
    let (count, first_size, first_offset) = (head.le16(4)?, head.le32(14)?, head.le32(18)?);
    let first = head.after(first_offset);
    let holds_picture = match first.le32(0) {
        Some(header_bytes) => matches!(header_bytes, 40..=124) || first.starts_with(b"\x89PNG"),
        None => {
            head.le16(10)? <= 1 && head.le16(12)? <= 32 && first_offset.max(first_size) < 1 << 26
        }
    };
    let is_directory = matches!(head.le32(0)?, 0x1_0000 | 0x2_0000) && count > 0;
    Some(is_directory && first_size >= 40 && first_offset >= 6 + 16 * count && holds_picture)
}

fn recording(head: &[u8]) -> Option<Format> {
    match head.span(4, 4)? {
        b"ftyp" => return Some(by_brand(head)),
        b"moov" | b"mdat" => return Some(video("video/quicktime", "mov")),
        b"wide" | b"free" | b"skip" | b"pnot" | b"uuid" | b"junk" if head.starts_with(&[0]) => {
            return Some(video("video/quicktime", "mov"));
        }
        _ => {}
    }
    if head.starts_with(b"\x1a\x45\xdf\xa3") {
        let is_webm = head.up_to(64).holds(b"webm");
        Some(video(if is_webm { "video/webm" } else { "video/x-matroska" }, "matroska"))
    } else if head.starts_with(b"RIFF") && head.has(8, b"AVI") {
        Some(video("video/x-msvideo", "avi"))
    } else if head.starts_with(b"RIFF") && head.has(8, b"WAVE") {
        Some(Format::Opaque("audio/wav"))
    } else if head.starts_with(b"OggS\0") {
        Some(video(if head.holds(b"\x80theora") { "video/ogg" } else { "audio/ogg" }, "ogg"))
    } else if is_transport_stream(head, 0, 188) || is_transport_stream(head, 4, 192) {
        Some(video("video/mp2t", "mpegts"))
    } else {
        None
    }
}

fn by_brand(head: &[u8]) -> Format {
    let brands = head.up_to(head.be32(0).unwrap_or(0)).after(8);
    let has = |wanted: &[&[u8]]| brands.chunks_exact(4).any(|brand| wanted.contains(&brand));
    if has(&[b"avif", b"avis"]) {
        Format::Avif
    } else if has(&[b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1"]) {
        Format::Heic
    } else if brands.starts_with(b"qt  ") {
        video("video/quicktime", "mov")
    } else if brands.starts_with(b"M4A ") || brands.starts_with(b"M4B ") {
        video("audio/mp4", "mov")
    } else {
        video("video/mp4", "mov")
    }
}

fn is_transport_stream(head: &[u8], first: usize, packet_bytes: usize) -> bool {
    (0..6).map(|index| first + index * packet_bytes).all(|at| {
        matches!(head.array(at), Some([0x47, flags, _, kind]) if flags < 0x80 && kind & 0x30 != 0)
    })
}

fn archive(head: &[u8]) -> Option<Format> {
    let compression = match head {
        [b'P', b'K', 3, 4, ..] => return Some(zip_or_document(head)),
        [b'0', b'7', b'0', b'7', b'0', b'1' | b'2' | b'7', ..]
            if head.span(6, 70)?.iter().all(u8::is_ascii_hexdigit) =>
        {
            return Some(Format::OtherArchive("application/x-cpio"));
        }
        [_, _, b'-', b'l', b'h', b'0'..=b'7' | b'd', b'-', ..] => {
            return Some(Format::OtherArchive("application/x-lzh-compressed"));
        }
        [0x1f, 0x8b, 8, 0..0x20, ..] => Compression::Gzip,
        [0x1f, 0x9d, 0x90, _, second, ..] if second & 1 == 0 => Compression::Compress,
        [b'B', b'Z', b'h', b'1'..=b'9', 0x31, 0x41, ..]
        | [b'B', b'Z', b'h', b'1'..=b'9', 0x17, 0x72, ..] => Compression::Bzip2,
        // A frame that decoders skip, as parallel compressors write first.
        [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => match head.after(8 + head.le32(4)?) {
            [0x04, 0x22, 0x4d, 0x18, ..] => Compression::Lz4,
            _ => Compression::Zstd,
        },
        [0x5d, 0, 0, _, 0..=4, ..] if head.le16(3)? > 0 && head.byte(13)? == 0 => {
            let size = u64::from_le_bytes(head.array(5)?);
            (size == u64::MAX || (1..1 << 36).contains(&size)).then_some(Compression::Lzma)?
        }
        _ => return None,
    };
    Some(Format::Compressed(compression))
}

/// Only the name in the report depends on this: all zips are read alike.
fn zip_or_document(head: &[u8]) -> Format {
    const DECLARED: [&str; 5] = [
        "application/epub+zip",
        "application/vnd.oasis.opendocument.text",
        "application/vnd.oasis.opendocument.spreadsheet",
        "application/vnd.oasis.opendocument.presentation",
        "application/vnd.oasis.opendocument.graphics",
    ];
    const BY_FOLDER: [(&[u8], &str); 3] = [
        (b"word/", "application/vnd.openxmlformats-officedocument.wordprocessingml.document"),
        (b"xl/", "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"),
        (b"ppt/", "application/vnd.openxmlformats-officedocument.presentationml.presentation"),
    ];
    let declared = DECLARED
        .into_iter()
        .find(|mime| head.has(30, b"mimetype") && head.up_to(200).holds(mime.as_bytes()));
    let by_folder = || {
        memchr::memmem::find_iter(head, b"PK\x03\x04")
            .find_map(|at| BY_FOLDER.iter().find(|(folder, _)| head.has(at + 30, folder)))
            .filter(|_| head.holds(b"[Content_Types].xml") || head.holds(b"_rels/"))
            .map(|(_, mime)| *mime)
    };
    declared.or_else(by_folder).map_or(ZIP, Format::Zip)
}

/// Old tars have no mark, so the header's checksum decides.
pub(super) fn is_tar(head: &[u8]) -> bool {
    let (Some(header), Some(field)) = (head.span(0, 512), head.span(148, 8)) else {
        return false;
    };
    let digits = str::from_utf8(field).unwrap_or_default().trim_matches([' ', '\0']);
    let sum = |bytes: &[u8]| bytes.iter().map(|&byte| u32::from(byte)).sum::<u32>();
    u32::from_str_radix(digits, 8).is_ok_and(|stated| stated == sum(header) - sum(field) + 8 * 32)
        && header.contains(&0)
}
