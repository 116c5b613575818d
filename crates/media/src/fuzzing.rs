//! The way in for the targets in `fuzz/`: one parser, in this process, with no helper programs.

use std::io;

use cordon_domain::SanitizeStep;

use crate::format::{Compression, Format};
use crate::formats::archive::{embedded, libarchive, seven_zip};
use crate::formats::document::compound::drawings;
use crate::formats::document::matroska;
use crate::formats::{active, video};
use crate::protocol::Job;
use crate::read_error::catch_panic;
use crate::sanitize::{Removed, sanitize};
use crate::sink::{ReadResult, Sink};
use crate::{
    PictureOptions, PictureShape, Resize, Source, WalkLimits, identify, memory_cost, sniff, walk,
};

const SANITIZERS: [SanitizeStep; 3] =
    [SanitizeStep::Metadata, SanitizeStep::Reencode, SanitizeStep::ActiveContent];

/// Runs the parser of this name. False if there is none.
pub fn fuzz(parser: &str, bytes: &[u8]) -> bool {
    let limits = WalkLimits {
        max_pixels: 1 << 18,
        max_animation_pixels: 1 << 20,
        max_expanded_bytes: 1 << 21,
        max_members: 200,
        max_pictures: 20,
        ..WalkLimits::default()
    };
    let shape = PictureShape { width: 16, height: 16, resize: Resize::Stretch };
    let pictures = Some(PictureOptions { tiles: true, ..shape.into() });
    let job = Job { pictures, limits, memory_ceiling_bytes: 1 << 26, ..Job::default() };
    if let Some(step) = SANITIZERS.iter().find(|step| step.into_str() == parser) {
        let _ = catch_panic(|| {
            sanitize(&mut io::sink(), &job, *step, bytes.into(), &mut Removed::new())
        });
        return true;
    }
    let mut is_known = true;
    let _ = walk::sink(&mut io::sink(), &job, None).catch_gap(|sink| {
        let outcome = parse(sink, parser, bytes);
        is_known = outcome.is_some();
        outcome.unwrap_or(Ok(()))
    });
    is_known
}

fn parse(sink: &mut Sink, parser: &str, mut bytes: &[u8]) -> Option<ReadResult> {
    let format = match parser {
        "sniff" => {
            let _ = (identify(Source::Bytes(bytes)), sniff::classify(bytes));
            memory_cost::estimate(sniff::formats(bytes).0, bytes);
            return Some(Ok(()));
        }
        "active" => {
            let formats = [Format::Svg, Format::Pdf, Format::Png, sniff::formats(bytes).0];
            return Some(
                formats.into_iter().try_for_each(|format| active::inspect(sink, format, bytes)),
            );
        }
        "embedded" => return Some(embedded::read(sink, Format::WindowsProgram, bytes)),
        "matroska" => return Some(matroska::read_attachments(sink, bytes)),
        "drawings" => {
            let readers =
                [drawings::read_objects, drawings::read_workbook, drawings::read_pictures];
            return Some(readers.iter().try_for_each(|read| read(sink, bytes)));
        }
        "cpio" => return Some(libarchive::read_members(sink, &mut bytes).map(drop)),
        "seven_zip_list" => return Some(seven_zip::parse_list(bytes, 200).map(drop)),
        "video_packets" => return Some(video::plan(bytes)),
        "zip" => Format::Zip,
        "tar" => Format::Tar,
        "warc" => Format::Warc,
        "ar" => Format::Ar,
        "rar" => Format::Rar,
        "gzip" => Format::Compressed(Compression::Gzip),
        "xz" => Format::Compressed(Compression::Xz),
        "jpeg" => Format::Jpeg,
        "photoshop" => Format::Photoshop,
        "png" => Format::Png,
        "gif" => Format::Gif,
        "icon" => Format::Ico,
        "icns" => Format::Icns,
        "tiff" => Format::Tiff,
        "heif" => Format::Heic,
        "emf" => Format::Emf,
        "wmf" => Format::Wmf,
        "audio" => Format::TaggedAudio(""),
        "text" => Format::Text,
        "pdf" => Format::Pdf,
        "rtf" => Format::Rtf,
        "mail" => Format::Mail,
        "tnef" => Format::Tnef,
        "signed" => Format::Signed,
        "onenote" => Format::OneNote,
        "compound" => Format::Compound,
        _ => return None,
    };
    Some(walk::read_as(sink, format, bytes.into()))
}
