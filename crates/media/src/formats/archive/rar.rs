//! RAR archives of every version.

use std::cell::RefCell;
use std::io::{self, Cursor, Write};
use std::rc::Rc;

use rars::{
    ArchiveMemberMeta, ArchiveReadOptions, ArchiveReader, ErrorKind, ExtractionDecision,
    ExtractionErrorAction,
};
use tempfile::{SpooledData, SpooledTempFile, spooled_tempfile_in};

use crate::sink::{Blob, Content, IN_MEMORY_BYTES, ReadError, ReadResult, Sink};

pub(crate) fn read(sink: &mut Sink, content: Blob<'_>) -> ReadResult {
    let options = ArchiveReadOptions::new()
        .with_max_header_count(2 * u64::from(sink.limits.max_members) + 100)
        .with_max_total_output_bytes(sink.limits.max_expanded_bytes);
    let archive =
        ArchiveReader::read_reader_with_options(Cursor::new(content.to_content()?), options);
    let archive = archive.map_err(|error| fault(&error))?;
    let unpacking = Unpacking::default();
    let mut walked = Ok(());
    // The library pushes content, so each member is read when the next begins.
    let extracted = archive.extract_with_control_and_errors(
        options,
        |member| {
            Ok(unpacking
                .finish(sink)
                .and_then(|()| unpacking.begin(sink, &member.meta))
                .unwrap_or_else(|fault| {
                    walked = Err(fault);
                    ExtractionDecision::Stop
                }))
        },
        |_, error| {
            if let Some(member) = unpacking.0.borrow_mut().as_mut() {
                member.ending = Err(fault(error));
            }
            Ok(ExtractionErrorAction::Continue)
        },
    );
    walked?;
    unpacking.finish(sink)?;
    extracted.map(drop).map_err(|error| fault(&error))
}

fn fault(error: &rars::Error) -> ReadError {
    match error.kind() {
        // The library is built without its ciphers, and says so.
        _ if error.to_string().contains("encryption") => ReadError::encrypted("archive"),
        _ if error.to_string().contains("multivolume") => {
            ReadError::unsupported("one volume of a split archive")
        }
        ErrorKind::PasswordRequired | ErrorKind::BadPassword => ReadError::encrypted("archive"),
        ErrorKind::ResourceLimit => {
            ReadError::over_limit(format!("the RAR archive is too large ({error})"))
        }
        _ => ReadError::broken("RAR archive")(error),
    }
}

struct Member {
    name: String,
    content: SpooledTempFile,
    scratch_error: Option<io::Error>,
    ending: ReadResult,
}

/// The member that is being written.
#[derive(Clone, Default)]
struct Unpacking(Rc<RefCell<Option<Member>>>);

impl Unpacking {
    fn begin(&self, sink: &mut Sink, meta: &ArchiveMemberMeta) -> ReadResult<ExtractionDecision> {
        if meta.is_directory || meta.is_redirection {
            return Ok(ExtractionDecision::Skip);
        }
        let name = meta.name_lossy();
        if meta.is_encrypted {
            sink.enter(&name, |_| Err(ReadError::encrypted("archive member")))?;
            return Ok(ExtractionDecision::Skip);
        }
        sink.check_stated_size(meta.unpacked_size)?;
        let content = spooled_tempfile_in(IN_MEMORY_BYTES as usize, ".");
        self.0.replace(Some(Member { name, content, scratch_error: None, ending: Ok(()) }));
        Ok(ExtractionDecision::Extract(Box::new(self.clone())))
    }

    fn finish(&self, sink: &mut Sink) -> ReadResult {
        let Some(Member { name, content, scratch_error, ending }) = self.0.take() else {
            return Ok(());
        };
        let content = match (scratch_error, content.into_inner()) {
            (Some(error), _) => return Err(ReadError::scratch(error)),
            (None, SpooledData::InMemory(bytes)) => Content::Memory(bytes.into_inner()),
            (None, SpooledData::OnDisk(file)) => Content::map(file).map_err(ReadError::scratch)?,
        };
        sink.spend_expanded(content.as_ref().len() as u64)?;
        sink.enter(&name, |sink| sink.add_part(content.blob()).and(ending))
    }
}

impl Write for Unpacking {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut member = self.0.borrow_mut();
        let member = member.as_mut().ok_or(io::ErrorKind::BrokenPipe)?;
        member
            .content
            .write(bytes)
            .map_err(|error| member.scratch_error.insert(error).kind().into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
