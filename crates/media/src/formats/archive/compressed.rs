//! Compressed streams. Their content is one member without a name.

use std::io::{self, Read};

use flate2::bufread::ZlibDecoder;
use liblzma::stream::Stream;

use super::read_trailing;
use crate::Packing;
use crate::bytes::Fields;
use crate::format::Compression;
use crate::helpers::Helper;
use crate::sink::{Blob, INPUT_PATH, ReadError, ReadResult, Sink};

/// The largest window that `zstd --long` writes. The decoder's memory limit still applies.
const ZSTD_MAX_WINDOW_LOG: u32 = 31;

pub(crate) fn read(sink: &mut Sink, method: Compression, content: Blob) -> ReadResult {
    if method.needs_helper() {
        let file = content.to_file()?;
        let mut helper = match method {
            Compression::Lzop => {
                sink.run(Helper::Lzop, &["-dc", "--ignore-warn", INPUT_PATH], file)?
            }
            _ => sink.run(Helper::Bsdcat, &[INPUT_PATH], file)?,
        };
        let mut has_ended = false;
        sink.enter("", |sink| {
            sink.add_stream(&mut helper)?;
            has_ended = true;
            Ok(())
        })?;
        return if has_ended { helper.finish() } else { Ok(()) };
    }
    // The mark has two bytes, so chance data may begin with it, but does not go on to inflate.
    let inflates =
        || io::copy(&mut ZlibDecoder::new(content.bytes).take(1024), &mut io::sink()).is_ok();
    if method == Compression::Zlib && !inflates() {
        return Ok(());
    }
    // xz would take ten seconds over a bomb's zeros, so its stated size is checked first.
    let stated_bytes = if method == Compression::Xz { stated_xz_bytes(content.bytes) } else { 0 };
    let first = Decoder::new(method, content.bytes).map_err(ReadError::broken("packed data"))?;
    let mut streams = Streams { method, current: first, trailing: None };
    sink.enter("", |sink| {
        if method == Compression::Gzip {
            sink.set_packing(Packing::Gzip);
        }
        sink.add_sized_stream(&mut streams, stated_bytes)
    })?;
    read_trailing(sink, streams.trailing.unwrap_or_default())
}

/// The unpacked size of the streams that can be followed back from the end.
fn stated_xz_bytes(mut xz: &[u8]) -> u64 {
    let mut total: u64 = 0;
    while let Some((before, unpacked)) = split_last_xz_stream(xz) {
        (xz, total) = (before, total.saturating_add(unpacked));
    }
    total
}

/// What precedes the stream, and its unpacked size. Its index holds a zero, a count, and each
/// block's packed and unpacked size.
fn split_last_xz_stream(padded: &[u8]) -> Option<(&[u8], u64)> {
    const HEADER_OR_FOOTER: usize = 12;
    let xz = padded.up_to(padded.iter().rposition(|byte| *byte != 0)? + 1);
    let footer = xz.len().checked_sub(HEADER_OR_FOOTER).filter(|_| xz.ends_with(b"YZ"))?;
    let index_at = footer.checked_sub(4 * (xz.le32(footer + 4)? + 1))?;
    let index = xz.get(index_at..footer)?.strip_prefix(&[0])?;
    let mut numbers = index.split_inclusive(|byte| *byte < 0x80).map(|bytes| {
        bytes.iter().rfold(0, |number: u64, byte| number << 7 | u64::from(byte & 0x7f))
    });
    let (mut start, mut unpacked): (usize, u64) = (index_at.checked_sub(HEADER_OR_FOOTER)?, 0);
    for _ in 0..numbers.next()? {
        let packed = numbers.next()?.checked_next_multiple_of(4)?;
        start = start.checked_sub(packed.try_into().ok()?)?;
        unpacked = unpacked.saturating_add(numbers.next()?);
    }
    Some((xz.up_to(start), unpacked))
}

/// Streams written one after the other, as parallel compressors do, read as one.
struct Streams<'a> {
    method: Compression,
    current: Decoder<'a>,
    /// Set when the last stream has ended.
    trailing: Option<&'a [u8]>,
}

impl Read for Streams<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.trailing.is_none() && !buffer.is_empty() {
            let (length, rest) = self.current.read(buffer)?;
            if length > 0 {
                return Ok(length);
            }
            let padding = rest.iter().take_while(|&&byte| byte == 0).count();
            let rest = rest.after(padding);
            // Only xz defines padding between streams. After gzip's, unpackers stop.
            if begins_stream(self.method, rest) && (padding == 0 || self.method == Compression::Xz)
            {
                self.current = Decoder::new(self.method, rest)?;
            } else {
                self.trailing = Some(rest);
            }
        }
        Ok(0)
    }
}

fn begins_stream(method: Compression, bytes: &[u8]) -> bool {
    matches!(
        (method, bytes),
        (Compression::Gzip, [0x1f, 0x8b, ..])
            | (Compression::Zlib, [0x78, 0x01 | 0x5e | 0x9c | 0xda, ..])
            | (Compression::Bzip2, [b'B', b'Z', b'h', ..])
            | (Compression::Xz, [0xfd, b'7', b'z', ..])
            | (
                Compression::Zstd,
                [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..]
            )
    )
}

enum Decoder<'a> {
    Gzip(flate2::bufread::GzDecoder<&'a [u8]>),
    Zlib(ZlibDecoder<&'a [u8]>),
    Bzip2(bzip2::bufread::BzDecoder<&'a [u8]>),
    Lzma(liblzma::bufread::XzDecoder<&'a [u8]>),
    Zstd(zstd::Decoder<'static, &'a [u8]>),
}

impl<'a> Decoder<'a> {
    fn new(method: Compression, bytes: &'a [u8]) -> io::Result<Self> {
        Ok(match method {
            Compression::Gzip => Self::Gzip(flate2::bufread::GzDecoder::new(bytes)),
            Compression::Zlib => Self::Zlib(ZlibDecoder::new(bytes)),
            Compression::Bzip2 => Self::Bzip2(bzip2::bufread::BzDecoder::new(bytes)),
            Compression::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(bytes)?.single_frame();
                decoder.window_log_max(ZSTD_MAX_WINDOW_LOG)?;
                Self::Zstd(decoder)
            }
            _ => {
                let xz_or_lzma = Stream::new_auto_decoder(u64::MAX, 0)?;
                Self::Lzma(liblzma::bufread::XzDecoder::new_stream(bytes, xz_or_lzma))
            }
        })
    }

    /// Also gives the input that is left.
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<(usize, &'a [u8])> {
        Ok(match self {
            Self::Gzip(decoder) => (decoder.read(buffer)?, decoder.get_ref()),
            Self::Zlib(decoder) => (decoder.read(buffer)?, decoder.get_ref()),
            Self::Bzip2(decoder) => (decoder.read(buffer)?, decoder.get_ref()),
            Self::Lzma(decoder) => (decoder.read(buffer)?, decoder.get_ref()),
            Self::Zstd(decoder) => (decoder.read(buffer)?, decoder.get_ref()),
        })
    }
}
