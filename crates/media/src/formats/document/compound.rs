//! Microsoft's compound files: legacy Office documents, Outlook messages, installers, and the
//! wrapper of any Office document that has a password.

use std::io::Cursor;

use cfb::CompoundFile;

use crate::bytes::Fields;
use crate::formats::picture::metafile;
use crate::walk::{Fault, Outcome, Reach, Walker};

pub(in crate::formats) fn read(walker: &mut Walker, bytes: &[u8]) -> Outcome {
    let mut file =
        CompoundFile::open(Cursor::new(bytes)).map_err(Fault::broken("compound file"))?;
    let streams: Vec<_> = file.walk().filter(|entry| entry.is_stream()).collect();
    for entry in streams {
        let path = entry.path().to_string_lossy();
        let name = entry.name().to_ascii_lowercase();
        walker.enter(path.trim_start_matches('/'), |walker| {
            let mut stream = file.open_stream(entry.path()).map_err(Fault::broken("stream"))?;
            let content = walker.collect(&mut stream)?;
            let bytes = content.blob().bytes;
            if is_encrypted(&name, bytes) {
                return Err(Fault::encrypted("Office document"));
            }
            match name.as_str() {
                "\u{1}ole10native" => {
                    walker.read_content(Reach::Hidden, packaged_file(bytes).into())
                }
                "data" | "pictures" | "worddocument" if walker.wants_pictures() => {
                    read_drawing_pictures(walker, bytes)
                }
                _ => walker.read_content(Reach::Scanned, content.blob()),
            }
        })?;
    }
    Ok(())
}

fn is_encrypted(name: &str, stream: &[u8]) -> bool {
    const WORD_ENCRYPTED_FLAG: usize = 0x0100;
    const POWERPOINT_ENCRYPTED_TOKEN: usize = 0xf3d1_c4df;
    match name {
        "encryptedpackage" | "encryptedsummary" | "\tdrmcontent" => true,
        "worddocument" => stream.le16(10).is_some_and(|flags| flags & WORD_ENCRYPTED_FLAG != 0),
        "current user" => stream.le32(12) == Some(POWERPOINT_ENCRYPTED_TOKEN),
        "workbook" | "book" => has_password_record(stream),
        _ => false,
    }
}

fn has_password_record(mut workbook: &[u8]) -> bool {
    const FILE_PASS: usize = 0x2f;
    const END_OF_GLOBALS: usize = 0x0a;
    while let (Some(kind), Some(length)) = (workbook.le16(0), workbook.le16(2)) {
        if kind == FILE_PASS || kind == END_OF_GLOBALS {
            return kind == FILE_PASS;
        }
        workbook = workbook.after(4 + length);
    }
    false
}

/// A file dropped into a document follows its label and two paths. Other objects, such as
/// Paint's bitmaps, follow the length at once.
fn packaged_file(stream: &[u8]) -> &[u8] {
    let after_paths = || {
        let rest = stream.after(6).splitn(3, |&byte| byte == 0).nth(2)?;
        let rest = rest.after(8 + rest.le32(4)?);
        rest.span(4, rest.le32(0)?).filter(|_| stream.le16(4) == Some(2))
    };
    after_paths().unwrap_or(stream.after(4))
}

/// Word and PowerPoint keep each picture whole in a record. Finding the records by their headers
/// spares parsing the structures that point at them.
fn read_drawing_pictures(walker: &mut Walker, stream: &[u8]) -> Outcome {
    let (mut number, mut read_up_to) = (0, 0);
    for at in memchr::memchr_iter(0xf0, stream).filter_map(|at| at.checked_sub(3)) {
        let Some((instance, picture)) = picture_record(stream.after(at)) else { continue };
        if at < read_up_to {
            continue;
        }
        (number, read_up_to) = (number + 1, at + picture.len());
        if instance == BITMAP_INSTANCE {
            metafile::read_bitmap(walker, picture)?;
        } else {
            walker.member(&format!("picture {number}"), Reach::Scanned, picture)?;
        }
    }
    Ok(())
}

const BITMAP_INSTANCE: usize = 0x7a80;

fn picture_record(record: &[u8]) -> Option<(usize, &[u8])> {
    // The instance's lowest bit announces a second identifier.
    let (instance, has_second_id) = (record.le16(0)? & !0x10, record.le16(0)? & 0x10 != 0);
    let is_picture = matches!(
        (instance, record.le16(2)?),
        (0x46a0 | 0x6e20, 0xf01d | 0xf02a)
            | (0x6e00, 0xf01e)
            | (0x6e40, 0xf029)
            | (BITMAP_INSTANCE, 0xf01f)
    );
    let picture = record.span(8, record.le32(4)?)?.after(if has_second_id { 33 } else { 17 });
    is_picture.then_some((instance, picture))
}
