//! Photoshop files: the sum of their visible layers, which they keep at the end.

use image::metadata::Orientation;

use super::rare;
use crate::bytes::Fields;
use crate::pixels::{Channels, Pixels};
use crate::sink::{Blob, Position, ReadError, ReadResult, Sink};

const VERSION_INFO: &[u8] = b"8BIM\x04\x21\0\0";

pub(crate) fn read(sink: &mut Sink, content: Blob<'_>) -> ReadResult {
    let psd = content.bytes;
    // Such a file has a white page where the sum should be.
    if memchr::memmem::find(psd, VERSION_INFO).is_some_and(|at| psd.byte(at + 16) == Some(0)) {
        return Err(ReadError::unsupported(
            "a Photoshop file saved without \"Maximize compatibility\"",
        ));
    }
    let (height, width) = (psd.be32(14).unwrap_or(0), psd.be32(18).unwrap_or(0));
    let channels = match (psd.be16(22), psd.be16(24)) {
        // Of Lab colours, only the lightness.
        (Some(8 | 16 | 32), Some(1 | 8 | 9)) => Channels::Grey,
        (Some(8 | 16 | 32), Some(3)) => Channels::Rgb,
        (Some(8 | 16 | 32), Some(4)) => Channels::InvertedCmyk,
        _ => return rare::read_with_ffmpeg(sink, content, "psd_pipe"),
    };
    if !sink.should_decode(width as u32, height as u32)? {
        return Ok(());
    }
    sink.check_memory((width * height * channels.count().max(3)) as u64)?;
    let samples = samples(psd, width, height, channels.count());
    let samples =
        samples.ok_or(ReadError::undecodable("the Photoshop file is cut short or damaged"))?;
    let pixels = Pixels { width: width as u32, height: height as u32, channels, samples };
    sink.add_pixels(pixels, Orientation::NoTransforms, Position::default())
}

/// The first `count` planes, interleaved. The sum is on white already, so its alpha is not needed.
fn samples(psd: &[u8], width: usize, height: usize, count: usize) -> Option<Vec<u8>> {
    let (is_large, sample_bytes): (bool, usize) = (psd.be16(4)? == 2, psd.be16(22)? / 8);
    let mut rest = psd.get(26..)?;
    // The palette, the resources and the layers.
    for length_bytes in [4, 4, if is_large { 8 } else { 4 }] {
        rest = rest.get(length_bytes + rest.be32(length_bytes - 4)?..)?;
    }
    let (is_packed, entry_bytes) =
        (rest.be16(0).filter(|method| *method < 2)? == 1, if is_large { 4 } else { 2 });
    let table_bytes: usize = if is_packed { psd.be16(12)? * height * entry_bytes } else { 0 };
    let (table, mut rows) = rest.get(2..)?.split_at_checked(table_bytes)?;
    let mut samples: Vec<u8> = vec![0; width * height * count];
    for index in 0..count * height {
        let row = match (is_packed, is_large) {
            (false, _) => rows.split_off(..width * sample_bytes)?.to_vec(),
            (true, false) => {
                unpacked(rows.split_off(..table.be16(2 * index)?)?, width * sample_bytes)
            }
            (true, true) => {
                unpacked(rows.split_off(..table.be32(4 * index)?)?, width * sample_bytes)
            }
        };
        let targets =
            samples[index % height * width * count + index / height..].iter_mut().step_by(count);
        for (target, sample) in targets.zip(row.chunks(sample_bytes).take(width)) {
            // A sample of 32 bits is a float in linear light.
            let float = sample.array(0).map(f32::from_be_bytes);
            *target = float.map_or(sample[0], |light| (light.powf(1.0 / 2.2) * 255.0) as u8);
        }
    }
    Some(samples)
}

/// PackBits: a count of bytes to copy, or of times to repeat one.
fn unpacked(mut packed: &[u8], most: usize) -> Vec<u8> {
    let mut row = Vec::new();
    while let Some(&count) = packed.split_off_first().filter(|_| row.len() < most) {
        let (length, times) = match count {
            0..128 => (usize::from(count) + 1, 1),
            128 => (0, 0),
            _ => (1, 257 - usize::from(count)),
        };
        row.extend(packed.up_to(length).iter().cycle().take(length * times));
        packed = packed.after(length);
    }
    row
}
