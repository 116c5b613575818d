//! Binary formats, known by their first bytes.
//!
//! A file taken for a format that it is not ends as a gap, so short marks need a second check.

use super::envelopes::envelope;
use super::marks::{DISK, IN_BINARY, LEADING, MACH_O, still, video};
use super::text::is_text;
use super::{CHUNK_BYTES, SNIFF_BYTES};
use crate::bytes::{Fields, crc32};
use crate::format::{Compression, Format};

pub(super) fn format(bytes: &[u8]) -> Option<Format> {
    let head = bytes.up_to(SNIFF_BYTES);
    let marked = LEADING.iter().find(|(mark, _)| head.starts_with(mark));
    if let Some((_, format)) = marked {
        return Some(*format);
    }
    if is_pnm(head, bytes.len()) == Some(true) {
        return Some(Format::Pnm);
    }
    if is_text(head) && !is_disguised_as_text(head) {
        return None;
    }
    let marked =
        |head: &[u8]| IN_BINARY.iter().find(|mark| head.has(mark.0, mark.1)).map(|mark| mark.2);
    // From the surest to the least sure.
    [recording, picture, archive, marked, program, envelope, disk, bare_video, rare_picture]
        .iter()
        .find_map(|test| test(head))
}

fn program(head: &[u8]) -> Option<Format> {
    // A program's second header may lie beyond the head.
    let has_second = |at: usize| head.after(at).is_empty() || head.has(at, b"PE\0\0");
    Some(match head {
        [b'M', b'Z', ..] if head.le32(60).is_some_and(has_second) => Format::WindowsProgram,
        [b'M', b'Z', _, 0 | 1, ..] => Format::Program("application/x-dosexec"),
        // One goes on with its few architectures, and the other with a version from 45 up.
        [0xca, 0xfe, 0xba, 0xbe, 0, 0, 0, ..45, ..] => MACH_O,
        [0xca, 0xfe, 0xba, 0xbe, ..] => Format::Program("application/java-vm"),
        _ => return None,
    })
}

/// A long comment or box can keep the head of a real GIF or MP4 free of control characters.
fn is_disguised_as_text(head: &[u8]) -> bool {
    let is_gif = head.starts_with(b"GIF8")
        && gif_blocks_start(head)
            .and_then(|at| head.byte(at))
            .is_some_and(|byte| b"!,".contains(&byte));
    is_gif || [b"ftypiso", b"ftypmp4", b"ftypqt ", b"ftyp3gp"].iter().any(|mark| head.has(4, *mark))
}

/// Where a GIF's blocks begin, after its header and palette.
pub(crate) fn gif_blocks_start(gif: &[u8]) -> Option<usize> {
    let flags = gif.byte(10)?;
    Some(13 + if flags & 0x80 == 0 { 0 } else { 6 << (flags & 7) })
}

fn picture(head: &[u8]) -> Option<Format> {
    if head.starts_with(b"BM") && matches!(head.le32(14)?, 12 | 16 | 40..=124) {
        Some(Format::Bmp)
    } else if head.starts_with(b"\x01\0\0\0") && head.has(40, b" EMF") {
        Some(Format::Emf)
    } else {
        is_icon(head)?.then_some(Format::Ico)
    }
}

/// The mark is followed by a width, a height and the highest level, or by PAM's named fields. A
/// table of numbers can begin so too, so what reads as text must also go on as a picture does.
fn is_pnm(head: &[u8], file_bytes: usize) -> Option<bool> {
    let [b'P', kind @ b'1'..=b'7', b'\n' | b'\r' | b' ' | b'\t', rest @ ..] = head else {
        return None;
    };
    if *kind == b'7' {
        return Some(rest.holds(b"ENDHDR"));
    }
    let lines = rest.split(|byte| b"\r\n".contains(byte));
    let mut words = (lines.filter_map(|line| line.split(|&byte| byte == b'#').next()))
        .flat_map(|line| line.split(u8::is_ascii_whitespace))
        .filter(|word| !word.is_empty());
    let mut number = || str::from_utf8(words.next()?).ok()?.parse::<usize>().ok();
    let pixels = number()?.saturating_mul(number()?);
    let highest = if matches!(kind, b'1' | b'4') { 1 } else { number()? };
    let reads_as_text = is_text(head) && head.utf8_chunks().nth(1).is_none();
    let is_level = |word: &[u8]| match kind {
        b'1' => word.iter().all(|digit| b"01".contains(digit)),
        _ => word.iter().all(u8::is_ascii_digit),
    };
    Some(match kind {
        b'1'..=b'3' => words.take(100).all(is_level),
        b'4' => !is_text(head),
        _ => {
            !reads_as_text
                || (matches!(highest, 255 | 65_535) && file_bytes >= pixels.min(CHUNK_BYTES))
        }
    })
}

/// Formats with a short mark or none, which are known by a header that makes sense.
fn rare_picture(head: &[u8]) -> Option<Format> {
    let is_tga = || {
        let [.., 8 | 15 | 16 | 24 | 32, ..0x40] = head.array::<18>(0)? else { return None };
        (head.le16(12)? > 0 && head.le16(14)? > 0).then_some(Format::Tga)
    };
    match head {
        [_, 0, 2 | 3 | 10 | 11, 0, 0, 0, 0, 0 | 15 | 16 | 24 | 32, ..]
        | [_, 1, 1 | 9, _, 0, _, 0 | 1, 15 | 16 | 24 | 32, ..] => is_tga(),
        [0x0a, 0 | 2..=5, 1, 1 | 2 | 4 | 8, ..] if matches!(head.array(64)?, [0, 1..=4]) => {
            Some(still("image/vnd.zbrush.pcx", "pcx_pipe"))
        }
        [1, 0xda, 0 | 1, 1 | 2, 0, 1..=3, ..] => Some(still("image/x-sgi", "sgi_pipe")),
        [b'F' | b'C' | b'Z', b'W', b'S', 1..=50, _, _, _, 0..=8, ..] => {
            Some(Format::UnreadPicture("application/x-shockwave-flash"))
        }
        _ => None,
    }
}

/// Streams as an encoder writes them, outside any container.
fn bare_video(head: &[u8]) -> Option<Format> {
    let unit = head.strip_prefix(b"\0\0\0\x01").or(head.strip_prefix(b"\0\0\x01"));
    Some(match (head, unit.unwrap_or_default()) {
        (_, [0x27 | 0x47 | 0x67, 44 | 66 | 77 | 88 | 100 | 110 | 122 | 244, ..])
        | (
            _,
            [0x09, 0x10 | 0x30 | 0xf0, 0, 0, 0, 1, ..] | [0x09, 0x10 | 0x30 | 0xf0, 0, 0, 1, ..],
        ) => video("video/h264", "h264"),
        (_, [0x40, 1, 0x0c, ..] | [0x46, 1, 0x10 | 0x50, 0, 0, ..]) => video("video/h265", "hevc"),
        (_, [0xb0, _, 0, 0, 1, 0xb5, ..]) => video("video/mp4v-es", "m4v"),
        ([0x12, 0, 0x0a, 8..=20, 0 | 2 | 0x20, ..], _) => video("video/av1", "obu"),
        ([0x1f, 7, 0, 0x3f | 0xbf, ..], _) => video("video/dv", "dv"),
        ([_, _, _, _, 0x11 | 0x12, 0xaf, _, _, _, _, _, _, 8, 0, ..], _) => {
            video("video/x-fli", "flic")
        }
        _ => return None,
    })
}

/// A partition table, or Linux's file system.
fn disk(head: &[u8]) -> Option<Format> {
    let partitions = head.span(446, 64)?.as_chunks::<16>().0;
    let has_table = head.has(510, b"\x55\xaa")
        && partitions.iter().all(|entry| entry[0] & 0x7f == 0)
        && partitions.iter().any(|entry| entry[4] != 0 && entry.le32(12) > Some(0));
    let is_ext = head.has(1080, b"\x53\xef") && head.le32(1048)? <= 6 && head.le32(1100)? <= 1;
    (has_table || is_ext).then_some(DISK)
}

fn is_icon(head: &[u8]) -> Option<bool> {
    let (count, first_size, first_offset) = (head.le16(4)?, head.le32(14)?, head.le32(18)?);
    let first = head.after(first_offset);
    let holds_picture = match first.le32(0) {
        Some(header_bytes) => matches!(header_bytes, 40..=124) || first.starts_with(b"\x89PNG"),
        None => {
            count < 256
                && head.le16(10)? <= 1
                && head.le16(12)? <= 32
                && first_offset.max(first_size) < 1 << 26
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
    } else if (head.starts_with(b"RIFF") || head.starts_with(b"RF64")) && head.has(8, b"WAVE") {
        Some(Format::TaggedAudio("audio/wav"))
    } else if head.starts_with(b"FORM") && head.has(8, b"AIF") {
        Some(Format::TaggedAudio("audio/aiff"))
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
    } else if brands.starts_with(b"crx ") {
        Format::CameraRaw("image/x-canon-cr3")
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
        [0x60, 0xea, ..]
            if head.le32(4 + head.le16(2)?)? == crc32(head.span(4, head.le16(2)?)?) =>
        {
            return Some(Format::Volume("application/x-arj"));
        }
        [0xc7, 0x71, ..] | [0x71, 0xc7, ..] if is_binary_cpio(head)? => {
            return Some(Format::OtherArchive("application/x-cpio"));
        }
        [0x78, 0x01 | 0x5e | 0x9c | 0xda, ..] => Compression::Zlib,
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

/// The first name ends where the header says. Its length may be in either byte order.
fn is_binary_cpio(head: &[u8]) -> Option<bool> {
    let name = head.span(26, head.le16(20)?.min(head.be16(20)?))?.strip_suffix(&[0])?;
    Some((1..256).contains(&name.len()) && is_text(name))
}

/// Old tars have no mark, so the header's checksum decides.
pub(crate) fn is_tar(head: &[u8]) -> bool {
    let (Some(header), Some(field)) = (head.span(0, 512), head.span(148, 8)) else {
        return false;
    };
    let digits = str::from_utf8(field).unwrap_or_default().trim_matches([' ', '\0']);
    let sum = |bytes: &[u8]| bytes.iter().map(|&byte| u32::from(byte)).sum::<u32>();
    u32::from_str_radix(digits, 8).is_ok_and(|stated| stated == sum(header) - sum(field) + 8 * 32)
        && header.contains(&0)
}
