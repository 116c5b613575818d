//! Microsoft's compound files: legacy Office documents, Outlook messages, installers, and the
//! wrapper of any Office document that has a password.

pub(crate) mod drawings;

use std::io::Cursor;
use std::iter;

use cfb::CompoundFile;
use cordon_domain::{FeatureKind, is_runnable_name};
use flate2::bufread::DeflateDecoder;

use crate::bytes::Fields;
use crate::formats::active::office;
use crate::sink::{RUNNABLE_FILE, ReadError, ReadResult, Sink};
use crate::{Packing, PartKind, sniff};

/// Excel and PowerPoint encrypt a file that is merely protected against changes with these, and
/// try them before they ask.
const BUILT_IN_PASSWORDS: [&str; 2] = ["VelvetSweatshop", "/01Hannes Ruescher/01"];

pub(crate) fn read(sink: &mut Sink, bytes: &[u8]) -> ReadResult {
    let mut file =
        CompoundFile::open(Cursor::new(bytes)).map_err(ReadError::broken("compound file"))?;
    sink.find_features(|sink| {
        let entries = file.walk().map(|entry| {
            (entry.path().to_string_lossy().to_ascii_lowercase(), entry.clsid().as_fields().0)
        });
        office::inspect_compound(sink, &entries.collect::<Vec<_>>())
    })?;
    let streams: Vec<_> = file.walk().filter(|entry| entry.is_stream()).collect();
    let mut is_decrypted = false;
    for entry in streams {
        let path = entry.path().to_string_lossy();
        let name = entry.name().to_ascii_lowercase();
        sink.enter(path.trim_start_matches('/'), |sink| {
            let mut stream = file.open_stream(entry.path()).map_err(ReadError::broken("stream"))?;
            let content = sink.unpack(&mut stream)?;
            let stream: &[u8] = content.as_ref();
            // Outlook keeps an attachment's names in these two properties.
            if ["__substg1.0_3704", "__substg1.0_3707"]
                .iter()
                .any(|property| name.starts_with(property))
                && is_runnable_name(&String::from_utf8_lossy(stream).replace('\0', ""))
            {
                sink.add_feature(FeatureKind::RunnableName, RUNNABLE_FILE)?;
            }
            if is_encrypted(&name, stream) {
                let plain = decrypted(bytes).filter(|_| path.rfind('/') == Some(0));
                let plain = plain.ok_or(ReadError::encrypted("Office document"))?;
                is_decrypted = true;
                return sink.add_part(plain.as_slice().into());
            }
            if name == "\u{1}ole10native" {
                return add_packaged_file(sink, stream);
            }
            sink.set_packing(Packing::CompoundStream);
            sink.add_part(content.blob())?;
            // Hangul Word Processor deflates its pictures.
            if path.starts_with("/BinData/") {
                sink.enter_guessed("", |sink| sink.add_stream(&mut DeflateDecoder::new(stream)))?;
            }
            match name.as_str() {
                "worddocument" => office::inspect_word_text(sink, stream)?,
                "0table" | "1table" => office::inspect_word_table(sink, stream)?,
                _ => {}
            }
            if name == "powerpoint document" {
                drawings::read_objects(sink, stream)?;
            }
            if matches!(name.as_str(), "workbook" | "book") {
                sink.find_features(|sink| office::inspect_workbook(sink, records(stream)))?;
                return drawings::read_workbook(sink, stream);
            }
            // The summary's thumbnail is not shown by any Office program.
            let is_summary = name.starts_with('\u{5}');
            let format = sniff::formats(stream).0;
            let is_unknown = format.kind(&[]) == PartKind::Other && !format.is_text();
            if is_unknown && !is_summary { drawings::read_pictures(sink, stream) } else { Ok(()) }
        })?;
        if is_decrypted {
            break;
        }
    }
    Ok(())
}

fn decrypted(file: &[u8]) -> Option<Vec<u8>> {
    let plain = BUILT_IN_PASSWORDS.iter().find_map(|password| {
        let plain = msoffice_crypto::decrypt_ooxml(file, password);
        plain.or_else(|_| msoffice_crypto::decrypt_binary_office(file, password)).ok()
    });
    plain.filter(|plain| plain != file)
}

/// The kind and content of each of a workbook's records.
fn records(mut workbook: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    iter::from_fn(move || {
        Some((workbook.le16(0)?, workbook.split_off(..4 + workbook.le16(2)?)?.after(4)))
    })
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

fn has_password_record(workbook: &[u8]) -> bool {
    const FILE_PASS: usize = 0x2f;
    const END_OF_GLOBALS: usize = 0x0a;
    records(workbook)
        .take_while(|(kind, _)| *kind != END_OF_GLOBALS)
        .any(|(kind, _)| kind == FILE_PASS)
}

pub(super) fn add_packaged_file(sink: &mut Sink, stream: &[u8]) -> ReadResult {
    let mut names = stream.after(6).splitn(3, |byte| *byte == 0).take(2);
    if stream.le16(4) == Some(2)
        && names.any(|name| is_runnable_name(&String::from_utf8_lossy(name)))
    {
        sink.add_feature(FeatureKind::RunnableName, RUNNABLE_FILE)?;
    }
    sink.add_part(packaged_file(stream).into())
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
