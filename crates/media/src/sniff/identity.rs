//! The type that a report names. It can take more than a file's beginning to tell.

use std::fs::File;
use std::io::{self, Cursor, Read, Seek, SeekFrom};

use flate2::bufread::DeflateDecoder;
use memchr::memmem::rfind_iter;
use serde::de::IgnoredAny;

use super::embedded::{ZIP_MEMBER_MARK, ends_as_dmg};
use super::programs::INSTALLER_CLASSES;
use super::text::without_byte_order_mark;
use super::{CHUNK_BYTES, DMG, SNIFF_BYTES, UNKNOWN, audio, formats, tables, text};
use crate::Source;
use crate::bytes::Fields;
use crate::format::Format;

/// The most that is read, or inflated, at any one place.
const WINDOW_BYTES: u64 = 4 * CHUNK_BYTES as u64;

/// A text is called a table, or JSON, by this much of it.
const TEXT_SAMPLE_BYTES: usize = 64 << 10;
/// What OpenDocument and EPUB write into their member `mimetype`.
const DECLARED: [&str; 8] = [
    "application/epub+zip",
    "application/vnd.oasis.opendocument.text",
    "application/vnd.oasis.opendocument.text-template",
    "application/vnd.oasis.opendocument.spreadsheet",
    "application/vnd.oasis.opendocument.spreadsheet-template",
    "application/vnd.oasis.opendocument.presentation",
    "application/vnd.oasis.opendocument.presentation-template",
    "application/vnd.oasis.opendocument.graphics",
];

/// The end of the content type of an Office document's main part, and the document's own type.
#[rustfmt::skip]
const OFFICE: [(&str, &str); 19] = [
    ("ms-word.document.macroEnabled.main+xml", "application/vnd.ms-word.document.macroEnabled.12"),
    ("ms-word.template.macroEnabledTemplate.main+xml", "application/vnd.ms-word.template.macroEnabled.12"),
    ("ms-excel.sheet.macroEnabled.main+xml", "application/vnd.ms-excel.sheet.macroEnabled.12"),
    ("ms-excel.template.macroEnabled.main+xml", "application/vnd.ms-excel.template.macroEnabled.12"),
    ("ms-excel.addin.macroEnabled.main+xml", "application/vnd.ms-excel.addin.macroEnabled.12"),
    ("ms-powerpoint.presentation.macroEnabled.main+xml", "application/vnd.ms-powerpoint.presentation.macroEnabled.12"),
    ("ms-powerpoint.slideshow.macroEnabled.main+xml", "application/vnd.ms-powerpoint.slideshow.macroEnabled.12"),
    ("ms-powerpoint.template.macroEnabled.main+xml", "application/vnd.ms-powerpoint.template.macroEnabled.12"),
    ("ms-powerpoint.addin.macroEnabled.main+xml", "application/vnd.ms-powerpoint.addin.macroEnabled.12"),
    ("ms-visio.drawing.macroEnabled.main+xml", "application/vnd.ms-visio.drawing.macroEnabled.12"),
    ("wordprocessingml.document.main+xml", "application/vnd.openxmlformats-officedocument.wordprocessingml.document"),
    ("wordprocessingml.template.main+xml", "application/vnd.openxmlformats-officedocument.wordprocessingml.template"),
    ("spreadsheetml.sheet.main+xml", "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"),
    ("spreadsheetml.template.main+xml", "application/vnd.openxmlformats-officedocument.spreadsheetml.template"),
    ("presentationml.presentation.main+xml", "application/vnd.openxmlformats-officedocument.presentationml.presentation"),
    ("presentationml.slideshow.main+xml", "application/vnd.openxmlformats-officedocument.presentationml.slideshow"),
    ("presentationml.template.main+xml", "application/vnd.openxmlformats-officedocument.presentationml.template"),
    ("ms-visio.drawing.main+xml", "application/vnd.ms-visio.drawing"),
    ("ms-excel.sheet.binary.macroEnabled.main", "application/vnd.ms-excel.sheet.binary.macroEnabled.12"),
];

/// The first words of a compound file's classes, its main streams, and its type.
const LEGACY_OFFICE: [(&[u32], &[&str], &str); 5] = [
    (&[0x2_0900, 0x2_0906], &["WordDocument", "0Table", "1Table"], "application/msword"),
    (&[0x2_0810, 0x2_0820], &["Workbook", "Book"], "application/vnd.ms-excel"),
    (&[0x6481_8d10], &["PowerPoint Document", "Current User"], "application/vnd.ms-powerpoint"),
    (
        &[0x2_0d0b],
        &["__properties_version1.0", "__nameid_version1.0"],
        "application/vnd.ms-outlook",
    ),
    (&INSTALLER_CLASSES, &[], "application/x-msi"),
];

/// The file's MIME type. It reads a few windows, whatever the file's size.
pub fn identify(source: Source<'_>) -> io::Result<&'static str> {
    match source {
        Source::Bytes(bytes) => identify_in(&mut Cursor::new(bytes)),
        Source::File(path) => identify_in(&mut File::open(path)?),
    }
}

/// The MIME type of content whose format is known.
pub(crate) fn media_type(format: Format, bytes: &[u8]) -> &'static str {
    subtype(format, bytes.up_to(WINDOW_BYTES as usize), &mut Cursor::new(bytes))
        .ok()
        .flatten()
        .unwrap_or(format.mime())
}

fn identify_in(file: &mut (impl Read + Seek)) -> io::Result<&'static str> {
    let head = window(file, 0)?;
    let (format, _) = formats(&head);
    let may_be_dmg =
        !format.is_picture_or_video() && !matches!(format, Format::Zip | Format::Compound);
    if may_be_dmg && ends_as_dmg(&tail(file)?) {
        return Ok(DMG.mime());
    }
    Ok(subtype(format, &head, file)?.unwrap_or(format.mime()))
}

/// A more exact type than the format's own.
fn subtype(
    format: Format,
    head: &[u8],
    file: &mut (impl Read + Seek),
) -> io::Result<Option<&'static str>> {
    Ok(match format {
        Format::Compound => match head.le32(48).zip(head.le16(30)) {
            Some((sector, shift @ 9..=12)) => {
                compound_type(&window(file, (sector as u64 + 1) << shift)?)
            }
            _ => None,
        },
        Format::Zip => package_type(file)?,
        Format::Video(container) => audio::sound_only_type(container.mime, head, file)?,
        Format::Text => text_type(head).or(audio::bare_type(head)),
        // The title above a table may look like a mail's headers.
        Format::Mail if let Some(table) = text_type(head) => Some(table),
        Format::Mail | Format::Html => text::is_prose(format, head).then_some("text/plain"),
        UNKNOWN => audio::bare_type(head),
        _ => None,
    })
}

fn text_type(head: &[u8]) -> Option<&'static str> {
    let is_whole = head.len() <= TEXT_SAMPLE_BYTES;
    let text = without_byte_order_mark(head.up_to(TEXT_SAMPLE_BYTES));
    if !matches!(text.trim_ascii_start().first(), Some(b'{' | b'[')) {
        return tables::media_type(&text, is_whole);
    }
    match serde_json::from_slice::<IgnoredAny>(text.strip_suffix(b"\x1a").unwrap_or(&text)) {
        Err(error) if is_whole || !error.is_eof() => {
            tables::media_type(&text, is_whole).filter(|_| !text.holds(b"\":"))
        }
        _ => Some("application/json"),
    }
}

fn package_type(file: &mut (impl Read + Seek)) -> io::Result<Option<&'static str>> {
    let tail = tail(file)?;
    let content_types = member(file, &tail, b"[Content_Types].xml")?;
    let content_types = without_byte_order_mark(&content_types);
    if let Some((_, media_type)) =
        OFFICE.iter().find(|(main, _)| content_types.holds(main.as_bytes()))
    {
        return Ok(Some(media_type));
    }
    let declared = member(file, &tail, b"mimetype")?;
    match DECLARED.into_iter().find(|mime| mime.as_bytes() == declared.trim_ascii()) {
        None => iwork_type(file, &tail),
        declared => Ok(declared),
    }
}

/// Apple's Pages, Numbers and Keynote, in the form that they have had since 2013 or in that of 2009.
fn iwork_type(file: &mut (impl Read + Seek), tail: &[u8]) -> io::Result<Option<&'static str>> {
    /// The number of the first message in a Pages document, as protobuf writes it.
    const PAGES_MESSAGE: &[u8] = b"\x08\x90\x4e";
    let mut start = |name: &[u8]| match tail.holds(name) {
        true => member(file, tail, name).map(|bytes| bytes.up_to(SNIFF_BYTES).to_vec()),
        false => Ok(Vec::new()),
    };
    let (document, index, slides) =
        (start(b"Index/Document.iwa")?, start(b"index.xml")?, start(b"index.apxl")?);
    let has_slides = [&b"Index/Slide"[..], b"Index/MasterSlide", b"Index/TemplateSlide"]
        .iter()
        .any(|name| tail.holds(name));
    Ok(if document.up_to(32).holds(PAGES_MESSAGE) || index.holds(b"<sl:document") {
        Some("application/vnd.apple.pages")
    } else if (!document.is_empty() && has_slides) || slides.holds(b"<key:presentation") {
        Some("application/vnd.apple.keynote")
    } else {
        (!document.is_empty() || index.holds(b"<ls:document"))
            .then_some("application/vnd.apple.numbers")
    })
}

fn tail(file: &mut (impl Read + Seek)) -> io::Result<Vec<u8>> {
    let start = file.seek(SeekFrom::End(0))?.saturating_sub(WINDOW_BYTES);
    window(file, start)
}

/// Writers leave the root's class empty or wrong, and an embedded object has streams of its own type.
fn compound_type(directory: &[u8]) -> Option<&'static str> {
    let name = |entry: &[u8; 128]| {
        entry.iter().step_by(2).copied().take_while(|byte| *byte != 0).collect()
    };
    let names: Vec<Vec<u8>> = directory.as_chunks().0.iter().map(name).collect();
    let position = |streams: &[&str]| {
        names.iter().position(|name| streams.iter().any(|stream| stream.as_bytes() == name))
    };
    let class = directory.le32(80)? as u32;
    let by_class = LEGACY_OFFICE.iter().find(|(classes, ..)| classes.contains(&class));
    let by_stream =
        LEGACY_OFFICE.iter().filter_map(|row| Some((position(row.1)?, row))).min().map(|row| row.1);
    let known = match by_class {
        _ if position(&["EncryptedPackage"]).is_some() => None,
        Some((_, streams, _)) if streams.is_empty() || position(streams).is_some() => by_class,
        Some(_) => by_stream.or(by_class),
        None => by_stream.filter(|_| class == 0),
    };
    known.map(|(.., mime)| *mime)
}

fn window(file: &mut (impl Read + Seek), start: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(start))?;
    file.take(WINDOW_BYTES).read_to_end(&mut bytes).map(|_| bytes)
}

/// The beginning of a zip's member, if it is the first or the directory's end lists it.
fn member(file: &mut (impl Read + Seek), tail: &[u8], name: &[u8]) -> io::Result<Vec<u8>> {
    let listed = rfind_iter(tail, name).find_map(|at| {
        let entry = tail.after(at.checked_sub(46)?);
        entry
            .le32(42)
            .filter(|_| entry.starts_with(b"PK\x01\x02") && entry.le16(28) == Some(name.len()))
    });
    Ok(unpacked(&window(file, listed.unwrap_or(0) as u64)?, name).unwrap_or_default())
}

fn unpacked(local: &[u8], name: &[u8]) -> Option<Vec<u8>> {
    if !local.starts_with(ZIP_MEMBER_MARK) || local.span(30, local.le16(26)?)? != name {
        return None;
    }
    let data = local.after(30 + name.len() + local.le16(28)?);
    if local.le16(8)? == 0 {
        // A streamed member has no size here. It is text, so the next record ends it.
        let end = memchr::memmem::find_iter(data, b"PK").find(|&at| data.byte(at + 2) < Some(9));
        return Some(data.up_to(end.unwrap_or(data.len())).to_vec());
    }
    let mut content = Vec::new();
    // What comes before any damage will do.
    let _ = DeflateDecoder::new(data).take(WINDOW_BYTES).read_to_end(&mut content);
    Some(content)
}
