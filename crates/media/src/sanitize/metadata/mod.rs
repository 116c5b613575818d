//! The step `metadata`: a picture with only what it takes to show it. Its pixels are not decoded.

mod heif;
mod tiff;
mod web;

use image::metadata::Orientation;

pub(super) use self::web::jpeg_segments;
use super::Removed;
use crate::format::Format;
use crate::formats::active::location;
use crate::sink::{ReadError, ReadResult};

const CAMERA_DETAILS: &str = "camera details";
const DESCRIPTIONS: &str = "names and descriptions";
const COMMENTS: &str = "comments";
const THUMBNAILS: &str = "thumbnails";
const APPENDED: &str = "appended data";
const OTHER: &str = "other metadata";

/// `removed` stays empty if there is nothing to remove, or if the step does not cover the format.
pub(super) fn strip(format: Format, bytes: &[u8], removed: &mut Removed) -> ReadResult<Vec<u8>> {
    let strip = match format {
        Format::Jpeg => web::jpeg,
        Format::Png => web::png,
        Format::Webp => web::webp,
        Format::Gif => web::gif,
        Format::Tiff => tiff::strip,
        Format::Heic | Format::Avif => heif::strip,
        _ => return Ok(Vec::new()),
    };
    let copy = strip(bytes, removed)
        .ok_or(ReadError::undecodable("its metadata cannot be told apart from its picture"))?;
    if !removed.is_empty() && location::is_in(format, bytes) {
        removed.insert("location");
    }
    Ok(copy)
}

/// EXIF that has nothing but the orientation in `exif`. `None` for an upright picture.
fn orientation_only(exif: &[u8], removed: &mut Removed) -> Option<Vec<u8>> {
    let orientation = Orientation::from_exif_chunk(exif.strip_prefix(b"Exif\0\0").unwrap_or(exif));
    let kept = orientation.filter(|turn| *turn != Orientation::NoTransforms).map(|turn| {
        [&b"MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0"[..], &[turn.to_exif()], &[0; 6]]
            .concat()
    });
    if kept.as_deref() != Some(exif) {
        removed.insert(CAMERA_DETAILS);
    }
    kept
}
