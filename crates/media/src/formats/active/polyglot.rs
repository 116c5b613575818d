//! A picture, video or PDF that another program would take for something else.

use std::collections::BTreeSet;
use std::io::{self, Read};
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, MatchKind};
use cordon_domain::FeatureKind::{Executable, Polyglot};
use flate2::bufread::GzDecoder;
use memchr::memmem;

use crate::bytes::Fields;
use crate::format::Format;
use crate::formats::archive::zip;
use crate::sink::{ReadResult, Sink};
use crate::sniff::embedded::{cabinets, rars, seven_zips};
use crate::sniff::{self, text};

const ALSO_ARCHIVE: &str = "an archive as well";
const ALSO_COMPRESSED: &str = "a compressed file as well";
const ALSO_PROGRAM: &str = "a program as well";
const ALSO_PDF: &str = "a PDF as well";
const ALSO_HTML: &str = "HTML as well";
const PHP: &str = "PHP as well";

/// Pixels hold any few bytes by chance, so each of these is only where a closer look begins.
const MARKS: [&[u8]; 20] = [
    b"<?php",
    b"<?=",
    b"<script",
    b"<iframe",
    b"<html",
    b"<body",
    b"<!doctype html",
    b"onerror",
    b"onload",
    b"onfocus",
    b"onclick",
    b"onmouseover",
    b"ontoggle",
    b"%PDF-",
    b"PE\0\0",
    b"\x7fELF",
    b"ustar",
    b"\xfd7zXZ\0\0",
    b"1AY&SY",
    b"\x1f\x8b\x08",
];
const PHP_CALLS: [&str; 6] = ["$_get", "$_post", "$_request", "system(", "exec(", "eval("];
/// The most that is inflated, over the whole file, to tell gzip streams from chance.
const MAX_INFLATED_BYTES: u64 = 64 << 20;

/// Finds the marks' first two bytes in either case, since a search that ignores case cannot use SIMD.
static FINDER: LazyLock<Option<AhoCorasick>> = LazyLock::new(|| {
    let cases = |byte: u8| [byte.to_ascii_lowercase(), byte.to_ascii_uppercase()];
    let starts =
        MARKS.iter().flat_map(|mark| cases(mark[0]).map(|a| cases(mark[1]).map(|b| [a, b])));
    let starts: BTreeSet<[u8; 2]> = starts.flatten().collect();
    AhoCorasick::builder().match_kind(MatchKind::LeftmostFirst).build(starts).ok()
});

/// Each mark, and where it begins.
fn marks(bytes: &[u8]) -> impl Iterator<Item = (usize, &'static [u8])> {
    let next = |from: usize| Some(from + FINDER.as_ref()?.find(bytes.after(from))?.start());
    std::iter::successors(next(0), move |at| next(at + 1)).filter_map(|at| {
        let is_here = |mark: &&[u8]| bytes.after(at).up_to(mark.len()).eq_ignore_ascii_case(mark);
        Some((at, MARKS.into_iter().find(is_here)?))
    })
}

pub(crate) fn inspect(sink: &mut Sink, format: Format, bytes: &[u8]) -> ReadResult {
    let others = sniff::formats(bytes).1;
    let is_media_or_pdf = |format: &Format| format.is_picture_or_video() || *format == Format::Pdf;
    // Many programs take a file for a GIF on the strength of its first six bytes.
    let claims_gif = bytes.starts_with(b"GIF87a") || bytes.starts_with(b"GIF89a");
    if !is_media_or_pdf(&format) && !others.iter().any(is_media_or_pdf) && !claims_gif {
        return Ok(());
    }
    // Only the upload can be a polyglot, since Office keeps PDFs in its pictures. A program counts at any depth.
    let is_member = sink.member_name().is_some();
    if !is_member && !others.is_empty() {
        sink.add_feature(Polyglot, "a second format as well")?;
    }
    let mut archives = seven_zips(bytes).chain(rars(bytes)).chain(cabinets(bytes));
    if !is_member && (zip::is_inside(bytes) || archives.next().is_some()) {
        sink.add_feature(Polyglot, ALSO_ARCHIVE)?;
    }
    // A PDF's forms and a video's subtitles are written in XHTML, and an SVG's scripts have their own rule.
    let pdf = if format == Format::Pdf { bytes } else { &[] };
    let body =
        memmem::find(pdf, b"obj").unwrap_or(0)..memmem::rfind(pdf, b"%%EOF").unwrap_or(pdf.len());
    let has_forms = pdf.holds(b"/XFA");
    let has_script_end = memmem::find_iter(pdf, b"</")
        .any(|at| pdf.after(at + 2).up_to(6).eq_ignore_ascii_case(b"script"));
    let mut inflate_budget = MAX_INFLATED_BYTES;
    for (at, mark) in marks(bytes) {
        let is_own_markup = format == Format::Svg
            || (mark == b"<body" && matches!(format, Format::Video(_)))
            || (body.contains(&at) && (mark != b"<script" || has_forms));
        match confirm_mark(bytes, at, mark, &mut inflate_budget) {
            Some(ALSO_HTML) if is_own_markup => {}
            // A title or a bookmark may speak of a tag.
            Some(ALSO_HTML | PHP)
                if body.contains(&at) && !is_code(bytes.after(at), has_script_end) => {}
            // These formats may hold pixels that are packed with gzip, bzip2 or xz.
            Some(ALSO_COMPRESSED) if matches!(format, Format::Tiff | Format::Still(_)) => {}
            Some(ALSO_PDF)
                if !matches!(format, Format::Jpeg | Format::Png | Format::Gif | Format::Webp) => {}
            Some(ALSO_PROGRAM) if is_member => return sink.add_feature(Executable, "a program"),
            Some(_) if is_member => {}
            Some(ALSO_PROGRAM) => {
                sink.add_feature(Polyglot, ALSO_PROGRAM)?;
                return sink.add_feature(Executable, "a program");
            }
            Some(description) => sink.add_feature(Polyglot, description)?,
            None => {}
        }
    }
    Ok(())
}

/// Whether a script's opening tag goes on as one that could run.
fn is_code(text: &[u8], has_script_end: bool) -> bool {
    let code = text.after(2).up_to(400);
    // A string of the PDF's own ends at the bracket that has no partner.
    let mut depth = 1;
    let own = code.split(|byte| {
        depth += i32::from(*byte == b'(') - i32::from(*byte == b')');
        depth == 0
    });
    let is_statement = |own: &[u8]| {
        own.len() == code.len()
            || own.holds(b"?>")
            || own.iter().any(|byte| b"$;`#".contains(byte))
            || own.holds(b"/*")
            || own.holds(b"//")
    };
    if text.starts_with(b"<?") { own.take(1).any(is_statement) } else { has_script_end }
}

fn confirm_mark(
    bytes: &[u8],
    at: usize,
    mark: &[u8],
    inflate_budget: &mut u64,
) -> Option<&'static str> {
    let (here, rest) = (bytes.after(at), bytes.after(at + mark.len()));
    let is_text =
        |length: usize| rest.up_to(length).is_ascii() && text::is_text(rest.up_to(length));
    let (is_confirmed, description) = match mark {
        b"<?php" => (rest.first()?.is_ascii_whitespace(), PHP),
        b"<?=" => {
            let code: Vec<u8> = rest
                .iter()
                .take(200)
                .take_while(|byte| text::is_text(&[**byte]) && byte.is_ascii())
                .map(u8::to_ascii_lowercase)
                .collect();
            let is_expression = |code: &[u8]| {
                code.iter().filter(|byte| b"`'\"()".contains(byte)).count() >= 2
                    && code.windows(2).any(|pair| pair.iter().all(u8::is_ascii_lowercase))
            };
            let is_closed =
                memmem::find(&code, b"?>").is_some_and(|end| is_expression(&code[..end]));
            (is_closed || PHP_CALLS.iter().any(|call| code.holds(call.as_bytes())), PHP)
        }
        b"%PDF-" => (here.starts_with(mark) && rest.up_to(1024).holds(b" obj"), ALSO_PDF),
        // A DOS header up to 1 KiB earlier must point to this one.
        b"PE\0\0" => {
            let points_here = |back: usize| {
                bytes.has(at - back, b"MZ") && bytes.le32(at - back + 60) == Some(back)
            };
            (here.starts_with(mark) && (4..=at.min(1024)).any(points_here), ALSO_PROGRAM)
        }
        b"\x7fELF" => (
            matches!(here, [_, b'E', b'L', b'F', 1 | 2, 1 | 2, 1, _, _, 0, 0, 0, 0, 0, ..]),
            ALSO_PROGRAM,
        ),
        b"ustar" => (sniff::is_tar(bytes.after(at.checked_sub(257)?)), ALSO_ARCHIVE),
        b"\xfd7zXZ\0\0" => (here.starts_with(mark), ALSO_COMPRESSED),
        b"1AY&SY" => (bytes.has(at.checked_sub(4)?, b"BZh"), ALSO_COMPRESSED),
        b"\x1f\x8b\x08" => {
            let mut stream =
                GzDecoder::new(here.up_to(MAX_INFLATED_BYTES as usize)).take(*inflate_budget);
            let is_whole = io::copy(&mut stream, &mut io::sink()).is_ok_and(|length| length > 0);
            *inflate_budget = stream.limit().max(1 << 16);
            (is_whole, ALSO_COMPRESSED)
        }
        [b'o', b'n', ..] => {
            (rest.up_to(20).trim_ascii_start().starts_with(b"=") && is_text(6), ALSO_HTML)
        }
        _ => (b" \t\r\n/>".contains(rest.first()?) && is_text(6), ALSO_HTML),
    };
    is_confirmed.then_some(description)
}
