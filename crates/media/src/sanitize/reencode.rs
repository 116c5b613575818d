//! The step `reencode`: a picture written afresh from its pixels, upright, in a format that every
//! browser shows.

use std::borrow::Cow;
use std::io::{Cursor, Write};

use image::metadata::Orientation;
use image::{DynamicImage, ImageBuffer};
use memchr::memmem::{find, find_iter};
use moxcms::{ColorProfile, DataColorSpace, Layout, TransformOptions};
use mozjpeg::{ColorSpace, Compress, Marker};

use super::metadata::jpeg_segments;
use super::{Removed, bare_sink};
use crate::bytes::Fields;
use crate::format::Format;
use crate::formats::picture::ifd::Tiff;
use crate::formats::picture::png::chunks;
use crate::formats::picture::{heif, web};
use crate::formats::video;
use crate::pixels::{Channels, Pixels};
use crate::protocol::Job;
use crate::sink::{Blob, Captured, ReadError, ReadResult};
use crate::walk;

const JPEG_QUALITY: f32 = 88.0;
/// Up to this size a JPEG keeps its colours at full resolution, since it is seen pixel for pixel.
const SMALL_PIXELS: u64 = 1 << 20;
/// A picture in a lossless format other than PNG becomes a JPEG only above this size.
const LARGE_PIXELS: u64 = 4 << 20;
const MAX_JPEG_SIDE: u32 = 65_500;
const PROFILE_MARK: &[u8] = b"ICC_PROFILE\0";

pub(super) fn reencode(
    socket: &mut dyn Write,
    job: &Job,
    format: Format,
    file: Blob<'_>,
    removed: &mut Removed,
) -> ReadResult<Vec<u8>> {
    let is_sequence = matches!(format, Format::Heic | Format::Avif)
        && heif::boxes(file.bytes).any(|(kind, _)| kind == b"moov");
    if is_sequence
        && let Some(animation) = video::to_animated_png(&mut bare_sink(socket, job), file)?
    {
        return Ok(animation.as_ref().to_vec());
    }
    if format == Format::Gif
        && let Some(animation) = animated_gif(file.bytes)?
    {
        return Ok(animation);
    }
    let mut decode = |capture: &mut dyn FnMut(Captured) -> ReadResult| {
        walk::read_as(&mut bare_sink(socket, job).capturing(capture), format, file)
    };
    let (mut largest, mut frames): (Option<Captured>, u32) = (None, 0);
    decode(&mut |picture| {
        frames += u32::from(picture.position.frame.is_some());
        let area =
            |picture: &Captured| u64::from(picture.pixels.width) * u64::from(picture.pixels.height);
        match &largest {
            // A page that is far smaller than the first is its preview.
            Some(first) if picture.position.page > Some(1) && 4 * area(&picture) > area(first) => {
                return Err(ReadError::undecodable(
                    "it has several pages, and a picture can show only one",
                ));
            }
            Some(first) if area(&picture) <= area(first) => {
                removed.extend((frames == 0 && format != Format::Ico).then_some("further pictures"))
            }
            _ => largest = Some(picture),
        }
        Ok(())
    })?;
    let mut first = largest.ok_or(ReadError::undecodable("it holds no picture"))?;
    if format == Format::Tiff
        && first.pixels.channels == Channels::Rgba
        && is_premultiplied(file.bytes)
    {
        for [colour @ .., alpha] in first.pixels.samples.as_chunks_mut::<4>().0 {
            *colour = colour
                .map(|level| (u32::from(level) * 255 / u32::from(*alpha).max(1)).min(255) as u8);
        }
    }
    let profile = colour_profile(format, file.bytes);
    let image = upright(
        first.pixels,
        exif_turn(format, file.bytes).unwrap_or(first.orientation),
        profile.as_deref(),
    )?;
    let profile = profile.filter(|profile| {
        profile.has(16, if image.color().has_color() { b"RGB " } else { b"GRAY" })
    });
    if frames <= 1 {
        return still(image, profile.as_deref(), format, file.bytes)
            .map(|copy| with_png_colours(copy, format, file.bytes));
    }
    let (mut copy, broken) = (Vec::new(), ReadError::broken("animation"));
    let mut encoder =
        png_encoder(&mut copy, &DynamicImage::from(image.into_rgba8()), profile.as_deref())?;
    encoder.set_animated(frames, plays(file.bytes)).map_err(&broken)?;
    let mut writer = encoder.write_header().map_err(&broken)?;
    decode(&mut |Captured { pixels, orientation, position, duration, .. }| {
        let Some(_) = position.frame else { return Ok(()) };
        writer
            .set_frame_delay(duration.as_millis().min(u16::MAX.into()) as u16, 1000)
            .map_err(&broken)?;
        writer.write_image_data(&upright(pixels, orientation, None)?.into_rgba8()).map_err(&broken)
    })?;
    writer.finish().map_err(&broken).map(|()| with_png_colours(copy, format, file.bytes))
}

/// A PNG can state its colours in a few numbers, in place of a profile. Its copy is a PNG too.
fn with_png_colours(mut copy: Vec<u8>, format: Format, original: &[u8]) -> Vec<u8> {
    const HEADER_BYTES: usize = 33;
    for start in [b"\0\0\0\x04gAMA", b"\0\0\0\x20cHRM", b"\0\0\0\x01sRGB", b"\0\0\0\x04cICP"] {
        if format == Format::Png
            && let Some(chunk) = chunks(original).find(|chunk| chunk.starts_with(start))
        {
            copy.splice(HEADER_BYTES..HEADER_BYTES, chunk.iter().copied());
        }
    }
    copy
}

/// Whether a TIFF's colours are already multiplied by their opacity, which a PNG's never are.
fn is_premultiplied(bytes: &[u8]) -> bool {
    const EXTRA_SAMPLES: usize = 338;
    Tiff::new(bytes).is_some_and(|tiff| {
        let mut entries = tiff.directories().take(1).flatten();
        entries.any(|entry| entry.tag == EXTRA_SAMPLES && tiff.numbers(&entry).next() == Some(1))
    })
}

/// A HEIC's decoder applies the turn that its boxes name. Some phones name it only in EXIF.
fn exif_turn(format: Format, bytes: &[u8]) -> Option<Orientation> {
    let (_, items) =
        heif::boxes(bytes).find(|(kind, _)| format == Format::Heic && kind == b"meta")?;
    let mut blocks =
        find_iter(bytes, b"Exif\0\0").filter(|_| !items.holds(b"irot") && !items.holds(b"imir"));
    blocks.find_map(|at| Orientation::from_exif_chunk(bytes.after(at + 6)))
}

fn upright(
    mut pixels: Pixels,
    orientation: Orientation,
    profile: Option<&[u8]>,
) -> ReadResult<DynamicImage> {
    if matches!(pixels.channels, Channels::Cmyk | Channels::InvertedCmyk) {
        let (width, height) = (pixels.width, pixels.height);
        let samples = match profile.and_then(|profile| printed_colours(&pixels, profile)) {
            Some(rgb) => rgb,
            None => pixels.into_raster()?.rgb,
        };
        pixels = Pixels { width, height, channels: Channels::Rgb, samples };
    }
    let Pixels { width, height, channels, mut samples } = pixels;
    samples.truncate(width as usize * height as usize * channels.count());
    let image = match channels {
        Channels::Grey => {
            ImageBuffer::from_raw(width, height, samples).map(DynamicImage::ImageLuma8)
        }
        Channels::GreyAlpha => {
            ImageBuffer::from_raw(width, height, samples).map(DynamicImage::ImageLumaA8)
        }
        Channels::Rgba => {
            ImageBuffer::from_raw(width, height, samples).map(DynamicImage::ImageRgba8)
        }
        _ => ImageBuffer::from_raw(width, height, samples).map(DynamicImage::ImageRgb8),
    };
    let mut image =
        image.ok_or(ReadError::undecodable("the picture has fewer pixels than it states"))?;
    image.apply_orientation(orientation);
    Ok(image)
}

/// Inks as sRGB, by the printer's profile.
fn printed_colours(pixels: &Pixels, profile: &[u8]) -> Option<Vec<u8>> {
    let printer = ColorProfile::new_from_slice(profile)
        .ok()
        .filter(|profile| profile.color_space == DataColorSpace::Cmyk)?;
    let transform = printer
        .create_transform_8bit(
            Layout::Rgba,
            &ColorProfile::new_srgb(),
            Layout::Rgb,
            TransformOptions::default(),
        )
        .ok()?;
    let flip = if pixels.channels == Channels::InvertedCmyk { 255 } else { 0 };
    let mut rgb = vec![0; pixels.samples.len() / 4 * 3];
    for (inks, colours) in pixels.samples.chunks(4 << 16).zip(rgb.chunks_mut(3 << 16)) {
        transform.transform(&Vec::from_iter(inks.iter().map(|ink| ink ^ flip)), colours).ok()?;
    }
    Some(rgb)
}

/// The file's ICC profile. HEIC and AVIF may name their colours by a number instead.
fn colour_profile(format: Format, bytes: &[u8]) -> Option<Vec<u8>> {
    let stored = match format {
        Format::Png => png::Decoder::new(Cursor::new(bytes))
            .read_info()
            .ok()?
            .info()
            .icc_profile
            .as_deref()
            .map(<[u8]>::to_vec),
        Format::Jpeg => {
            let pieces = jpeg_segments(bytes)
                .filter_map(|(_, content, _)| content.strip_prefix(PROFILE_MARK));
            Some(pieces.flat_map(|piece| piece.after(2)).copied().collect())
        }
        // LibRaw gives sRGB, and a profile in the file is its preview's.
        Format::CameraRaw(_) => None,
        _ => find_iter(bytes, b"acsp")
            .find_map(|at| bytes.span(at.checked_sub(36)?, bytes.be32(at - 36)?))
            .map(<[u8]>::to_vec),
    };
    let named = || match bytes.array(
        find(bytes.up_to(1 << 16), b"colrnclx")
            .filter(|_| matches!(format, Format::Heic | Format::Avif))?
            + 8,
    )? {
        [0, 12, 0, _] => ColorProfile::new_display_p3().encode().ok(),
        [0, 9, 0, 16] => ColorProfile::new_bt2020_pq().encode().ok(),
        [0, 9, 0, 18] => ColorProfile::new_bt2020_hlg().encode().ok(),
        [0, 9, 0, _] => ColorProfile::new_bt2020().encode().ok(),
        _ => None,
    };
    stored.filter(|profile| ColorProfile::new_from_slice(profile).is_ok()).or_else(named)
}

fn still(
    image: DynamicImage,
    profile: Option<&[u8]>,
    format: Format,
    original: &[u8],
) -> ReadResult<Vec<u8>> {
    let (colour, area) = (image.color(), u64::from(image.width()) * u64::from(image.height()));
    let is_opaque = !colour.has_alpha()
        || image
            .as_bytes()
            .chunks(colour.bytes_per_pixel().into())
            .all(|pixel| pixel.last() == Some(&255));
    let is_photo = match format {
        Format::Jpeg
        | Format::Heic
        | Format::Avif
        | Format::JpegXl
        | Format::Jpeg2000
        | Format::CameraRaw(_) => true,
        Format::Webp => original.up_to(1 << 16).holds(b"VP8 "),
        Format::Png | Format::Gif => false,
        _ => area > LARGE_PIXELS && colour.has_color(),
    };
    let image = match (is_opaque, colour.has_color()) {
        (false, _) => image,
        (true, true) => image.into_rgb8().into(),
        (true, false) => image.into_luma8().into(),
    };
    if is_opaque && is_photo && image.width().max(image.height()) <= MAX_JPEG_SIDE {
        return jpeg(&image, profile, area <= SMALL_PIXELS).map_err(ReadError::broken("copy"));
    }
    let (mut copy, broken) = (Vec::new(), ReadError::broken("copy"));
    let mut writer = png_encoder(&mut copy, &image, profile)?.write_header().map_err(&broken)?;
    writer
        .write_image_data(image.as_bytes())
        .and_then(|()| writer.finish())
        .map_err(&broken)
        .map(|()| copy)
}

fn jpeg(
    image: &DynamicImage,
    profile: Option<&[u8]>,
    keeps_fine_colour: bool,
) -> std::io::Result<Vec<u8>> {
    let has_colour = image.color().has_color();
    let mut settings =
        Compress::new(if has_colour { ColorSpace::JCS_RGB } else { ColorSpace::JCS_GRAYSCALE });
    settings.set_fastest_defaults();
    settings.set_size(image.width() as usize, image.height() as usize);
    settings.set_quality(JPEG_QUALITY);
    settings.set_optimize_coding(true);
    if has_colour && keeps_fine_colour {
        settings.set_chroma_sampling_pixel_sizes((1, 1), (1, 1));
    }
    let mut encoder = settings.start_compress(Vec::new())?;
    let pieces =
        profile.filter(|profile| profile.len() < 255 * 65_000).unwrap_or_default().chunks(65_000);
    for (number, piece) in (1..=255).zip(pieces.clone()) {
        encoder.write_marker(
            Marker::APP(2),
            &[PROFILE_MARK, &[number, pieces.len() as u8], piece].concat(),
        );
    }
    encoder.write_scanlines(image.as_bytes())?;
    encoder.finish()
}

fn png_encoder<'a>(
    copy: &'a mut Vec<u8>,
    image: &DynamicImage,
    profile: Option<&[u8]>,
) -> ReadResult<png::Encoder<'a, &'a mut Vec<u8>>> {
    let mut info = png::Info::with_size(image.width(), image.height());
    info.icc_profile = profile.map(|profile| Cow::Owned(profile.to_vec()));
    info.color_type = match image.color().channel_count() {
        1 => png::ColorType::Grayscale,
        2 => png::ColorType::GrayscaleAlpha,
        3 => png::ColorType::Rgb,
        _ => png::ColorType::Rgba,
    };
    png::Encoder::with_info(copy, info).map_err(ReadError::broken("copy"))
}

/// How often an animated PNG or WebP plays, where 0 is for ever.
fn plays(original: &[u8]) -> u32 {
    let after = |mark: &[u8]| Some(original.after(find(original.up_to(1 << 16), mark)?));
    after(b"acTL")
        .and_then(|control| control.be32(8))
        .or_else(|| after(b"ANIM")?.le16(12))
        .unwrap_or(0) as u32
}

/// Each frame is packed anew with its own palette, which loses nothing. `None` for a still.
fn animated_gif(bytes: &[u8]) -> ReadResult<Option<Vec<u8>>> {
    let (bytes, mut options) = (web::mended_gif(bytes), gif::DecodeOptions::new());
    options.set_memory_limit(gif::MemoryLimit::Unlimited);
    let mut decoder = options.read_info(&*bytes).map_err(ReadError::broken("GIF picture"))?;
    let (palette, broken) =
        (decoder.global_palette().unwrap_or_default(), ReadError::broken("copy"));
    let mut encoder = gif::Encoder::new(Vec::new(), decoder.width(), decoder.height(), palette)
        .map_err(&broken)?;
    encoder.set_repeat(decoder.repeat()).map_err(&broken)?;
    let mut frames = 0;
    while let Some(frame) = decoder.read_next_frame().map_err(ReadError::broken("GIF picture"))? {
        encoder.write_frame(&gif::Frame { interlaced: false, ..frame.clone() }).map_err(&broken)?;
        frames += 1;
    }
    (frames > 1).then(|| encoder.into_inner().map_err(&broken)).transpose()
}
