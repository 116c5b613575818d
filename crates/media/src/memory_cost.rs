//! Estimates of the memory that it takes to decode a part in one piece, as a virus scanner does.
//! The factors were measured on ClamAV 1.4.

use image::{ImageDecoder, ImageReader};
use memchr::memmem::find_iter;

use crate::bytes::Fields;
use crate::format::Format;

/// clamd decodes each picture in full, for its fuzzy hash, unless the pixels take more than this.
const MAX_DECODED_BYTES: u64 = 512 << 20;
/// The grey copy that is hashed is scaled through floats.
const HASH_BYTES_PER_PIXEL: u64 = 4;
/// A message is kept as a list of lines.
const MAIL_BYTES_PER_LINE: u64 = 96;
/// libclamav refuses any one allocation above this.
pub(crate) const MAX_ALLOCATION_BYTES: u64 = 1 << 30;

/// For content of this format, without its members.
pub(crate) fn estimate(format: Format, bytes: &[u8]) -> u64 {
    let size = bytes.len() as u64;
    match format {
        Format::Jpeg => size + jpeg_bytes(bytes).unwrap_or(0),
        Format::Png | Format::Gif | Format::Bmp | Format::Tiff => {
            size + picture_bytes(bytes).unwrap_or(0)
        }
        Format::Mail => {
            size + size / 4 + memchr::memchr_iter(b'\n', bytes).count() as u64 * MAIL_BYTES_PER_LINE
        }
        // These keep their photos as they are, and not as members.
        Format::Pdf | Format::Compound => {
            let photos =
                find_iter(bytes, b"\xff\xd8\xff").filter_map(|at| jpeg_bytes(bytes.after(at)));
            photos.max().unwrap_or(0)
        }
        _ => 0,
    }
}

fn decoding_bytes(pixels: u64, decoded_bytes: u64) -> Option<u64> {
    (decoded_bytes <= MAX_DECODED_BYTES).then(|| decoded_bytes + pixels * HASH_BYTES_PER_PIXEL)
}

fn picture_bytes(bytes: &[u8]) -> Option<u64> {
    let reader = ImageReader::new(std::io::Cursor::new(bytes)).with_guessed_format().ok()?;
    let (pixels, decoded_bytes) = match reader.into_decoder() {
        Ok(header) => (
            u64::from(header.dimensions().0) * u64::from(header.dimensions().1),
            header.total_bytes(),
        ),
        Err(_) => {
            let size = imagesize::blob_size(bytes).ok()?;
            let pixels = (size.width as u64).checked_mul(size.height as u64)?;
            (pixels, pixels.checked_mul(3)?)
        }
    };
    decoding_bytes(pixels, decoded_bytes)
}

/// `None` unless whole segments lead to a frame header, which chance bytes do not.
fn jpeg_bytes(jpeg: &[u8]) -> Option<u64> {
    const MAX_SEGMENTS: usize = 1000;
    let field = |at: usize| jpeg.array(at).map(u16::from_be_bytes).map(u64::from);
    let mut at: usize = 2;
    for _ in 0..MAX_SEGMENTS {
        match jpeg.array(at)? {
            [0xff, 0xff] => at += 1,
            [0xff, kind @ 0xc0..=0xc2] => {
                let pixels = field(at + 5)? * field(at + 7)?;
                // A progressive file's coefficients are all kept until its last pass.
                let coefficients: u64 = if kind == 0xc2 { pixels * 2 } else { 0 };
                return Some(
                    decoding_bytes(pixels, pixels * u64::from(jpeg.byte(at + 9)?))? + coefficients,
                );
            }
            [0xff, 0xc4 | 0xdb | 0xdd | 0xe0..] => at += 2 + field(at + 2)? as usize,
            _ => return None,
        }
    }
    None
}
