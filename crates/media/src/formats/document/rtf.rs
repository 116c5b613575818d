//! RTF's fields, and its pictures and embedded objects, which are written in hexadecimal or as counted bytes.

use cordon_domain::FeatureKind;
use memchr::memmem::find;

use super::compound::add_packaged_file;
use crate::bytes::Fields;
use crate::formats::active::fields::WordFields;
use crate::formats::active::office::{LINKED_FILE, TEMPLATE};
use crate::formats::picture::metafile;
use crate::sink::{ReadResult, Sink};

const LINK_WORDS: &str = r"\fldinst \template \objautlink \objlink \framefile pibName";

pub(crate) fn read(sink: &mut Sink, bytes: &[u8]) -> ReadResult {
    if LINK_WORDS.split(' ').any(|word| bytes.holds(word.as_bytes())) {
        inspect_links(sink, bytes)?;
    }
    for (word, noun) in [(b"\\pict".as_slice(), "picture"), (b"\\objdata", "object")] {
        let (mut rest, mut number): (&[u8], u32) = (bytes, 0);
        while let Some(at) = find(rest, word) {
            rest = rest.after(at + word.len());
            if rest.first().is_some_and(u8::is_ascii_alphabetic) {
                continue;
            }
            let data = take_group_data(&mut rest);
            number += 1;
            sink.enter(&format!("{noun} {number}"), |sink| match (noun, data.le32(0)) {
                ("object", _) => {
                    sink.add_feature(FeatureKind::EmbeddedFile, "an embedded object")?;
                    match native_data(&data) {
                        Some(native) => add_packaged_file(sink, native),
                        None => sink.add_part(data.as_slice().into()),
                    }
                }
                (_, Some(12 | 40 | 108 | 124)) => metafile::read_bitmap(sink, &data),
                _ => sink.add_part(data.as_slice().into()),
            })?;
        }
    }
    Ok(())
}

/// The bytes up to the group's end. Control words and inner groups describe them.
fn take_group_data(rest: &mut &[u8]) -> Vec<u8> {
    let (mut data, mut high, mut depth): (Vec<u8>, Option<u32>, usize) = (Vec::new(), None, 0);
    while let Some(&byte) = rest.split_off_first() {
        match (byte, char::from(byte).to_digit(16)) {
            (b'{', _) => depth += 1,
            (b'}', _) if depth == 0 => break,
            (b'}', _) => depth -= 1,
            (b'\\', _) => {
                let binary = take_control_word(rest).binary;
                data.extend(if depth == 0 { binary } else { &[] });
            }
            (_, Some(digit)) if depth == 0 => match high.take() {
                Some(high) => data.push((high << 4 | digit) as u8),
                None => high = Some(digit),
            },
            _ => {}
        }
    }
    data
}

/// A shape names its picture's source whether it is linked or stored, and a flag says which.
fn has_linked_shape(bytes: &[u8]) -> bool {
    let flags = |at: usize| {
        bytes
            .after(at)
            .up_to(40)
            .split(|byte| !byte.is_ascii_digit())
            .find_map(|digits| str::from_utf8(digits).ok()?.parse::<u32>().ok())
    };
    memchr::memmem::find_iter(bytes, b"pibFlags").filter_map(flags).any(|flags| flags & 8 != 0)
}

/// Fields, the template, frames, and linked objects and pictures.
fn inspect_links(sink: &mut Sink, mut rest: &[u8]) -> ReadResult {
    let (has_linked_shape, mut is_at_source) = (has_linked_shape(rest), false);
    // `starts` has the depth of the group in which each open field's code began.
    let (mut fields, mut starts, mut depth) = (WordFields::default(), Vec::new(), 0_usize);
    while let Some(&byte) = rest.split_off_first() {
        let mut letter = None;
        match byte {
            b'{' => depth += 1,
            b'}' => depth = depth.saturating_sub(1),
            b'\r' | b'\n' => {}
            b'\\' => match take_control_word(&mut rest) {
                ControlWord { name: b"sn", .. } => {
                    is_at_source =
                        has_linked_shape && rest.trim_ascii_start().starts_with(b"pibName")
                }
                ControlWord { name: b"sv", .. } if !is_at_source => {}
                ControlWord {
                    name: name @ (b"fldinst" | b"template" | b"framefile" | b"sv"),
                    ..
                } => {
                    starts.push((depth, name));
                    fields.begin();
                    // A bare path is judged as a picture's link is: by where it leads.
                    fields.add_code(if name == b"fldinst" { "" } else { "IMPORT " }, 0..0);
                }
                ControlWord { name: b"objautlink" | b"objlink", .. } => {
                    sink.add_feature(FeatureKind::RemoteContent, LINKED_FILE)?
                }
                ControlWord { name: b"u", number, .. } => {
                    letter = char::from_u32(number.unwrap_or(0) as u32 & 0xffff);
                    // The letter that follows is for readers without Unicode.
                    rest = rest.strip_prefix(b"?").unwrap_or(rest);
                }
                ControlWord { name: b"'", .. } => {
                    letter = rest
                        .split_off(..2)
                        .and_then(|digits| hex::decode(digits).ok())
                        .map(|byte| char::from(byte[0]));
                }
                ControlWord { name: b"\\", .. } => letter = Some('\\'),
                _ => {}
            },
            _ => letter = Some(char::from(byte)),
        }
        if let Some(letter) = letter.filter(|_| fields.is_in_code()) {
            fields.add_code(letter.encode_utf8(&mut [0; 4]), 0..0);
        }
        while let Some((_, word)) = starts.pop_if(|(start, _)| *start > depth || rest.is_empty()) {
            if let Some((kind, description)) = fields.end().and_then(|field| field.classify()) {
                sink.add_feature(
                    kind,
                    match word {
                        b"fldinst" => description,
                        b"template" => TEMPLATE,
                        _ => LINKED_FILE,
                    },
                )?;
            }
        }
    }
    Ok(())
}

struct ControlWord<'a> {
    /// Its letters, or its one other character.
    name: &'a [u8],
    number: Option<isize>,
    /// The bytes that follow `\binN`.
    binary: &'a [u8],
}

fn take_control_word<'a>(rest: &mut &'a [u8]) -> ControlWord<'a> {
    let mut take = |most: usize, is_wanted: fn(&u8) -> bool| {
        let length = rest.iter().take(most).take_while(|byte| is_wanted(byte)).count();
        rest.split_off(..length).unwrap_or_default()
    };
    let name = take(32, u8::is_ascii_alphabetic);
    if name.is_empty() {
        return ControlWord { name: take(1, |_| true), number: None, binary: &[] };
    }
    let digits = take(20, |byte| byte.is_ascii_digit() || *byte == b'-');
    take(1, |byte| *byte == b' ');
    let number = str::from_utf8(digits).ok().and_then(|digits| digits.parse().ok());
    ControlWord {
        name,
        number,
        binary: take(
            number.filter(|_| name == b"bin").map_or(0, |count| count.max(0).unsigned_abs()),
            |_| true,
        ),
    }
}

/// An OLE 1 object: a version, a kind, three counted names, and then the counted content.
fn native_data(object: &[u8]) -> Option<&[u8]> {
    let mut rest = object.after(8);
    for _ in 0..3 {
        rest = rest.get(4 + rest.le32(0)?..)?;
    }
    Some(rest.up_to(4 + rest.le32(0)?))
}
