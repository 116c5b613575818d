//! The walk through a file and all that it holds, within one budget.
//!
//! Format readers call back into the [`Walker`] with members and pictures. Whatever stops one of
//! them becomes a gap here, so nothing is passed over in silence.

mod content;
mod fault;
mod features;
mod helper;
mod members;
mod pictures;
mod survey;

use std::collections::HashSet;
use std::io::Write;

pub(crate) use self::content::{Blob, Content, IN_MEMORY_BYTES};
pub(crate) use self::fault::{Fault, Outcome, catching, record_panics};
pub(crate) use self::helper::{INPUT_PATH, Running};
pub(crate) use self::members::Reach;
use self::pictures::Delivery;
use crate::protocol::{self, Event, Goal, Job, Totals};
use crate::{Budget, ClamavCost, FeatureKind, Gap, GapReason, Place, Scope, formats};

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
    goal: Goal,
    memory_ceiling_bytes: u64,
    socket: &'a mut dyn Write,
    /// One name for each container entered; empty where the member has none.
    path: Vec<String>,
    members: u32,
    expanded_bytes: u64,
    /// How often something was refused or cut short for its unpacked size.
    excesses: u32,
    /// The length of `path` at which content is only guessed to be what it looks like.
    guess_depth: Option<usize>,
    delivery: Delivery,
    /// The features that have been sent, by member.
    noted: HashSet<(FeatureKind, Option<String>)>,
    totals: Totals,
    cost: ClamavCost,
    /// What clamd holds for the members that have been entered.
    held_by_clamav_bytes: u64,
}

impl<'a> Walker<'a> {
    pub fn new(socket: &'a mut dyn Write, job: &'a Job) -> Self {
        Self {
            budget: &job.budget,
            goal: job.goal,
            memory_ceiling_bytes: job.memory_ceiling_bytes,
            socket,
            path: Vec::new(),
            members: 0,
            expanded_bytes: 0,
            excesses: 0,
            guess_depth: None,
            delivery: Delivery::default(),
            noted: HashSet::new(),
            totals: Totals::default(),
            cost: ClamavCost::default(),
            held_by_clamav_bytes: 0,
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
        matches!(self.goal, Goal::Parts(Scope::EveryMember | Scope::Defused))
    }

    pub fn is_defusing(&self) -> bool {
        matches!(self.goal, Goal::Parts(Scope::Defused))
    }

    /// Runs `read`, and reports a gap in it. Only faults that end the whole walk come back.
    pub fn attempt(&mut self, read: impl FnOnce(&mut Self) -> Outcome) -> Outcome {
        self.attempt_at(Spot::default(), read)
    }

    pub fn attempt_at(&mut self, spot: Spot, read: impl FnOnce(&mut Self) -> Outcome) -> Outcome {
        match catching(|| read(self)) {
            Err(Fault::Gap(GapReason::Undecodable, _))
                if self.guess_depth == Some(self.path.len()) =>
            {
                Ok(())
            }
            Err(Fault::Gap(reason, cause)) => self.report(reason, spot, &cause),
            outcome => outcome,
        }
    }

    /// Whether the name of the member being read contains `text`.
    pub fn is_in(&self, text: &str) -> bool {
        self.path.last().is_some_and(|name| name.contains(text))
    }

    /// Whether the member lies directly in the one of this name.
    pub fn is_within(&self, parent: &str) -> bool {
        self.path.iter().nth_back(1).is_some_and(|name| name.eq_ignore_ascii_case(parent))
    }

    fn report(&mut self, reason: GapReason, spot: Spot, cause: &str) -> Outcome {
        self.send(&Event::Gap(self.gap(reason, spot, cause)), &[])
    }

    fn gap(&self, reason: GapReason, spot: Spot, cause: &str) -> Gap {
        let cause: String = printable(cause).take(MAX_CAUSE_CHARS).collect();
        Gap { reason, message: format!("{}: {cause}", self.place(spot)) }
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
