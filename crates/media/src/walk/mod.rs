//! The walk through a file and all that it holds, within one budget.
//!
//! Format readers call back into the [`Walker`] with members and pictures. Whatever stops one of
//! them becomes a gap here, so nothing is passed over in silence.

mod content;
mod fault;
mod helper;
mod members;
mod pictures;
mod survey;

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::path::Path;

pub(crate) use self::content::{Blob, Content};
pub(crate) use self::fault::{Fault, Outcome, catching, record_panics};
pub(crate) use self::helper::{INPUT_PATH, Running};
pub(crate) use self::members::Reach;
use crate::pixels::{Fitter, Sieve};
use crate::protocol::{self, Event, Goal, Job, Totals};
use crate::{Budget, ClamavCost, Gap, GapReason, Place, Scope, formats};

const MAX_CAUSE_CHARS: usize = 200;

/// A position within the current member.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Spot {
    pub page: Option<u32>,
    pub frame: Option<u32>,
    pub second: Option<f64>,
}

impl Spot {
    pub fn page(page: u32) -> Self {
        Self { page: Some(page), ..Self::default() }
    }

    pub fn frame(frame: u32) -> Self {
        Self { frame: Some(frame), ..Self::default() }
    }
}

pub(crate) struct Walker<'a> {
    pub budget: &'a Budget,
    pub scratch_dir: &'a Path,
    goal: Goal,
    memory_ceiling_bytes: u64,
    socket: &'a UnixStream,
    /// One name for each container entered; empty where the member has none.
    path: Vec<String>,
    members: u32,
    expanded_bytes: u64,
    delivered: u32,
    totals: Totals,
    cost: ClamavCost,
    /// What clamd holds for the members that have been entered.
    held_by_clamav_bytes: u64,
    fitter: Fitter,
    sieve: Sieve,
}

impl<'a> Walker<'a> {
    pub fn new(socket: &'a UnixStream, job: &'a Job) -> Self {
        Self {
            budget: &job.budget,
            scratch_dir: Path::new(&job.scratch_dir),
            goal: job.goal,
            memory_ceiling_bytes: job.memory_ceiling_bytes,
            socket,
            path: Vec::new(),
            members: 0,
            expanded_bytes: 0,
            delivered: 0,
            totals: Totals::default(),
            cost: ClamavCost::default(),
            held_by_clamav_bytes: 0,
            fitter: Fitter::default(),
            sieve: Sieve::default(),
        }
    }

    pub fn read_file(mut self, file: Blob<'_>) -> Outcome<Totals> {
        match self.attempt(|walker| formats::read(walker, file)) {
            Err(Fault::Exhausted(cause)) => {
                self.report(GapReason::LimitExceeded, Spot::default(), &cause)?;
            }
            outcome => outcome?,
        }
        Ok(self.totals)
    }

    pub fn wants_pictures(&self) -> bool {
        matches!(self.goal, Goal::Pictures(_))
    }

    pub fn wants_every_member(&self) -> bool {
        matches!(self.goal, Goal::Parts(Scope::EveryMember))
    }

    /// Runs `read`, and reports a gap in it. Only faults that end the whole walk come back.
    pub fn attempt(&mut self, read: impl FnOnce(&mut Self) -> Outcome) -> Outcome {
        self.attempt_at(Spot::default(), read)
    }

    pub fn attempt_at(&mut self, spot: Spot, read: impl FnOnce(&mut Self) -> Outcome) -> Outcome {
        match catching(|| read(self)) {
            Err(Fault::Gap(reason, cause)) => self.report(reason, spot, &cause),
            outcome => outcome,
        }
    }

    fn report(&mut self, reason: GapReason, spot: Spot, cause: &str) -> Outcome {
        let cause: String = printable(cause).take(MAX_CAUSE_CHARS).collect();
        let message = format!("{}: {cause}", self.place(spot));
        self.send(&Event::Gap(Gap { reason, message }), &[])
    }

    fn send(&mut self, event: &Event, bulk: &[u8]) -> Outcome {
        let sent = protocol::send(&mut self.socket, event);
        sent.and_then(|()| self.socket.write_all(bulk)).map_err(|_| Fault::Disconnected)
    }

    fn place(&self, Spot { page, frame, second }: Spot) -> Place {
        let names = self.path.iter().map(String::as_str).filter(|name| !name.is_empty());
        let mut member: String = printable(&names.collect::<Vec<_>>().join("/")).collect();
        if member.len() > Place::MAX_MEMBER_BYTES {
            let excess = member.len() - Place::MAX_MEMBER_BYTES + '…'.len_utf8();
            member.replace_range(..member.ceil_char_boundary(excess), "…");
        }
        Place { member: Some(member).filter(|it| !it.is_empty()), page, frame, second }
    }
}

/// Names and helpers' messages come from the file, and end up in logs and terminals.
fn printable(text: &str) -> impl Iterator<Item = char> {
    text.chars().map(|char| if char.is_control() { ' ' } else { char })
}
