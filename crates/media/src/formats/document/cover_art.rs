//! Cover art in the tags of MP3, FLAC, WAV and AIFF files.

use crate::bytes::Fields;
use crate::sink::{ReadResult, Sink};
use crate::sniff;

const FLAC_PICTURE_BLOCK: u8 = 6;

pub(crate) fn read(sink: &mut Sink, bytes: &[u8]) -> ReadResult {
    if bytes.starts_with(b"RIFF") || bytes.starts_with(b"FORM") {
        return read_chunks(sink, bytes);
    }
    let Some(mut blocks) = bytes.strip_prefix(b"fLaC") else {
        // Players skip an ID3 tag before a file of any kind.
        let rest = read_id3(sink, bytes)?;
        let is_bare_sound = sniff::formats(rest) == (sniff::UNKNOWN, Vec::new());
        return if is_bare_sound { Ok(()) } else { sink.add_member("", rest) };
    };
    while let (Some(kind), Some(header)) = (blocks.byte(0), blocks.be32(0)) {
        let length = header & 0xff_ffff;
        let block = blocks.after(4).up_to(length);
        if let Some(picture) = flac_picture(block).filter(|_| kind & 0x7f == FLAC_PICTURE_BLOCK) {
            sink.add_member("cover art", picture)?;
        }
        let is_last = kind & 0x80 != 0;
        blocks = if is_last { &[] } else { blocks.after(4 + length) };
    }
    Ok(())
}

/// WAV and AIFF keep an ID3 tag in a chunk. They differ in their byte order.
fn read_chunks(sink: &mut Sink, bytes: &[u8]) -> ReadResult {
    let mut rest = bytes.after(12);
    while let Some(length) = if bytes.starts_with(b"RIFF") { rest.le32(4) } else { rest.be32(4) } {
        // Some taggers append the tag without a chunk.
        if let Some(at) =
            [0, 8].into_iter().find(|&at| matches!(rest.array(at), Some([b'I', b'D', b'3', 2..=4])))
        {
            rest = read_id3(sink, rest.after(at))?;
        } else {
            rest = rest.after(8 + length.next_multiple_of(2));
        }
    }
    Ok(())
}

fn flac_picture(block: &[u8]) -> Option<&[u8]> {
    let description = 8 + block.be32(4)?;
    Some(block.after(description + 4 + block.be32(description)? + 20))
}

/// Returns what follows the tag.
fn read_id3<'a>(sink: &mut Sink, bytes: &'a [u8]) -> ReadResult<&'a [u8]> {
    let (Some([version, _, flags]), Some(size)) = (bytes.array(3), seven_bit_size(bytes, 6)) else {
        return Ok(&[]);
    };
    let is_escaped = flags & 0x80 != 0;
    let tag = unescaped(bytes.after(10).up_to(size), is_escaped && version < 4);
    let extension = match version {
        _ if flags & 0x40 == 0 => None,
        3 => tag.be32(0).map(|size| size + 4),
        _ => seven_bit_size(&tag, 0),
    };
    let mut frames = tag.after(extension.unwrap_or(0));
    loop {
        let (header_bytes, size) = match version {
            2 => (6, frames.be32(2).map(|field| field & 0xff_ffff)),
            3 => (10, frames.be32(4)),
            _ => (10, seven_bit_size(frames, 4)),
        };
        let Some(size) = size.filter(|_| !frames.starts_with(&[0])) else { break };
        if frames.starts_with(b"APIC") || (version == 2 && frames.starts_with(b"PIC")) {
            let is_escaped = version == 4 && (is_escaped || frames.byte(9).unwrap_or(0) & 2 != 0);
            let frame = unescaped(frames.after(header_bytes).up_to(size), is_escaped);
            sink.add_member("cover art", from_first_picture_mark(&frame))?;
        }
        frames = frames.after(header_bytes + size);
    }
    Ok(bytes.after(10 + size))
}

/// Taggers disagree about how the description before the picture ends.
fn from_first_picture_mark(frame: &[u8]) -> &[u8] {
    const MARKS: [&[u8]; 5] = [b"\0\xff\xd8\xff", b"\0\x89PNG", b"\0GIF8", b"\0RIFF", b"\0BM"];
    let first = MARKS.iter().filter_map(|mark| memchr::memmem::find(frame, mark)).min();
    first.map_or(&[], |at| frame.after(at + 1))
}

fn seven_bit_size(bytes: &[u8], at: usize) -> Option<usize> {
    Some(bytes.span(at, 4)?.iter().fold(0, |size, byte| size << 7 | usize::from(byte & 0x7f)))
}

/// Tags may put a zero after each 0xFF, so that players do not take it for audio.
fn unescaped(bytes: &[u8], is_escaped: bool) -> Vec<u8> {
    let previous = [0].iter().chain(bytes);
    let kept = bytes.iter().zip(previous).filter(|pair| !is_escaped || *pair != (&0, &0xff));
    kept.map(|(byte, _)| *byte).collect()
}
