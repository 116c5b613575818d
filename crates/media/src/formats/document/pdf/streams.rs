//! A PDF's attachments. If it is encrypted, also its scripts and other streams, which no check
//! could otherwise read.

use std::collections::BTreeSet;
use std::io::{self, Read};

use flate2::read::ZlibDecoder;
use hayro_syntax::object::{self, Dict, Object, Stream};
use hayro_syntax::{Filter, Pdf};

use super::{each_dict, has_name};
use crate::memory_cost::MAX_ALLOCATION_BYTES;
use crate::sink::{ReadError, ReadResult, Sink};
use crate::sniff::text::without_byte_order_mark;

pub(super) fn read(sink: &mut Sink, pdf: &Pdf, is_encrypted: bool) -> ReadResult {
    let mut done = BTreeSet::new();
    for object in pdf.objects() {
        sink.catch_gap(|sink| {
            each_dict(&object, 0, &mut |specification| {
                if let Some(script) =
                    specification.get::<object::String>("JS").filter(|_| is_encrypted)
                {
                    sink.enter("script", |sink| sink.add_unopened_part(script.as_bytes()))?;
                }
                let Some(files) = specification.get::<Dict>("EF") else { return Ok(()) };
                for stream in files.keys().filter_map(|key| files.get::<Stream>(key)) {
                    if done.insert(stream.obj_id()) {
                        let name = file_name(specification).unwrap_or_else(|| label(&stream));
                        sink.enter(&name, |sink| read_stream(sink, &stream))?;
                    }
                }
                Ok(())
            })
        })?;
    }
    let streams = || pdf.objects().into_iter().filter_map(Object::into_stream);
    sink.add_memory_cost(|| streams().map(|stream| inflated_bytes(&stream)).max().unwrap_or(0))?;
    for stream in streams() {
        let is_file = has_name(stream.dict(), "Type", "EmbeddedFile");
        // A cross-reference stream is never encrypted, so decrypting it gives noise.
        let is_wanted = is_file || (is_encrypted && !has_name(stream.dict(), "Type", "XRef"));
        if !is_wanted || !done.insert(stream.obj_id()) {
            continue;
        }
        sink.enter(&label(&stream), |sink| {
            if is_file {
                return read_stream(sink, &stream);
            }
            // Fonts and pixels are no files, so a failure to unpack one is not worth a gap.
            let content = stream.decoded_data().unwrap_or_else(|_| stream.raw_data());
            sink.spend_expanded(content.len() as u64)?;
            sink.add_unopened_part(&content)
        })?;
    }
    Ok(())
}

/// The size of the buffer that a stream takes once it is inflated.
fn inflated_bytes(stream: &Stream<'_>) -> u64 {
    if stream.filters().first() != Some(&Filter::FlateDecode) {
        return 0;
    }
    let packed = stream.raw_data();
    let mut inflated = ZlibDecoder::new(&*packed).take(MAX_ALLOCATION_BYTES);
    let _ = io::copy(&mut inflated, &mut io::sink());
    MAX_ALLOCATION_BYTES - inflated.limit()
}

fn read_stream(sink: &mut Sink, stream: &Stream<'_>) -> ReadResult {
    let has_parameters =
        stream.dict().contains_key("DecodeParms") || stream.dict().contains_key("DP");
    if stream.filters().as_slice() == [Filter::FlateDecode] && !has_parameters {
        return sink.add_stream(&mut ZlibDecoder::new(&*stream.raw_data()));
    }
    let content = stream.decoded().map_err(|_| ReadError::undecodable("it cannot be unpacked"))?;
    sink.spend_expanded(content.len() as u64)?;
    sink.add_part((*content).into())
}

fn file_name(specification: &Dict<'_>) -> Option<String> {
    let name = ["UF", "F"].into_iter().find_map(|key| specification.get::<object::String>(key))?;
    Some(String::from_utf8_lossy(&without_byte_order_mark(name.as_bytes())).into_owned())
}

fn label(stream: &Stream<'_>) -> String {
    format!("object {}", stream.obj_id().obj_number)
}
