//! CAB, cpio and rarer archives. bsdtar rewrites each as a cpio stream, so nothing is
//! extracted by name. A tar stream would lose the content of hard links.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::thread;

use cordon_domain::GapReason;

use crate::bytes::Fields;
use crate::format::Format;
use crate::helpers::Helper;
use crate::memory_cost::MAX_ALLOCATION_BYTES;
use crate::sink::{Blob, INPUT_PATH, ReadError, ReadResult, RunningHelper, Sink};

pub(super) fn read(sink: &mut Sink, format: Format, content: Blob) -> ReadResult {
    // libarchive picks the format itself. Given a file, it would prefer a zip at the end to an archive
    // at the start; given a pipe, it cannot look there. 7z needs a file, and outranks zip.
    let file = (format == Format::SevenZip).then(|| content.to_file());
    let source = Source { bytes: content.bytes, file: file.transpose()? };

    let rewrite = ["-cf", "-", "--format", "newc", &format!("@{INPUT_PATH}")];
    let rewritten = source.run(sink, &rewrite, read_members);
    if let Err(ReadError::Gap(reason, _)) = &rewritten
        && *reason == GapReason::Undecodable
    {
        // Rewriting does not say why it failed. Extracting does.
        source.extracted_bytes(sink)?;
    }
    if let (Format::SevenZip, Ok(total)) = (format, &rewritten) {
        // A solid block, which may be the whole archive, is unpacked into one buffer.
        sink.add_memory_cost(|| (*total).min(MAX_ALLOCATION_BYTES))?;
    }
    // Rewriting also fills a member that fails its checksum with zeros, and leaves out one of
    // 4 GiB or more, and still reports success.
    if rewritten? < source.extracted_bytes(sink)? {
        return Err(ReadError::undecodable("some of the archive's content cannot be unpacked"));
    }
    Ok(())
}

/// Returns the members' total size.
pub(crate) fn read_members(sink: &mut Sink, bsdtar: &mut impl Read) -> ReadResult<u64> {
    let broken = ReadError::broken("archive");
    let mut cpio = BufReader::new(bsdtar);
    let mut total = 0;
    while let Some((name, size)) = next_member(&mut cpio).map_err(&broken)? {
        if size == 0 {
            continue;
        }
        total += size;
        // A member cannot be skipped without unpacking it.
        sink.check_stated_size(size)?;
        let mut content = cpio.by_ref().take(size);
        sink.enter(&name, |sink| sink.add_stream(&mut content))?;
        content.set_limit(content.limit() + size.next_multiple_of(4) - size);
        io::copy(&mut content, &mut io::sink()).map_err(&broken)?;
    }
    Ok(total)
}

/// The next name and size, or `None` where the stream ends. The closing record is an empty
/// member like any other, so a member that bears its name ends nothing.
fn next_member(cpio: &mut impl BufRead) -> io::Result<Option<(String, u64)>> {
    const HEADER_BYTES: usize = 110;
    const MAX_NAME_BYTES: usize = 1 << 20;
    if cpio.fill_buf()?.first().is_none_or(|&byte| byte == 0) {
        return Ok(None);
    }
    let mut header = [0; HEADER_BYTES];
    cpio.read_exact(&mut header)?;
    let field = |at| usize::from_str_radix(str::from_utf8(header.span(at, 8)?).ok()?, 16).ok();
    let (Some(size), Some(name_bytes @ ..MAX_NAME_BYTES)) = (field(54), field(94)) else {
        return Err(io::ErrorKind::InvalidData.into());
    };
    let mut name = vec![0; (HEADER_BYTES + name_bytes).next_multiple_of(4) - HEADER_BYTES];
    cpio.read_exact(&mut name)?;
    Ok(Some((String::from_utf8_lossy(&name).trim_end_matches('\0').into(), size as u64)))
}

struct Source<'a> {
    bytes: &'a [u8],
    file: Option<File>,
}

impl Source<'_> {
    fn extracted_bytes(&self, sink: &mut Sink) -> ReadResult<u64> {
        let counted = self.run(sink, &["-xOf", INPUT_PATH], |sink, bsdtar| {
            let limit = sink.limits.max_expanded_bytes;
            let total = io::copy(&mut bsdtar.take(limit + 1), &mut io::sink());
            let total = total.map_err(ReadError::broken("archive"))?;
            if total > limit {
                sink.spend_expanded(total)?;
            }
            Ok(total)
        });
        match counted {
            Err(ReadError::Gap(_, cause)) if cause.to_lowercase().contains("encrypt") => {
                Err(ReadError::encrypted("archive"))
            }
            counted => counted,
        }
    }

    fn run(
        &self,
        sink: &mut Sink,
        args: &[&str],
        read: impl FnOnce(&mut Sink, &mut RunningHelper) -> ReadResult<u64>,
    ) -> ReadResult<u64> {
        thread::scope(|scope| {
            let mut bsdtar = match &self.file {
                Some(file) => {
                    sink.run(Helper::Bsdtar, args, file.try_clone().map_err(ReadError::scratch)?)?
                }
                None => {
                    let (output, mut input) = io::pipe().map_err(ReadError::scratch)?;
                    // The write fails, and the thread ends, when bsdtar does.
                    scope.spawn(move || input.write_all(self.bytes));
                    sink.run(Helper::Bsdtar, args, output)?
                }
            };
            match read(sink, &mut bsdtar) {
                Ok(total) => bsdtar.finish().map(|()| total),
                // If the stream broke off because bsdtar did, its reason is the better one.
                Err(fault @ ReadError::Gap(GapReason::Undecodable, _)) if bsdtar.has_no_more() => {
                    bsdtar.finish().and(Err(fault))
                }
                Err(fault) => Err(fault),
            }
        })
    }
}
