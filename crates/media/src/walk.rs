//! The walk through a file. It gives each part to the reader of its format.
//!
//! It finds the same parts and features for every caller. Only decoding the pictures is optional.

use std::fs::File;
use std::io::Write;

use crate::format::Format;
use crate::formats::active;
use crate::formats::archive::{self, ar, compressed, embedded, rar, tar, warc, zip};
use crate::formats::document::{
    compound, cover_art, inline, mail, matroska, onenote, pdf, rtf, signed, tnef,
};
use crate::formats::picture::{
    camera, heif, icon, jpeg, jpeg_2000, jpeg_xl, metafile, photoshop, png, rare, svg, tiff, web,
};
use crate::formats::video;
use crate::protocol::Job;
use crate::sink::{Blob, ReadError, ReadResult, Sink};
use crate::sniff::{self, marks::JPEG_XR};

/// A sink that opens each part that it is given.
pub(crate) fn sink<'a>(
    socket: &'a mut dyn Write,
    job: &'a Job,
    unpacked: Option<File>,
) -> Sink<'a> {
    Sink::new(socket, job, unpacked, open)
}

/// Reads `content` as every format that it is.
fn open(sink: &mut Sink, content: Blob<'_>) -> ReadResult {
    let (first, others) = sniff::formats(content.bytes);
    active::inspect(sink, first, content.bytes)?;
    for format in [first].into_iter().chain(others) {
        sink.catch_gap(|sink| read_as(sink, format, content))?;
    }
    embedded::read(sink, first, content.bytes)
}

pub(crate) fn read_as(sink: &mut Sink, format: Format, content: Blob<'_>) -> ReadResult {
    let bytes = content.bytes;
    match format {
        Format::Zip => zip::read(sink, bytes),
        Format::Ar => ar::read(sink, bytes),
        Format::Warc => warc::read(sink, bytes),
        Format::Tar => tar::read(sink, bytes),
        Format::Compressed(method) => compressed::read(sink, method, content),
        Format::Rar => rar::read(sink, content),
        Format::SevenZip | Format::OtherArchive(_) | Format::Volume(_) | Format::Udf => {
            archive::read_with_helpers(sink, format, content)
        }
        Format::Text | Format::Html | Format::Xml => inline::read(sink, format, bytes),
        Format::Pdf => pdf::read(sink, content),
        Format::Rtf => rtf::read(sink, bytes),
        Format::Mail => mail::read(sink, bytes),
        Format::Tnef => tnef::read(sink, bytes),
        Format::Signed => signed::read(sink, bytes),
        Format::OneNote => onenote::read(sink, bytes),
        Format::Compound => compound::read(sink, bytes),
        Format::TaggedAudio(_) => cover_art::read(sink, bytes),
        Format::UnreadContainer(mime) => Err(ReadError::unsupported(mime)),
        Format::Encrypted(mime) => Err(ReadError::encrypted(&format!("content ({mime})"))),
        Format::WindowsProgram | Format::Program(_) | Format::Opaque(_) => Ok(()),

        // These pictures can hold whole files too.
        Format::Jpeg => jpeg::read(sink, content),
        Format::Bmp => web::read_bmp(sink, bytes),
        Format::Icns => icon::read_apple(sink, bytes),
        Format::Tiff => tiff::read(sink, content),
        Format::Avif | Format::Heic => heif::read(sink, content),
        Format::CameraRaw(_) => camera::read(sink, content),
        Format::Svg => svg::read(sink, bytes),
        Format::Emf => metafile::read_emf(sink, bytes),
        Format::Wmf => metafile::read_wmf(sink, bytes),
        Format::Pict => rare::read_pict(sink, bytes),
        Format::Video(container) => {
            sink.catch_gap(|sink| matroska::read_attachments(sink, bytes))?;
            sink.decode(|sink| video::read(sink, content, container.demuxer))
        }

        // These hold nothing but pixels.
        _ if !sink.wants_pictures() => Ok(()),
        Format::Png => png::read(sink, bytes),
        Format::Gif => web::read_gif(sink, bytes),
        Format::Webp => web::read_webp(sink, bytes),
        Format::Ico => icon::read(sink, bytes),
        Format::JpegXl => jpeg_xl::read(sink, bytes),
        Format::Jpeg2000 => jpeg_2000::read(sink, content),
        Format::Photoshop => photoshop::read(sink, content),
        Format::Pnm => rare::read_pnm(sink, bytes),
        Format::Tga => rare::read_tga(sink, content),
        Format::Qoi => rare::read_qoi(sink, bytes),
        Format::Still(kind) => rare::read_with_ffmpeg(sink, content, kind.demuxer),
        Format::PostScript => rare::read_postscript(bytes),
        // Office keeps the original of an edited picture beside the one that it shows.
        JPEG_XR if sink.name_contains("/media/hdphoto") => Ok(()),
        Format::UnreadPicture(mime) => Err(ReadError::unsupported(mime)),
    }
}
