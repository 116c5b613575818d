//! Unpacking one member of a zip.

use std::io::{self, Read};

use flate2::CrcReader;
use flate2::bufread::DeflateDecoder;
use zip::read::{ZipReadOptions, read_zipfile_from_stream_with_options};

use super::layout::Header;
use crate::Packing;
use crate::bytes::{Fields, crc32};
use crate::helpers::Helper;
use crate::sink::{Blob, INPUT_PATH, ReadError, ReadResult, Sink};
use crate::sniff::embedded::ZIP_MEMBER_MARK;

const DESCRIPTOR_MARK: &[u8] = b"PK\x07\x08";

pub(super) const STORED: usize = 0;
const SHRINK: usize = 1;
const IMPLODE: usize = 6;
const DEFLATE: usize = 8;
const PPMD: usize = 98;

/// `rest` begins with the member's data. `is_plain` is whether the archive's layout is.
pub(super) fn read(sink: &mut Sink, header: &Header, rest: &[u8], is_plain: bool) -> ReadResult {
    sink.enter(&String::from_utf8_lossy(header.name), |sink| {
        if header.is_encrypted() {
            return Err(ReadError::encrypted("zip member"));
        }
        let packed = rest.up_to(header.packed_size);
        // Unpackers that go by the stated size would miss the end of a longer member.
        let is_size_false = header.method == STORED && header.size != packed.len();
        if is_plain && !header.is_zip64 && !is_size_false {
            sink.set_packing(Packing::Zip(header.method as u16));
        }
        let crc = if header.packed_size == 0 {
            return Ok(());
        } else if header.method == STORED {
            sink.add_part(packed.into())?;
            check_manifest(header, packed)?;
            crc32(packed)
        } else {
            unpack(sink, header, packed)?
        };
        if packed.len() < header.packed_size {
            Err(ReadError::undecodable("the zip is cut short"))
        } else if crc != header.crc {
            Err(ReadError::undecodable("its checksum is wrong"))
        } else {
            Ok(())
        }
    })
}

/// Returns the content's checksum.
fn unpack(sink: &mut Sink, header: &Header, packed: &[u8]) -> ReadResult<usize> {
    let mut with_header = io::Cursor::new(bare_local_header(header)).chain(packed);
    let decoder: Box<dyn Read> = if header.method == DEFLATE {
        Box::new(DeflateDecoder::new(packed))
    } else if matches!(header.method, SHRINK..=IMPLODE | PPMD) {
        // The zip crate is built without them. A failure shows in the size or the checksum.
        let alone = [&bare_local_header(header), packed].concat();
        let file = Blob::from(alone.as_slice()).to_file()?;
        Box::new(match header.method {
            PPMD => sink.run(Helper::Bsdtar, &["-xOf", INPUT_PATH], file)?,
            _ => sink.run(Helper::SevenZip, &["x", "-so", "-tzip", INPUT_PATH], file)?,
        })
    } else {
        let options = ZipReadOptions::new().ignore_crc32(true);
        let Ok(Some(member)) = read_zipfile_from_stream_with_options(&mut with_header, options)
        else {
            let method = header.method;
            return Err(ReadError::undecodable(format!("zip method {method} is not supported")));
        };
        Box::new(member)
    };
    let mut content = CrcReader::new(decoder);
    if is_manifest(header) {
        let manifest = sink.unpack(&mut content)?;
        sink.add_part(manifest.blob())?;
        check_manifest(header, manifest.blob().bytes)?;
    } else {
        sink.add_sized_stream(&mut content, header.size as u64)?;
    }
    if content.crc().amount() != header.size as u32 {
        return Err(ReadError::undecodable("it does not have the size that the zip states"));
    }
    Ok(content.crc().sum() as usize)
}

/// Just enough for an unpacker to pick a decompressor.
fn bare_local_header(header: &Header) -> Vec<u8> {
    // One flag says whether LZMA data ends with a marker.
    let fields = [63, header.flags as u16 & 6, header.method as u16].map(u16::to_le_bytes);
    // A member too large for these fields is cut short, and fails the check on its size.
    let sizes = [header.packed_size, header.size].map(|size| size.min(0xffff_fffe) as u32);
    let sizes = sizes.map(u32::to_le_bytes);
    let (time, crc, name) = ([0; 4], (header.crc as u32).to_le_bytes(), b"\x01\0\0\0m");
    [ZIP_MEMBER_MARK, fields.as_flattened(), &time, &crc, sizes.as_flattened(), name].concat()
}

fn is_manifest(header: &Header) -> bool {
    matches!(header.name, b"META-INF/manifest.xml" | b"META-INF/encryption.xml")
}

/// OpenDocument and EPUB encrypt their members themselves, so the zip shows no sign of it.
/// EPUB's obfuscation of fonts is listed in the same file, under other algorithms.
fn check_manifest(header: &Header, content: &[u8]) -> ReadResult {
    const SIGNS: [&[u8]; 3] = [b":encryption-data", b"xmlenc#aes", b"xmlenc11#aes"];
    if is_manifest(header) && SIGNS.iter().any(|sign| content.holds(sign)) {
        return Err(ReadError::encrypted("document"));
    }
    Ok(())
}

/// Whether the directory calls a member empty that a streaming unpacker would find data in.
pub(super) fn is_falsely_empty(listed: &Header, local: &Header, rest: &[u8]) -> bool {
    // The descriptor's mark is optional, and an empty member's checksum is zero.
    let is_descriptor_next = rest.starts_with(DESCRIPTOR_MARK) || rest.starts_with(&[0; 4]);
    listed.packed_size == 0 && local.is_streamed() && !is_descriptor_next
}

/// Reads a member by its local header alone. Returns its packed size.
pub(super) fn read_as_streamed(
    sink: &mut Sink,
    mut local: Header,
    rest: &[u8],
) -> ReadResult<usize> {
    if local.is_streamed() && local.packed_size == 0 {
        measure(sink, &mut local, rest)?;
    }
    read(sink, &local, rest, false).map(|()| local.packed_size)
}

/// Fills in what a streamed member's local header leaves out, from the data and the record after it.
fn measure(sink: &mut Sink, header: &mut Header, rest: &[u8]) -> ReadResult {
    if header.method == DEFLATE && !header.is_encrypted() {
        let mut content = CrcReader::new(DeflateDecoder::new(rest));
        let most = sink.limits.max_expanded_bytes + 1;
        // Damage is reported when the member is read.
        let _ = io::copy(&mut content.by_ref().take(most), &mut io::sink());
        sink.spend_expanded(content.get_ref().total_out())?;
        header.packed_size = content.get_ref().total_in() as usize;
        (header.size, header.crc) =
            (content.get_ref().total_out() as usize, content.crc().sum() as usize);
        return Ok(());
    }
    let mut descriptors = memchr::memmem::find_iter(rest, DESCRIPTOR_MARK);
    let end = descriptors.find(|&at| rest.le32(at + 8) == Some(at)).unwrap_or(rest.len());
    header.packed_size = end;
    header.crc = rest.le32(end + 4).unwrap_or(0);
    header.size = rest.le32(end + if header.is_zip64 { 16 } else { 12 }).unwrap_or(end);
    Ok(())
}
