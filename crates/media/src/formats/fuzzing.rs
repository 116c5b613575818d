//! The way in for the targets in `fuzz/`: one parser, in this process, with no helper programs.

use std::io;

use super::archive::{embedded, libarchive, seven_zip};
use super::document::compound::drawings;
use super::document::matroska;
use super::{active, read_as, video};
use crate::file_type::{Compression, Format};
use crate::protocol::{Goal, Job};
use crate::walk::{Outcome, Walker};
use crate::{
    Budget, PictureShape, Resize, Scope, Search, Source, clamav_cost, identify, sniff, sniff_source,
};

/// Runs the parser of this name on every kind of walk. False if there is none.
pub fn fuzz(parser: &str, bytes: &[u8]) -> bool {
    let budget = Budget {
        max_pixels: 1 << 18,
        max_animation_pixels: 1 << 20,
        max_expanded_bytes: 1 << 21,
        max_members: 200,
        max_pictures: 20,
        ..Budget::default()
    };
    let shape = PictureShape { width: 16, height: 16, resize: Resize::Stretch };
    let walk = |goal: Goal| {
        let job = Job {
            goal,
            is_only_job: false,
            budget: budget.clone(),
            memory_ceiling_bytes: 1 << 26,
            scratch_dir: "".into(),
        };
        let mut is_known: bool = true;
        let _ = Walker::new(&mut io::sink(), &job).attempt(|walker| {
            parse(walker, parser, bytes).unwrap_or_else(|| {
                is_known = false;
                Ok(())
            })
        });
        is_known
    };
    [
        Goal::Pictures(Search { tiles: true, ..(&shape).into() }),
        Goal::Parts(Scope::Survey),
        Goal::Parts(Scope::EveryMember),
        Goal::Parts(Scope::Defused),
    ]
    .into_iter()
    .all(walk)
}

fn parse(walker: &mut Walker, parser: &str, mut bytes: &[u8]) -> Option<Outcome> {
    let format: Format = match parser {
        "sniff" => {
            let _ = (identify(Source::Bytes(bytes)), sniff_source(Source::Bytes(bytes)));
            clamav_cost::own_bytes(sniff::formats(bytes).0, bytes);
            return Some(Ok(()));
        }
        "active" => {
            let formats = [Format::Svg, Format::Pdf, sniff::formats(bytes).0];
            return Some(formats.into_iter().try_for_each(|it| active::inspect(walker, it, bytes)));
        }
        "embedded" => return Some(embedded::read(walker, Format::WindowsProgram, bytes)),
        "matroska" => return Some(matroska::read_attachments(walker, bytes)),
        "drawings" => {
            let readers =
                [drawings::read_objects, drawings::read_workbook, drawings::read_pictures];
            return Some(readers.iter().try_for_each(|read| read(walker, bytes)));
        }
        "cpio" => return Some(libarchive::read_members(walker, &mut bytes).map(drop)),
        "seven_zip_list" => return Some(seven_zip::parse_list(bytes, 200).map(drop)),
        "video_packets" => return Some(video::plan(bytes)),
        "zip" => Format::Zip,
        "tar" => Format::Tar,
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
    Some(read_as(walker, format, bytes.into()))
}
