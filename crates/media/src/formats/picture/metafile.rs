//! The bitmaps inside Windows metafiles (EMF, WMF), which is how Office stores many pasted
//! pictures. Their lines and text are not drawn.

use std::io::Cursor;

use image::codecs::bmp::BmpDecoder;

use super::web;
use crate::bytes::Fields;
use crate::sink::{ReadError, ReadResult, Sink};

const EMF_END: usize = 14;
const EMF_COMMENT: usize = 70;
const EMF_PLUS_OBJECT: usize = 0x4008;

pub(crate) fn read_emf(sink: &mut Sink, bytes: &[u8]) -> ReadResult {
    let mut rest = bytes;
    let mut continued = Vec::new();
    while let (Some(kind), Some(size @ 8..)) = (rest.le32(0), rest.le32(4)) {
        let Some(record) = rest.span(0, size) else { return cut_short(sink) };
        rest = rest.after(size);
        // Where the record gives the offsets and sizes of its bitmap's header and pixels.
        let fields = match kind {
            76..=78 | 114 | 116 => 84,
            79 => 96,
            80 | 81 => 48,
            93 | 94 => 16,
            EMF_COMMENT if record.has(12, b"EMF+") => {
                read_emf_plus(sink, record.after(16), &mut continued)?;
                continue;
            }
            EMF_END => break,
            _ => continue,
        };
        let part = |at| record.span(record.le32(at)?, record.le32(at + 4)?);
        if let (Some(header @ [_, ..]), Some(pixels)) = (part(fields), part(fields + 8)) {
            read_bitmap(sink, &[header, pixels].concat())?;
        }
    }
    Ok(())
}

/// A large object is spread over several records; `object` gathers it.
fn read_emf_plus(sink: &mut Sink, mut records: &[u8], object: &mut Vec<u8>) -> ReadResult {
    while let (Some(kind), Some(flags), Some(size @ 12..)) =
        (records.le16(0), records.le16(2), records.le32(4))
    {
        let data = records.up_to(size).after(12);
        records = records.after(size);
        let is_image = flags >> 8 & 0x7f == 5;
        if kind != EMF_PLUS_OBJECT || !is_image {
            continue;
        }
        let total = data.le32(0).filter(|_| flags & 0x8000 != 0);
        object.extend_from_slice(data.after(if total.is_some() { 4 } else { 0 }));
        if total.is_some_and(|total| object.len() < total) {
            continue;
        }
        match (object.le32(4), object.le32(24)) {
            (Some(1), Some(1)) => sink.add_member("bitmap", object.after(28))?,
            (Some(2), _) => sink.add_member("metafile", object.after(16))?,
            _ => {}
        }
        object.clear();
    }
    Ok(())
}

pub(crate) fn read_wmf(sink: &mut Sink, bytes: &[u8]) -> ReadResult {
    let placement_bytes = if bytes.starts_with(b"\xd7") { 22 } else { 0 };
    let mut rest = bytes.after(placement_bytes + 18);
    while let (Some(words @ 3..), Some(function @ 1..)) = (rest.le32(0), rest.le16(4)) {
        let Some(record) = rest.span(0, 2 * words) else { return cut_short(sink) };
        rest = rest.after(2 * words);
        let bitmap = match function {
            0x0940 => record.after(22),
            0x0d33 => record.after(24),
            0x0b41 => record.after(26),
            0x0f43 => record.after(28),
            _ => continue,
        };
        if bitmap.len() > 40 {
            read_bitmap(sink, bitmap)?;
        }
    }
    Ok(())
}

fn cut_short(sink: &mut Sink) -> ReadResult {
    sink.decode(|_| Err(ReadError::undecodable("the metafile is cut short")))
}

/// Whether a bitmap's header says that its pixels are a JPEG or PNG file.
pub(super) fn holds_file(bitmap: &[u8]) -> bool {
    matches!((bitmap.le32(0), bitmap.le32(16)), (Some(40..), Some(4 | 5)))
}

/// Reads a BMP without its file header.
pub(crate) fn read_bitmap(sink: &mut Sink, bitmap: &[u8]) -> ReadResult {
    if let Some(header_bytes) = bitmap.le32(0).filter(|_| holds_file(bitmap)) {
        return sink.add_member("bitmap", bitmap.after(header_bytes));
    }
    let side = |at| bitmap.array(at).map_or(0, |field| i32::from_le_bytes(field).unsigned_abs());
    sink.decode_named("bitmap", |sink| {
        if bitmap.le32(0) >= Some(40) && !sink.should_decode(side(4), side(8))? {
            return Ok(());
        }
        let decoder = BmpDecoder::new_without_file_header(Cursor::new(bitmap));
        web::still(sink, decoder.map_err(ReadError::broken("bitmap"))?, "bitmap")
    })
}
