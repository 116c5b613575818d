//! Icons and cursors. Each size is a picture of its own, and they need not look alike.

use std::io::Cursor;

use image::codecs::ico::IcoDecoder;

use super::{png, web};
use crate::bytes::Fields;
use crate::sink::{ReadError, ReadResult, Sink};

pub(crate) fn read(sink: &mut Sink, bytes: &[u8]) -> ReadResult {
    for index in 0..bytes.le16(4).unwrap_or(0) {
        sink.decode_named(&format!("icon {}", index + 1), |sink| {
            let picture =
                entry(bytes, index).ok_or(ReadError::undecodable("the icon is cut short"))?;
            if picture.starts_with(b"\x89PNG") {
                return png::read(sink, picture);
            }
            let alone = alone(picture).ok_or(ReadError::undecodable("the icon has no header"))?;
            sink.spend_expanded(alone.len() as u64)?;
            let decoder = IcoDecoder::new(Cursor::new(alone)).map_err(ReadError::broken("icon"))?;
            web::still(sink, decoder, "icon")
        })?;
    }
    Ok(())
}

/// Apple's large sizes are PNG or JPEG 2000 files. Those of up to 128 pixels may be bare bitmaps,
/// which are not read.
pub(crate) fn read_apple(sink: &mut Sink, bytes: &[u8]) -> ReadResult {
    let mut rest = bytes.after(8);
    while let Some(length @ 8..) = rest.be32(4) {
        let (name, picture) = (String::from_utf8_lossy(rest.up_to(4)), rest.up_to(length).after(8));
        if picture.starts_with(b"\x89PNG") || picture.has(4, b"jP  ") {
            sink.add_member(&name, picture)?;
        } else if name == "it32" && !bytes.holds(b"ic08") {
            sink.decode(|_| Err(ReadError::unsupported("Apple's icons from before 2007")))?;
        }
        rest = rest.after(length);
    }
    Ok(())
}

fn entry(icon: &[u8], index: usize) -> Option<&[u8]> {
    let entry = icon.span(6 + 16 * index, 16)?;
    Some(icon.get(entry.le32(12)?..)?.up_to(entry.le32(8)?))
}

/// An icon file of this one bitmap: the decoder reads only the entry that it likes best.
fn alone(bitmap: &[u8]) -> Option<Vec<u8>> {
    // The stated height counts the mask's rows too, and 0 stands for 256.
    let [width, height] = [bitmap.le32(4)?, bitmap.le32(8)? / 2].map(|side| side.min(256) as u8);
    let directory = [0, 0, 1, 0, 1, 0, width, height, 0, 0, 1, 0, 32, 0];
    let [size, offset] = [bitmap.len() as u32, 22].map(u32::to_le_bytes);
    Some([&directory[..], &size, &offset, bitmap].concat())
}
