//! Files that hold sound and no video. This only names them: the walk still looks for pictures.

use std::io::{self, Read, Seek, SeekFrom};

use crate::bytes::Fields;

/// A file with more boxes than this before its tracks keeps the type that its mark gives it.
const MAX_BOXES: usize = 64;
/// A track says what it is within this many bytes.
const TRACK_HEAD_BYTES: u64 = 4096;
const ASF_AUDIO: &[u8] = b"\x40\x9e\x69\xf8\x4d\x5b\xcf\x11";
const ASF_VIDEO: &[u8] = b"\xc0\xef\x19\xbc\x4d\x5b\xcf\x11";
const MARKS: [(&[u8], &str); 4] = [
    (b"#!AMR", "audio/amr"),
    (b"caff\0\x01", "audio/x-caf"),
    (b".snd\0\0", "audio/basic"),
    (b"MThd\0\0\0\x06", "audio/midi"),
];
/// Kilobits a second of MPEG audio: layers III and II of version 1, and both of the later versions.
const BIT_RATES: [[usize; 15]; 3] = [
    [0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320],
    [0, 32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384],
    [0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160],
];

/// The type of a file in a container that can hold video, if it holds only sound.
pub(super) fn sound_only_type(
    container: &str,
    head: &[u8],
    file: &mut (impl Read + Seek),
) -> io::Result<Option<&'static str>> {
    let (is_sound_only, media_type) = match container {
        "video/mp4" | "video/quicktime" => (has_only_sound_tracks(file)?, "audio/mp4"),
        "video/webm" => (has_only_sound_codecs(head), "audio/webm"),
        "video/x-matroska" => (has_only_sound_codecs(head), "audio/x-matroska"),
        "video/x-ms-asf" => {
            let header = head.span(0, head.le64(16).unwrap_or(0)).unwrap_or_default();
            (header.holds(ASF_AUDIO) && !header.holds(ASF_VIDEO), "audio/x-ms-wma")
        }
        _ => return Ok(None),
    };
    Ok(is_sound_only.then_some(media_type))
}

fn has_only_sound_tracks(file: &mut (impl Read + Seek)) -> io::Result<bool> {
    let (mut at, mut end, mut has_sound) = (0, file.seek(SeekFrom::End(0))?, false);
    for _ in 0..MAX_BOXES {
        if at >= end {
            return Ok(has_sound);
        }
        let mut head = Vec::new();
        file.seek(SeekFrom::Start(at))?;
        file.take(TRACK_HEAD_BYTES).read_to_end(&mut head)?;
        let size = match head.be32(0) {
            Some(1) => head.array(8).map_or(0, u64::from_be_bytes),
            size => size.unwrap_or(0) as u64,
        };
        let handler = memchr::memmem::find(&head, b"hdlr").and_then(|at| head.span(at + 12, 4));
        match (head.span(4, 4), handler) {
            _ if size < 8 => break,
            (Some(b"moov"), _) => {
                (at, end) = (at + 8, end.min(at.saturating_add(size)));
                continue;
            }
            (Some(b"trak"), Some(b"soun")) => has_sound = true,
            (Some(b"trak"), None | Some(b"vide" | b"pict" | b"auxv")) => break,
            _ => {}
        }
        at = at.saturating_add(size);
    }
    Ok(false)
}

/// Matroska names each track's codec, after the mark of that field and its length.
fn has_only_sound_codecs(head: &[u8]) -> bool {
    let has_codec = |prefix: &[u8]| {
        let is_field = |at: usize| {
            [2, 9].iter().any(|back| at.checked_sub(*back).is_some_and(|mark| head[mark] == 0x86))
        };
        memchr::memmem::find_iter(head.up_to(64 << 10), prefix).any(|at| {
            is_field(at)
                && head.span(at + 2, 3).is_some_and(|name| name.iter().all(u8::is_ascii_graphic))
        })
    };
    has_codec(b"A_") && !has_codec(b"V_")
}

/// The type of sound that no container and no tag names.
pub(super) fn bare_type(head: &[u8]) -> Option<&'static str> {
    // Chance gives one frame's header, but not four in a row.
    let is_stream = |frame_bytes: fn(&[u8]) -> Option<usize>| {
        let padding = head.iter().take(4096).take_while(|byte| **byte == 0).count();
        (0..4).try_fold(padding, |at, _| Some(at + frame_bytes(head.after(at))?)).is_some()
    };
    let marked = MARKS.iter().find(|(mark, _)| head.starts_with(mark)).map(|(_, name)| *name);
    marked
        .or(is_stream(mpeg_frame_bytes).then_some("audio/mpeg"))
        .or(is_stream(adts_frame_bytes).then_some("audio/aac"))
}

fn mpeg_frame_bytes(frame: &[u8]) -> Option<usize> {
    let [0xff, second @ 0xe0..=0xff, third] = frame.array(0)?.map(usize::from) else { return None };
    let (rates, divisor, factor) = match (second >> 3 & 3, second >> 1 & 3) {
        (3, layer @ (1 | 2)) => (BIT_RATES[layer - 1], 1, 144),
        (version @ (0 | 2), layer @ (1 | 2)) => (BIT_RATES[2], 4 - version, 72 * layer),
        _ => return None,
    };
    let kilobits = rates.get(third >> 4).filter(|rate| **rate > 0)?;
    let hertz = [44_100, 48_000, 32_000].get(third >> 2 & 3)? / divisor;
    Some(factor * kilobits * 1000 / hertz + (third >> 1 & 1))
}

fn adts_frame_bytes(frame: &[u8]) -> Option<usize> {
    Some(frame.be32(2)? >> 5 & 0x1fff)
        .filter(|bytes| *bytes > 7 && frame.be16(0).is_some_and(|sync| sync & 0xfff6 == 0xfff0))
}
