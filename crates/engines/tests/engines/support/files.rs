//! Files to scan, and signatures that find them.

use std::io::{Cursor, Write};
use std::path::Path;

use sha2::{Digest, Sha256};
use zip::unstable::write::FileOptionsExt;
use zip::write::SimpleFileOptions;

const MARKED_LINE: &str = "A harmless text that the tests teach clamd to find by its hash.\n";
pub const HARMLESS: &[u8] = b"Nothing to find here.\n";
/// The build time of every database that `official` makes.
pub const BUILT_AT_SECS: u64 = 1_700_000_000;

pub fn eicar() -> Vec<u8> {
    let backwards = "*H+H$!ELIF-TSET-SURIVITNA-DRADNATS-RACIE$}7)CC7)^P(45XZP\\4[PA@%P!O5X";
    std::hint::black_box(backwards).bytes().rev().collect()
}

/// Found by its hash alone, so a finding proves that it was unpacked whole.
pub fn marked() -> Vec<u8> {
    MARKED_LINE.repeat(4).into_bytes()
}

pub fn sha256(bytes: &[u8]) -> String {
    hex(&Sha256::digest(bytes))
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// A line for an `.hsb` file.
pub fn hash_signature(content: &[u8]) -> String {
    format!("{}:{}:Test.Marked\n", sha256(content), content.len())
}

/// A line for an `.ndb` file.
pub fn body_signature(name: &str, content: &[u8]) -> String {
    format!("{name}:0:*:{}\n", hex(content))
}

pub fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)).unwrap()
}

fn zip_with(members: &[&[u8]], options: SimpleFileOptions) -> Vec<u8> {
    let mut writer = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (index, member) in members.iter().enumerate() {
        writer.start_file(format!("member-{index}"), options).unwrap();
        writer.write_all(member).unwrap();
    }
    writer.finish().unwrap().into_inner()
}

pub fn zip(members: &[&[u8]]) -> Vec<u8> {
    zip_with(
        members,
        SimpleFileOptions::default().compression_method(zip::CompressionMethod::Deflated),
    )
}

pub fn stored_zip(members: &[&[u8]]) -> Vec<u8> {
    zip_with(
        members,
        SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored),
    )
}

pub fn encrypted_zip(member: &[u8]) -> Vec<u8> {
    zip_with(&[member], SimpleFileOptions::default().with_deprecated_encryption(b"secret").unwrap())
}

pub fn nested(content: &[u8], depth: usize) -> Vec<u8> {
    (0..depth).fold(content.to_vec(), |inner, _| zip(&[&inner]))
}

pub fn tar(members: &[(&str, &[u8])]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (name, content) in members {
        let mut header = tar::Header::new_ustar();
        header.set_size(content.len() as u64);
        builder.append_data(&mut header, name, *content).unwrap();
    }
    builder.into_inner().unwrap()
}

pub fn tar_zst(member: &[u8]) -> Vec<u8> {
    zstd::encode_all(&tar(&[("note.txt", member)])[..], 3).unwrap()
}

/// A RAR 4 archive with one uncompressed member.
pub fn rar(member: &[u8]) -> Vec<u8> {
    let crc = |bytes: &[u8]| {
        let mut crc = flate2::Crc::new();
        crc.update(bytes);
        crc.sum().to_le_bytes()
    };
    let block = |kind: u8, flags: u16, fields: &[u8]| {
        let body =
            [&[kind][..], &flags.to_le_bytes(), &(fields.len() as u16 + 7).to_le_bytes(), fields]
                .concat();
        [&crc(&body)[..2], &body].concat()
    };
    let size = (member.len() as u32).to_le_bytes();
    let (unix, time, version_and_method, mode) =
        ([3], [0; 4], [20, 0x30], 0o100644u32.to_le_bytes());
    let file = [
        &size[..],
        &size,
        &unix,
        &crc(member),
        &time,
        &version_and_method,
        &[8, 0],
        &mode,
        b"note.txt",
    ]
    .concat();
    [
        &b"Rar!\x1a\x07\0"[..],
        &block(0x73, 0, &[0; 6]),
        &block(0x74, 0x8000, &file),
        member,
        &block(0x7b, 0x4000, &[]),
    ]
    .concat()
}

/// An unsigned `.cud` database, which clamd treats as it does an official one.
pub fn official(name: &str, number: u32, finds: &[u8]) -> Vec<u8> {
    let header =
        format!("ClamAV-VDB:14 Nov 2023 22-13 +0000:{number}:1:90:X:X:cordon:{BUILT_AT_SECS}");
    let signatures = body_signature("Test.Official", finds);
    let info =
        format!("{header}\n{name}.ndb:{}:{}\n", signatures.len(), sha256(signatures.as_bytes()));
    let members = tar(&[
        (&format!("{name}.info"), info.as_bytes()),
        (&format!("{name}.ndb"), signatures.as_bytes()),
    ]);
    [format!("{header:512}").as_bytes(), &members].concat()
}
