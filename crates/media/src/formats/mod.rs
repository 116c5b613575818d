//! One reader for each format. Each hands its members and pictures to the walker.

pub(crate) mod active;
mod archive;
mod document;
pub(crate) mod fuzzing;
mod picture;
mod video;

use self::archive::{ar, compressed, embedded, rar, tar, zip};
use self::document::{
    compound, cover_art, inline, mail, matroska, onenote, pdf, rtf, signed, tnef,
};
use self::picture::{
    camera, heif, icon, jpeg, jpeg_2000, jpeg_xl, metafile, photoshop, png, rare, svg, tiff, web,
};
use crate::file_type::Format;
use crate::sniff::marks::JPEG_XR;
use crate::walk::{Blob, Fault, Outcome, Walker};
use crate::{clamav_cost, sniff};

/// Reads `content` as everything that it is.
pub(crate) fn read(walker: &mut Walker, content: Blob<'_>) -> Outcome {
    let (first, others) = sniff::formats(content.bytes);
    let cost: u64 =
        if walker.is_survey() { clamav_cost::own_bytes(first, content.bytes) } else { 0 };
    walker.costing(cost, |walker| {
        active::inspect(walker, first, content.bytes)?;
        for format in [first].into_iter().chain(others) {
            if is_read(walker, format) {
                walker.attempt(|walker| read_as(walker, format, content))?;
            }
        }
        embedded::read(walker, first, content.bytes)
    })
}

/// Reads the end of a file whose beginning held nothing.
pub(crate) fn read_rest(walker: &mut Walker, format: Format, rest: &[u8]) -> Outcome {
    if format.is_text() {
        walker.attempt(|walker| inline::read(walker, format, rest))?;
    }
    embedded::read(walker, format, rest)
}

/// Whether the format can hold anything that this walk is after.
pub(crate) fn is_read(walker: &Walker, format: Format) -> bool {
    format.is_container()
        || format.is_text()
        || (walker.wants_pictures() && format.may_hold_pictures())
}

fn read_as(walker: &mut Walker, format: Format, content: Blob<'_>) -> Outcome {
    let bytes = content.bytes;
    match format {
        Format::Jpeg => jpeg::read(walker, content),
        Format::Png => png::read(walker, bytes),
        Format::Gif => web::read_gif(walker, bytes),
        Format::Webp => web::read_webp(walker, bytes),
        Format::Bmp => web::read_bmp(walker, bytes),
        Format::Ico => icon::read(walker, bytes),
        Format::Icns => icon::read_apple(walker, bytes),
        Format::Tiff => tiff::read(walker, content),
        Format::Avif | Format::Heic => heif::read(walker, content),
        Format::JpegXl => jpeg_xl::read(walker, bytes),
        Format::Jpeg2000 => jpeg_2000::read(walker, content),
        Format::Photoshop => photoshop::read(walker, content),
        Format::Pnm => rare::read_pnm(walker, bytes),
        Format::Tga => rare::read_tga(walker, content),
        Format::Qoi => rare::read_qoi(walker, bytes),
        Format::Still(kind) => rare::read_with_ffmpeg(walker, content, kind.demuxer),
        Format::Pict => rare::read_pict(walker, bytes),
        Format::PostScript => rare::read_postscript(bytes),
        Format::CameraRaw(_) => camera::read(walker, content),
        Format::Svg => svg::read(walker, bytes),
        Format::Emf => metafile::read_emf(walker, bytes),
        Format::Wmf => metafile::read_wmf(walker, bytes),
        Format::Video(container) => {
            walker.attempt(|walker| matroska::read_attachments(walker, bytes))?;
            video::read(walker, content, container.demuxer)
        }
        Format::TaggedAudio(_) => cover_art::read(walker, bytes),
        Format::Text | Format::Html | Format::Xml => inline::read(walker, format, bytes),
        Format::Pdf => pdf::read(walker, content),
        Format::Rtf => rtf::read(walker, bytes),
        Format::Mail => mail::read(walker, bytes),
        Format::Tnef => tnef::read(walker, bytes),
        Format::Signed => signed::read(walker, bytes),
        Format::OneNote => onenote::read(walker, bytes),
        Format::Compound => compound::read(walker, bytes),
        Format::Zip => zip::read(walker, bytes),
        Format::Ar => ar::read(walker, bytes),
        Format::Tar => tar::read(walker, bytes),
        Format::Compressed(method) => compressed::read(walker, method, content),
        Format::Rar => rar::read(walker, content),
        Format::SevenZip | Format::OtherArchive(_) | Format::Volume(_) | Format::Udf => {
            archive::read_with_helpers(walker, format, content)
        }
        // Office keeps the original of an edited picture beside the one that it shows.
        JPEG_XR if walker.is_in("/media/hdphoto") => Ok(()),
        Format::UnreadPicture(mime) | Format::UnreadContainer(mime) => {
            Err(Fault::unsupported(mime))
        }
        Format::Encrypted(mime) => Err(Fault::encrypted(&format!("content ({mime})"))),
        Format::WindowsProgram | Format::Program(_) | Format::Opaque(_) => Ok(()),
    }
}
