//! The pictures and objects in the drawings of Office 97–2003. Finding their records by their
//! headers spares parsing the structures that point at them.

use std::io::Read;

use flate2::bufread::ZlibDecoder;

use super::records;
use crate::bytes::Fields;
use crate::formats::picture::{carved, metafile};
use crate::sink::{ReadResult, Sink};

/// Excel cuts its drawings into records of about 8 KB.
pub(crate) fn read_workbook(sink: &mut Sink, workbook: &[u8]) -> ReadResult {
    const CONTINUED: usize = 0x3c;
    const DRAWINGS: usize = 0xeb;
    const HEADER_DRAWINGS: usize = 0x866;
    const BITMAPS: [usize; 2] = [0x7f, 0xe9];
    let mut records = records(workbook).peekable();
    let mut drawings = Vec::new();
    while let Some((kind, first)) = records.next() {
        let mut bitmap = Vec::new();
        let joined = match kind {
            DRAWINGS | HEADER_DRAWINGS => &mut drawings,
            _ if BITMAPS.contains(&kind) => &mut bitmap,
            _ => continue,
        };
        joined.extend(first.after(if kind == HEADER_DRAWINGS { 14 } else { 0 }));
        while let Some((_, more)) = records.next_if(|(kind, _)| *kind == CONTINUED) {
            joined.extend(more);
        }
        if bitmap.le16(0) == Some(9) {
            metafile::read_bitmap(sink, bitmap.after(8))?;
        } else {
            drawings.extend(bitmap);
        }
    }
    read_pictures(sink, &drawings)
}

/// PowerPoint's embedded objects: each a deflated compound file.
pub(crate) fn read_objects(sink: &mut Sink, presentation: &[u8]) -> ReadResult {
    let (mut rest, mut number): (&[u8], u32) = (presentation, 0);
    while let (Some(kind), Some(length)) = (rest.le32(0), rest.le32(4)) {
        let body = rest.after(8).up_to(length);
        rest = rest.after(8 + length);
        if kind >> 16 == 0x1011 {
            number += 1;
            sink.enter(&format!("object {number}"), |sink| match body.le32(0) {
                Some(size) if kind & 0x10 != 0 => read_deflated(sink, body.after(4), size),
                _ => sink.add_part(body.into()),
            })?;
        }
    }
    Ok(())
}

/// Office may leave the stream without an end, so it is read only up to its stated size.
fn read_deflated(sink: &mut Sink, packed: &[u8], size: usize) -> ReadResult {
    sink.add_stream(&mut ZlibDecoder::new(packed).take(size as u64))
}

pub(crate) fn read_pictures(sink: &mut Sink, stream: &[u8]) -> ReadResult {
    let (mut number, mut read_up_to): (u32, usize) = (0, 0);
    for at in memchr::memchr_iter(0xf0, stream).filter_map(|at| at.checked_sub(3)) {
        let Some((kind, picture, length)) =
            picture_record(stream.after(at)).filter(|_| at >= read_up_to)
        else {
            continue;
        };
        // Older versions, and other programs, store pictures without such records.
        carved::read_pictures(sink, stream.up_to(at).after(read_up_to), &mut number)?;
        (number, read_up_to) = (number + 1, at + length);
        sink.enter(&format!("picture {number}"), |sink| {
            match (kind, picture.le32(0), picture.byte(32)) {
                (Kind::Bitmap, ..) => metafile::read_bitmap(sink, picture.after(1)),
                (Kind::File, ..) => sink.add_part(picture.after(1).into()),
                (Kind::Metafile, Some(size), Some(0)) => {
                    read_deflated(sink, picture.after(34), size)
                }
                (Kind::Metafile, ..) => sink.add_part(picture.after(34).into()),
            }
        })?;
    }
    carved::read_pictures(sink, stream.after(read_up_to), &mut number)
}

enum Kind {
    File,
    Bitmap,
    Metafile,
}

/// The record's kind, what follows its identifiers, and its whole length.
fn picture_record(record: &[u8]) -> Option<(Kind, &[u8], usize)> {
    // The instance's lowest bit announces a second identifier.
    let (instance, has_second_id) = (record.le16(0)? & !0x10, record.le16(0)? & 0x10 != 0);
    let kind = match (instance, record.le16(2)?) {
        (0x46a0 | 0x6e20, 0xf01d | 0xf02a) | (0x6e00, 0xf01e) | (0x6e40, 0xf029) => Kind::File,
        (0x7a80, 0xf01f) => Kind::Bitmap,
        (0x3d40, 0xf01a) | (0x2160, 0xf01b) | (0x5420, 0xf01c) => Kind::Metafile,
        _ => return None,
    };
    let body = record.span(8, record.le32(4)?)?;
    Some((kind, body.after(if has_second_id { 32 } else { 16 }), 8 + body.len()))
}
