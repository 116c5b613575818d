//! Unpacking one member of a zip.

use std::io::{self, Read};

use flate2::CrcReader;
use flate2::bufread::DeflateDecoder;
use zip::read::{ZipReadOptions, read_zipfile_from_stream_with_options};

use super::layout::Header;
use crate::bytes::{Fields, crc32};
use crate::helpers::Helper;
use crate::sniff::embedded::ZIP_MEMBER_MARK;
use crate::walk::{Blob, Fault, INPUT_PATH, Outcome, Reach, Walker};

const DESCRIPTOR_MARK: &[u8] = b"PK\x07\x08";

const STORED: usize = 0;
const SHRINK: usize = 1;
const IMPLODE: usize = 6;
const DEFLATE: usize = 8;
const DEFLATE64: usize = 9;
const BZIP2: usize = 12;
const PPMD: usize = 98;

/// `rest` begins with the member's data. `reach` is what the archive's layout allows.
pub(super) fn read(walker: &mut Walker, header: &Header, rest: &[u8], reach: Reach) -> Outcome {
    walker.enter(&String::from_utf8_lossy(header.name), |walker| {
        if header.is_encrypted() {
            return Err(Fault::encrypted("zip member"));
        }
        let is_known_to_clamav = !header.is_zip64
            && matches!(header.method, STORED | IMPLODE | DEFLATE | DEFLATE64 | BZIP2);
        let reach = if is_known_to_clamav { reach } else { Reach::Hidden };
        let packed = rest.up_to(header.packed_size);
        let crc = if header.packed_size == 0 {
            return Ok(());
        } else if header.method == STORED {
            read_stored(walker, header, packed, reach)?
        } else {
            // A zip's member can be left halfway at no cost.
            if !walker.is_defusing() {
                walker.check_stated_size(header.size as u64)?;
            }
            unpack(walker, header, packed, reach)?
        };
        if packed.len() < header.packed_size {
            Err(Fault::undecodable("the zip is cut short"))
        } else if crc != header.crc {
            Err(Fault::undecodable("its checksum is wrong"))
        } else {
            Ok(())
        }
    })
}

/// Returns the content's checksum, as does [`unpack`].
fn read_stored(
    walker: &mut Walker,
    header: &Header,
    content: &[u8],
    reach: Reach,
) -> Outcome<usize> {
    // ClamAV goes by the stated size.
    let reach = if header.size == content.len() { reach } else { Reach::Hidden };
    check_manifest(header, content)?;
    walker.read_content(reach, content.into())?;
    Ok(crc32(content))
}

fn unpack(walker: &mut Walker, header: &Header, packed: &[u8], reach: Reach) -> Outcome<usize> {
    let mut with_header = io::Cursor::new(bare_local_header(header)).chain(packed);
    let decoder: Box<dyn Read> = if header.method == DEFLATE {
        Box::new(DeflateDecoder::new(packed))
    } else if matches!(header.method, SHRINK..=IMPLODE | PPMD) {
        // The zip crate is built without them. A failure shows in the size or the checksum.
        let alone = [&bare_local_header(header), packed].concat();
        let file = Blob::from(alone.as_slice()).to_file()?;
        Box::new(match header.method {
            PPMD => walker.run(Helper::Bsdtar, &["-xOf", INPUT_PATH], file)?,
            _ => walker.run(Helper::SevenZip, &["x", "-so", "-tzip", INPUT_PATH], file)?,
        })
    } else {
        let options = ZipReadOptions::new().ignore_crc32(true);
        let Ok(Some(member)) = read_zipfile_from_stream_with_options(&mut with_header, options)
        else {
            let method = header.method;
            return Err(Fault::undecodable(format!("zip method {method} is not supported")));
        };
        Box::new(member)
    };
    let mut content = CrcReader::new(decoder);
    if is_manifest(header) {
        let manifest = walker.collect(&mut content)?;
        walker.read_content(reach, manifest.blob())?;
        check_manifest(header, manifest.blob().bytes)?;
    } else {
        walker.read_stream(reach, &mut content)?;
    }
    if content.crc().amount() != header.size as u32 {
        return Err(Fault::undecodable("it does not have the size that the zip states"));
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
fn check_manifest(header: &Header, content: &[u8]) -> Outcome {
    const SIGNS: [&[u8]; 3] = [b":encryption-data", b"xmlenc#aes", b"xmlenc11#aes"];
    if is_manifest(header) && SIGNS.iter().any(|sign| content.holds(sign)) {
        return Err(Fault::encrypted("document"));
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
    walker: &mut Walker,
    mut local: Header,
    rest: &[u8],
) -> Outcome<usize> {
    if local.is_streamed() && local.packed_size == 0 {
        measure(walker, &mut local, rest)?;
    }
    read(walker, &local, rest, Reach::Hidden).map(|()| local.packed_size)
}

/// Fills in what a streamed member's local header leaves out, from the data and the record after it.
fn measure(walker: &mut Walker, header: &mut Header, rest: &[u8]) -> Outcome {
    if header.method == DEFLATE && !header.is_encrypted() {
        let mut content = CrcReader::new(DeflateDecoder::new(rest));
        let most = walker.budget.max_expanded_bytes + 1;
        // Damage is reported when the member is read.
        let _ = io::copy(&mut content.by_ref().take(most), &mut io::sink());
        walker.spend_expanded(content.get_ref().total_out())?;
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
