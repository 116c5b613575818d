//! TIFF, page by page. libtiff takes the kinds that the tiff crate lacks, such as palettes and
//! Group 3 faxes.

use std::io::{self, Cursor, Read, Seek, SeekFrom};

use image::metadata::Orientation;
use tiff::ColorType;
use tiff::decoder::{Decoder, DecodingResult, Limits};
use tiff::tags::Tag;

use super::{camera, carved, ifd};
use crate::bytes::Fields;
use crate::helpers::Helper;
use crate::pixels::{Channels, Pixels};
use crate::scratch::Outputs;
use crate::sink::{Blob, INPUT_PATH, Position, ReadError, ReadResult, Sink, catch_panic};

type Tiff<'a> = Decoder<Bits<'a>>;

/// Faxes fill each byte of their pixels from the other end, which the tiff crate ignores.
struct Bits<'a> {
    bytes: Cursor<&'a [u8]>,
    is_reversed: bool,
}

impl Read for Bits<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.bytes.read(buffer)?;
        if self.is_reversed {
            buffer[..length].iter_mut().for_each(|byte| *byte = byte.reverse_bits());
        }
        Ok(length)
    }
}

impl Seek for Bits<'_> {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.bytes.seek(position)
    }
}

/// The bit of NewSubfileType that marks a page as another page's transparency mask.
const IS_MASK: u32 = 4;

pub(crate) fn read(sink: &mut Sink, content: Blob<'_>) -> ReadResult {
    if is_camera_raw(content.bytes) {
        return camera::read(sink, content);
    }
    let may_be_raw = may_be_camera_raw(content.bytes);
    if may_be_raw {
        carved::read_pictures(sink, content.bytes, &mut 0)?;
    }
    sink.decode(|sink| {
        match may_be_raw.then(|| camera::develop(sink, content)) {
            Some(outcome) if !outcome.as_ref().is_err_and(ReadError::is_undecodable) => {
                return outcome;
            }
            _ => {}
        }
        let mut page = 1;
        match catch_panic(|| read_pages(sink, content.bytes, &mut page)) {
            Err(error) if error.is_undecodable() => read_converted(sink, content, page),
            outcome => outcome,
        }
    })
}

pub(crate) fn is_camera_raw(tiff: &[u8]) -> bool {
    const DNG_VERSION: usize = 50706;
    has_tag(tiff, DNG_VERSION) || tiff.has(8, b"CR\x02")
}

/// Most cameras' own formats look like this, and so do some ordinary files.
pub(crate) fn may_be_camera_raw(tiff: &[u8]) -> bool {
    const MAKE: usize = 271;
    const SUB_PICTURES: usize = 330;
    has_tag(tiff, MAKE) && has_tag(tiff, SUB_PICTURES)
}

fn has_tag(tiff: &[u8], tag: usize) -> bool {
    let first_page = ifd::Tiff::new(tiff).and_then(|tiff| tiff.directories().next());
    first_page.into_iter().flatten().any(|entry| entry.tag == tag)
}

/// Reads from `page` on, and leaves it at the one that fails.
fn read_pages(sink: &mut Sink, bytes: &[u8], page: &mut u32) -> ReadResult {
    let tiff = Decoder::new(Bits { bytes: Cursor::new(bytes), is_reversed: false })
        .map_err(ReadError::broken("TIFF picture"))?;
    // The crate's defaults refuse large pages, and without limits a false count aborts the process.
    let mut limits = Limits::default();
    limits.decoding_buffer_size = sink.limits.max_decoder_memory_bytes as usize;
    limits.intermediate_buffer_size = limits.decoding_buffer_size;
    let mut tiff = tiff.with_limits(limits);
    tiff.seek_to_image(*page as usize - 1).map_err(ReadError::broken("TIFF page"))?;
    loop {
        let (width, height) = tiff.dimensions().map_err(ReadError::broken("TIFF page"))?;
        let (position, is_mask) =
            (Position::page(*page), tag(&mut tiff, Tag::NewSubfileType) & IS_MASK != 0);
        match sink.should_decode(width, height) {
            Ok(true) if !is_mask => {
                let orientation = Orientation::from_exif(tag(&mut tiff, Tag::Orientation) as u8);
                let pixels = decode(&mut tiff, width, height)?;
                sink.add_pixels(
                    pixels,
                    orientation.unwrap_or(Orientation::NoTransforms),
                    position,
                )?;
            }
            admitted => sink.catch_gap_at(position, |_| admitted.map(drop))?,
        }
        if !tiff.more_images() {
            return Ok(());
        }
        *page += 1;
        tiff.next_image().map_err(ReadError::broken("TIFF page"))?;
    }
}

/// libtiff rewrites all pages as RGBA, up to one that it cannot read.
fn read_converted(sink: &mut Sink, content: Blob<'_>, mut page: u32) -> ReadResult {
    if let Ok(size) = imagesize::blob_size(content.bytes) {
        sink.check_pixels(size.width as u64, size.height as u64)?;
    }
    let output = format!("{}/pages.tiff", Outputs::PATH);
    let args = ["-M", "0", "-c", "lzw", INPUT_PATH, &output];
    let (outputs, converted) = sink.run_for_files(Helper::Tiff2rgba, &args, content.to_file()?)?;
    let pages: &[u8] = outputs.first().map_or(&[], |(_, pages)| pages.as_ref());
    let read = read_pages(sink, pages, &mut page);
    sink.catch_gap_at(Position::page(page), |_| match read {
        Err(fault) if !fault.is_undecodable() => Err(fault),
        read => converted.and(read),
    })
}

fn tag(tiff: &mut Tiff, tag: Tag) -> u32 {
    tiff.find_tag_unsigned(tag).ok().flatten().unwrap_or(0)
}

fn decode(tiff: &mut Tiff, width: u32, height: u32) -> ReadResult<Pixels> {
    let broken = ReadError::broken("TIFF page");
    let colour = tiff.colortype().map_err(&broken)?;
    let (channels, stored_channels) = match colour {
        ColorType::Gray(_) => (Channels::Grey, 1),
        ColorType::GrayA(_) | ColorType::Multiband { num_samples: 2, .. } => {
            (Channels::GreyAlpha, 2)
        }
        ColorType::Multiband { num_samples, .. } => (Channels::Grey, usize::from(num_samples)),
        ColorType::RGB(_) | ColorType::YCbCr(8) => (Channels::Rgb, 3),
        ColorType::RGBA(_) => (Channels::Rgba, 4),
        ColorType::CMYK(_) => (Channels::Cmyk, 4),
        ColorType::CMYKA(_) => (Channels::Cmyk, 5),
        _ => {
            return Err(ReadError::undecodable(format!(
                "TIFF colours of type {colour:?} are not read"
            )));
        }
    };
    let mut decoded = DecodingResult::U8(Vec::new());
    let is_jpeg = tag(tiff, Tag::Compression) == 7;
    tiff.inner().is_reversed = tag(tiff, Tag::FillOrder) == 2 && !is_jpeg;
    let planes = tiff.read_image_to_buffer(&mut decoded).map_err(&broken)?.planes;
    tiff.inner().is_reversed = false;
    let mut samples = to_bytes(decoded, colour.bit_depth(), width as usize, stored_channels)?;

    if planes > 1 || stored_channels != channels.count() {
        let pixels = width as usize * height as usize;
        let (pixel_step, channel_step) =
            if planes > 1 { (1, pixels) } else { (stored_channels, 1) };
        let positions = (0..pixels).flat_map(|pixel| {
            (0..channels.count()).map(move |channel| pixel * pixel_step + channel * channel_step)
        });
        samples = positions.map_while(|at| samples.get(at).copied()).collect();
    }
    if matches!(colour, ColorType::YCbCr(_)) {
        samples.as_chunks_mut().0.iter_mut().for_each(|pixel| *pixel = ycbcr_to_rgb(*pixel));
    }
    if samples.len() < width as usize * height as usize * channels.count() {
        return Err(ReadError::undecodable("the TIFF page has fewer pixels than it states"));
    }
    Ok(Pixels { width, height, channels, samples })
}

fn to_bytes(
    decoded: DecodingResult,
    bits: u8,
    width: usize,
    channels: usize,
) -> ReadResult<Vec<u8>> {
    Ok(match (decoded, bits) {
        (DecodingResult::U8(samples), 8) => samples,
        (DecodingResult::U8(packed), 1 | 2 | 4) if channels == 1 => unpack(&packed, bits, width),
        (DecodingResult::U16(samples), 16) => {
            // Instruments fill only the low 10 or 12 bits, which would otherwise look black.
            let used_bits =
                u16::BITS - samples.iter().fold(0, |all, sample| all | sample).leading_zeros();
            samples.iter().map(|sample| (sample >> used_bits.saturating_sub(8)) as u8).collect()
        }
        (DecodingResult::U32(samples), 32) => stretch(&samples, f64::from),
        (DecodingResult::I8(samples), 8) => stretch(&samples, f64::from),
        (DecodingResult::I16(samples), 16) => stretch(&samples, f64::from),
        (DecodingResult::I32(samples), 32) => stretch(&samples, f64::from),
        (DecodingResult::F16(samples), 16) => stretch(&samples, f64::from),
        (DecodingResult::F32(samples), 32) => stretch(&samples, f64::from),
        (DecodingResult::F64(samples), 64) => stretch(&samples, f64::from),
        _ => {
            return Err(ReadError::undecodable(format!(
                "TIFF samples of {bits} bits are not read"
            )));
        }
    })
}

fn unpack(packed: &[u8], bits: u8, width: usize) -> Vec<u8> {
    let (most, per_byte) = ((1 << bits) - 1, usize::from(8 / bits));
    let mut samples = Vec::with_capacity(packed.len() * per_byte);
    for row in packed.chunks(width.div_ceil(per_byte).max(1)) {
        let end = samples.len() + width;
        for byte in row {
            samples
                .extend((0..8 / bits).rev().map(|at| (byte >> (at * bits) & most) * (255 / most)));
        }
        samples.truncate(end);
    }
    samples
}

/// Such samples have no agreed range, so viewers spread the one that occurs.
fn stretch<T: Copy>(samples: &[T], value: impl Fn(T) -> f64) -> Vec<u8> {
    let values = || samples.iter().map(|sample| value(*sample));
    let (least, most) = values()
        .filter(|value| value.is_finite())
        .fold((f64::MAX, f64::MIN), |(least, most), value| (least.min(value), most.max(value)));
    values().map(|value| ((value - least) / (most - least) * 255.0).round() as u8).collect()
}

fn ycbcr_to_rgb([luma, blue, red]: [u8; 3]) -> [u8; 3] {
    let (luma, blue, red) =
        (f32::from(luma) + 0.5, f32::from(blue) - 128.0, f32::from(red) - 128.0);
    [luma + 1.402 * red, luma - 0.344 * blue - 0.714 * red, luma + 1.772 * blue]
        .map(|value| value as u8)
}
