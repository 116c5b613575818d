//! A PDF's attachments and, where ClamAV may fail to decrypt them, its scripts and other streams.

use std::collections::BTreeSet;
use std::io::{self, Read};

use flate2::read::ZlibDecoder;
use hayro_syntax::object::{self, Dict, Object, Stream};
use hayro_syntax::{Filter, Pdf};

use super::{each_dict, has_name};
use crate::clamav_cost::MAX_ALLOCATION_BYTES;
use crate::sniff::text::without_byte_order_mark;
use crate::walk::{Fault, Outcome, Reach, Walker};

pub(super) fn read(walker: &mut Walker, pdf: &Pdf, is_encrypted: bool) -> Outcome {
    let wants_all = is_encrypted && !walker.wants_pictures();
    let mut done = BTreeSet::new();
    for object in pdf.objects() {
        walker.attempt(|walker| {
            each_dict(&object, 0, &mut |specification| {
                if let Some(script) =
                    specification.get::<object::String>("JS").filter(|_| wants_all)
                {
                    walker.hand_over(script.as_bytes())?;
                }
                let Some(files) = specification.get::<Dict>("EF") else { return Ok(()) };
                for stream in files.keys().filter_map(|key| files.get::<Stream>(key)) {
                    if done.insert(stream.obj_id()) {
                        let name = file_name(specification).unwrap_or_else(|| label(&stream));
                        walker.enter(&name, |walker| read_stream(walker, &stream))?;
                    }
                }
                Ok(())
            })
        })?;
    }
    for stream in pdf.objects().into_iter().filter_map(Object::into_stream) {
        if walker.is_survey() && stream.filters().first() == Some(&Filter::FlateDecode) {
            walker.passing_cost(inflated_bytes(&stream))?;
        }
        let is_file = has_name(stream.dict(), "Type", "EmbeddedFile");
        // A cross-reference stream is never encrypted, so decrypting it gives noise.
        let is_wanted = is_file || (wants_all && !has_name(stream.dict(), "Type", "XRef"));
        if !is_wanted || !done.insert(stream.obj_id()) {
            continue;
        }
        walker.enter(&label(&stream), |walker| {
            if is_file {
                return read_stream(walker, &stream);
            }
            // Fonts and pixels are no files, so a failure to unpack one is not worth a gap.
            let content = stream.decoded_data().unwrap_or_else(|_| stream.raw_data());
            walker.spend_expanded(content.len() as u64)?;
            walker.hand_over(&content)
        })?;
    }
    Ok(())
}

/// clamd inflates each stream into one buffer.
fn inflated_bytes(stream: &Stream<'_>) -> u64 {
    let packed = stream.raw_data();
    let mut inflated = ZlibDecoder::new(&*packed).take(MAX_ALLOCATION_BYTES);
    let _ = io::copy(&mut inflated, &mut io::sink());
    MAX_ALLOCATION_BYTES - inflated.limit()
}

/// ClamAV misses some attachments even in plain files, so all are handed over.
fn read_stream(walker: &mut Walker, stream: &Stream<'_>) -> Outcome {
    let has_parameters =
        stream.dict().contains_key("DecodeParms") || stream.dict().contains_key("DP");
    if stream.filters().as_slice() == [Filter::FlateDecode] && !has_parameters {
        return walker.read_stream(Reach::Hidden, &mut ZlibDecoder::new(&*stream.raw_data()));
    }
    let content = stream.decoded().map_err(|_| Fault::undecodable("it cannot be unpacked"))?;
    walker.spend_expanded(content.len() as u64)?;
    walker.read_content(Reach::Hidden, (*content).into())
}

fn file_name(specification: &Dict<'_>) -> Option<String> {
    let name = ["UF", "F"].into_iter().find_map(|key| specification.get::<object::String>(key))?;
    Some(String::from_utf8_lossy(&without_byte_order_mark(name.as_bytes())).into_owned())
}

fn label(stream: &Stream<'_>) -> String {
    format!("object {}", stream.obj_id().obj_number)
}
