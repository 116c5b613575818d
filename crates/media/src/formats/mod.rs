//! One reader for each format. Each hands its members and pictures to the walker.

mod archive;
mod document;
mod picture;
mod video;

use self::archive::{ar, compressed, libarchive, tar, zip};
use self::document::{compound, cover_art, mail, markup, pdf};
use self::picture::{heif, icon, jpeg, jpeg_xl, metafile, svg, tiff, web};
use crate::file_type::Format;
use crate::walk::{Blob, Outcome, Walker};
use crate::{clamav_cost, sniff};

pub(crate) use self::archive::embedded::read as read_embedded;

/// Reads `content` as everything that it is.
pub(crate) fn read(walker: &mut Walker, content: Blob<'_>) -> Outcome {
    let (first, others) = sniff::formats(content.bytes);
    let cost: u64 =
        if walker.is_survey() { clamav_cost::own_bytes(first, content.bytes) } else { 0 };
    walker.costing(cost, |walker| {
        for format in [first].into_iter().chain(others) {
            if is_read(walker, format) {
                walker.attempt(|walker| read_as(walker, format, content))?;
            }
        }
        read_embedded(walker, first, content.bytes)
    })
}

/// Whether the format can hold anything that this walk is after.
pub(crate) fn is_read(walker: &Walker, format: Format) -> bool {
    format.is_container()
        || (walker.is_survey() && format == Format::Html)
        || (walker.wants_pictures() && (format.may_hold_pictures() || format.is_markup()))
}

fn read_as(walker: &mut Walker, format: Format, content: Blob<'_>) -> Outcome {
    let bytes = content.bytes;
    match format {
        Format::Jpeg => jpeg::read(walker, content),
        Format::Png => web::read_png(walker, bytes),
        Format::Gif => web::read_gif(walker, bytes),
        Format::Webp => web::read_webp(walker, bytes),
        Format::Bmp => web::read_bmp(walker, bytes),
        Format::Ico => icon::read(walker, bytes),
        Format::Tiff => tiff::read(walker, bytes),
        Format::Avif | Format::Heic => heif::read(walker, content),
        Format::JpegXl => jpeg_xl::read(walker, bytes),
        Format::Svg => svg::read(walker, bytes),
        Format::Emf => metafile::read_emf(walker, bytes),
        Format::Wmf => metafile::read_wmf(walker, bytes),
        Format::Video(container) => video::read(walker, content, container.demuxer),
        Format::TaggedAudio(_) => cover_art::read(walker, bytes),
        Format::Html | Format::Xml => markup::read(walker, format, bytes),
        Format::Pdf => pdf::read(walker, content),
        Format::Mail => mail::read(walker, bytes),
        Format::Compound => compound::read(walker, bytes),
        Format::Zip(_) => zip::read(walker, bytes),
        Format::Ar => ar::read(walker, bytes),
        Format::Tar => tar::read(walker, bytes),
        Format::Compressed(method) => compressed::read(walker, method, content),
        Format::SevenZip | Format::Rar | Format::OtherArchive(_) => {
            libarchive::read(walker, format, content)
        }
        Format::WindowsProgram | Format::Opaque(_) => Ok(()),
    }
}
