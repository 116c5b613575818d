//! CAB, cpio and rarer archives. bsdtar rewrites each as a cpio stream, so nothing is
//! extracted by name. A tar stream would lose the content of hard links.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::thread;

use crate::GapReason;
use crate::bytes::Fields;
use crate::clamav_cost::MAX_ALLOCATION_BYTES;
use crate::file_type::Format;
use crate::helpers::Helper;
use crate::walk::{Blob, Fault, INPUT_PATH, Outcome, Reach, Running, Walker};

pub(super) fn read(walker: &mut Walker, format: Format, content: Blob) -> Outcome {
    // libarchive picks the format itself. Given a file, it would prefer a zip at the end to an archive
    // at the start; given a pipe, it cannot look there. 7z needs a file, and outranks zip.
    let file = (format == Format::SevenZip).then(|| content.to_file());
    let source = Source { bytes: content.bytes, file: file.transpose()? };

    let rewrite = ["-cf", "-", "--format", "newc", &format!("@{INPUT_PATH}")];
    let rewritten = source.run(walker, &rewrite, read_members);
    if let Err(Fault::Gap(reason, _)) = &rewritten
        && *reason == GapReason::Undecodable
    {
        // Rewriting does not say why it failed. Extracting does.
        source.extracted_bytes(walker)?;
    }
    if let (Format::SevenZip, Ok(total)) = (format, &rewritten) {
        // clamd unpacks a solid block, which may be the whole archive, into one buffer.
        walker.costing((*total).min(MAX_ALLOCATION_BYTES), |_| Ok(()))?;
    }
    // The walk that hands the members over makes the check below.
    if walker.is_survey() && rewritten.as_ref().is_ok_and(|total| *total > 0) {
        return Ok(());
    }
    // Rewriting also fills a member that fails its checksum with zeros, and leaves out one of
    // 4 GiB or more, and still reports success.
    if rewritten? < source.extracted_bytes(walker)? {
        return Err(Fault::undecodable("some of the archive's content cannot be unpacked"));
    }
    Ok(())
}

/// Returns the members' total size.
pub(in crate::formats) fn read_members(
    walker: &mut Walker,
    bsdtar: &mut impl Read,
) -> Outcome<u64> {
    let broken = Fault::broken("archive");
    let mut cpio = BufReader::new(bsdtar);
    let mut total = 0;
    while let Some((name, size)) = next_member(&mut cpio).map_err(&broken)? {
        if size == 0 {
            continue;
        }
        total += size;
        // A member cannot be skipped without unpacking it.
        walker.check_stated_size(size)?;
        let mut content = cpio.by_ref().take(size);
        // ClamAV lacks several of these formats and their methods, and says nothing when it meets them.
        walker.enter(&name, |walker| walker.read_stream(Reach::Hidden, &mut content))?;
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
    fn extracted_bytes(&self, walker: &mut Walker) -> Outcome<u64> {
        let counted = self.run(walker, &["-xOf", INPUT_PATH], |walker, bsdtar| {
            let limit = walker.budget.max_expanded_bytes;
            let total = io::copy(&mut bsdtar.take(limit + 1), &mut io::sink());
            let total = total.map_err(Fault::broken("archive"))?;
            if total > limit {
                walker.spend_expanded(total)?;
            }
            Ok(total)
        });
        match counted {
            Err(Fault::Gap(_, cause)) if cause.to_lowercase().contains("encrypt") => {
                Err(Fault::encrypted("archive"))
            }
            counted => counted,
        }
    }

    fn run(
        &self,
        walker: &mut Walker,
        args: &[&str],
        read: impl FnOnce(&mut Walker, &mut Running) -> Outcome<u64>,
    ) -> Outcome<u64> {
        thread::scope(|scope| {
            let mut bsdtar = match &self.file {
                Some(file) => {
                    walker.run(Helper::Bsdtar, args, file.try_clone().map_err(Fault::scratch)?)?
                }
                None => {
                    let (output, mut input) = io::pipe().map_err(Fault::scratch)?;
                    // The write fails, and the thread ends, when bsdtar does.
                    scope.spawn(move || input.write_all(self.bytes));
                    walker.run(Helper::Bsdtar, args, output)?
                }
            };
            match read(walker, &mut bsdtar) {
                Ok(total) => bsdtar.finish().map(|()| total),
                // If the stream broke off because bsdtar did, its reason is the better one.
                Err(fault @ Fault::Gap(GapReason::Undecodable, _)) if bsdtar.has_no_more() => {
                    bsdtar.finish().and(Err(fault))
                }
                Err(fault) => Err(fault),
            }
        })
    }
}
