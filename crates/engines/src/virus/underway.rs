//! A small file's scan, for which no thread waits. Handing it to a thread and back would cost a
//! fifteenth as much as clamd's own work.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::AtomicBool;

use cordon_domain::EngineResult;
use cordon_media::FileType;

use super::pool::Lease;
use super::scan::{Begun, Scanner};
use super::session::{self, Question};
use crate::{EngineError, Input, Underway, decoding};

pub(super) struct SmallScan {
    scanner: Scanner,
    begun: Begun,
}

impl SmallScan {
    pub fn begin(scanner: &Scanner, file: &[u8]) -> Option<Self> {
        // An external clamd may stand behind a proxy that knows nothing of sessions.
        if file.len() > session::MAX_FILE_BYTES || !scanner.pool.is_own() {
            return None;
        }
        let file_type: FileType = decoding::file_type(Input::Bytes(file)).ok()?;
        let lease: Lease = scanner.pool.lease()?;
        let question: Question = lease.clamd.sessions.ask(&lease.clamd.address, file)?;
        Some(Self { scanner: scanner.clone(), begun: Begun { lease, question, file_type } })
    }
}

impl Underway for SmallScan {
    fn try_finish(mut self: Box<Self>) -> Result<EngineResult, Box<dyn Underway>> {
        let Begun { lease, question, file_type } = &mut self.begun;
        question.receive();
        if file_type.may_hide_from_clamav() || !question.is_answered_ok() || !lease.has_had_room() {
            return Err(self);
        }
        let Self { scanner, begun: Begun { lease, question, .. } } = *self;
        lease.clamd.note_reply();
        lease.clamd.sessions.put_back(question);
        Ok(scanner.result(&lease.clamd, None, Vec::new()))
    }

    fn finish(
        self: Box<Self>,
        input: Input<'_>,
        cancel: &AtomicBool,
    ) -> Result<EngineResult, EngineError> {
        self.scanner.scan(input, Some(self.begun), cancel)
    }
}

impl AsFd for SmallScan {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.begun.question.as_fd()
    }
}
