//! RTF's pictures and embedded objects, which are written in hexadecimal or as counted bytes.

use memchr::memmem::find;

use super::compound::packaged_file;
use crate::bytes::Fields;
use crate::formats::picture::metafile;
use crate::sink::{ReadResult, Sink};
use cordon_domain::FeatureKind;

pub(crate) fn read(sink: &mut Sink, bytes: &[u8]) -> ReadResult {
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
                    sink.add_part(native_data(&data).unwrap_or(&data).into())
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
                let binary = take_control_word(rest);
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

/// Returns the bytes that follow `\binN`, and none for any other word.
fn take_control_word<'a>(rest: &mut &'a [u8]) -> &'a [u8] {
    let mut take = |most: usize, is_wanted: fn(&u8) -> bool| {
        let length = rest.iter().take(most).take_while(|byte| is_wanted(byte)).count();
        rest.split_off(..length).unwrap_or_default()
    };
    let word = take(32, u8::is_ascii_alphabetic);
    if word.is_empty() {
        take(1, |_| true);
        return &[];
    }
    let number = take(20, |byte| byte.is_ascii_digit() || *byte == b'-');
    take(1, |byte| *byte == b' ');
    let length = str::from_utf8(number)
        .ok()
        .and_then(|digits| digits.parse().ok())
        .filter(|_| word == b"bin");
    take(length.unwrap_or(0), |_| true)
}

/// An OLE 1 object: a version, a kind, three counted names, and then the counted content.
fn native_data(object: &[u8]) -> Option<&[u8]> {
    let mut rest = object.after(8);
    for _ in 0..3 {
        rest = rest.get(4 + rest.le32(0)?..)?;
    }
    Some(packaged_file(rest.up_to(4 + rest.le32(0)?)))
}
