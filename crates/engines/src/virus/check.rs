//! The virus check of one file: which of its parts clamd gets, and what each reply covers.
//!
//! clamd gets the file itself. Where it answers OK, it has also read the members that it unpacks by
//! itself, and it gets only the others. Where it answers anything else, it gets every member. That
//! both covers what an alert may have hidden, and leads to the innermost part that is infected.

use std::io::Read;
use std::time::{Duration, Instant};

use cordon_domain::{CoverageTable, Evidence, GapReason, Location, Reading, Threat};
use cordon_media::{Caller, Packing, PartKind, Walk};
use cordon_memory::MIB;

use super::alerts::Alert;
use super::bombs;
use super::client::{Client, Session};
use crate::signatures::hash_parts;
use crate::{Check, EngineError, Facts};

/// The members that ClamAV unpacks and scans by itself. The numbers are zip's methods: stored,
/// Deflate, Deflate64 and bzip2. A test for each row proves it with the real clamd.
pub const UNPACKED_BY_CLAMAV: [Packing; 8] = [
    Packing::Zip(0),
    Packing::Zip(8),
    Packing::Zip(9),
    Packing::Zip(12),
    Packing::Tar,
    Packing::Gzip,
    Packing::CompoundStream,
    Packing::MailBody,
];

/// The search for the infected member ends after this, since it cannot change the verdict.
const LOCATING_TIME: Duration = Duration::from_secs(20);
/// How much of a bomb's parts clamd gets, if the bomb cannot be clean anyway.
const BOMB_ALLOWANCE_BYTES: u64 = 128 * MIB;
/// With less than this left of the allowance, the check ends.
const LEAST_ALLOWANCE_BYTES: u64 = 64 << 10;

pub(super) struct VirusCheck<'a> {
    pub client: &'a Client,
    pub caller: Caller<'a>,
    pub allows_unreadable: bool,
    /// Whether a look-back will want them.
    pub keeps_hashes: bool,
}

impl Check for VirusCheck<'_> {
    fn finish(
        self: Box<Self>,
        walk: &Walk,
        coverage: &mut CoverageTable,
    ) -> Result<Facts, EngineError> {
        let facts = self.client.with_clamd(self.caller, |session| {
            let mut is_bomb = bombs::find(walk, &self.client.limits);
            // A file that can still be clean must be matched exactly as it is, however long that takes.
            is_bomb[0] &= !self.allows_unreadable;
            let allowance_bytes = is_bomb[0].then_some(BOMB_ALLOWANCE_BYTES);
            let threat = PartScans { session, walk, coverage, is_bomb, allowance_bytes }.run()?;
            Ok(Evidence::Virus(threat))
        })?;
        let is_open_to_doubt = self.keeps_hashes && facts.evidence == Evidence::Virus(None);
        let hashes = if is_open_to_doubt {
            hash_parts(walk).map_err(EngineError::input_lost)?
        } else {
            Vec::new()
        };
        Ok(Facts { hashes, ..facts })
    }
}

/// The scans of one file's parts.
struct PartScans<'a, 'b> {
    session: &'a mut Session<'b>,
    walk: &'a Walk,
    coverage: &'a mut CoverageTable,
    is_bomb: Vec<bool>,
    /// Set if the file is a bomb: how much more of it clamd may get.
    allowance_bytes: Option<u64>,
}

/// What came of giving a part to clamd.
enum Scanned {
    /// clamd has read it, with the members that it unpacks.
    WithMembers,
    WithoutMembers,
    Infected(String),
}

impl PartScans<'_, '_> {
    fn run(mut self) -> Result<Option<Threat>, EngineError> {
        let (walk, costs) = (self.walk, self.memory_costs());
        let mut has_read_members = vec![false; walk.parts.len()];
        let mut found = None;
        let mut found_at = None;
        for (index, part) in walk.parts.iter().enumerate() {
            // Some clamds cut a member off at their size limit, and say nothing.
            has_read_members[index] =
                part.facts.parent.is_some_and(|parent| has_read_members[parent])
                    && UNPACKED_BY_CLAMAV.contains(&part.packing)
                    && part.available_bytes() <= self.session.max_bytes();
            if has_read_members[index] || (index > 0 && part.available_bytes() == 0) {
                self.coverage.mark(index, Reading::Read);
                continue;
            }
            let is_past_finding = found.as_ref().is_some_and(|(infected, _)| {
                !walk.lineage(index).any(|outer| outer == *infected)
                    || found_at.is_some_and(|start: Instant| start.elapsed() > LOCATING_TIME)
            });
            if is_past_finding
                || self.allowance_bytes.is_some_and(|left| left < LEAST_ALLOWANCE_BYTES)
            {
                break;
            }
            match self.scan(index, costs[index]) {
                Ok(Scanned::WithMembers) => has_read_members[index] = true,
                Ok(Scanned::WithoutMembers) => {}
                Ok(Scanned::Infected(signature)) => {
                    found = Some((index, signature));
                    found_at.get_or_insert_with(Instant::now);
                }
                // Whatever goes wrong after a finding, the finding stands.
                Err(_) if found.is_some() => break,
                Err(error) => return Err(error),
            }
        }
        Ok(found.map(|(index, signature)| {
            self.coverage.note_finding(index);
            Threat { signature, location: self.location(index), rule: None }
        }))
    }

    /// For each part, about how much memory clamd takes for it and the costliest thing inside it.
    fn memory_costs(&self) -> Vec<u64> {
        let mut costs = vec![0_u64; self.walk.parts.len()];
        for (index, part) in self.walk.parts.iter().enumerate().rev() {
            let own_bytes = self
                .session
                .temp_file_cost(part.available_bytes())
                .saturating_add(part.memory_bytes);
            costs[index] = costs[index].saturating_add(own_bytes);
            if let Some(parent) = part.facts.parent {
                costs[parent] = costs[parent].max(costs[index]);
            }
        }
        costs
    }

    fn scan(&mut self, index: usize, memory_bytes: u64) -> Result<Scanned, EngineError> {
        let (part, is_bomb) = (&self.walk.parts[index], self.is_bomb[index]);
        self.session.reserve(if is_bomb { part.memory_bytes } else { memory_bytes })?;
        let (mut content, mut is_whole) = (self.walk.read(index), true);
        let mut alert = if is_bomb {
            let mut bytes = Vec::new();
            content.read_to_end(&mut bytes).map_err(EngineError::input_lost)?;
            bombs::disarm(&mut bytes, part.kind);
            is_whole = index > 0;
            self.session.scan(&mut bytes.as_slice())?
        } else if let Some(left) = &mut self.allowance_bytes {
            // No part gets more than a quarter, so that large ones leave room for the rest.
            let bytes = part.available_bytes().min(*left / 4);
            (*left, is_whole) = (*left - bytes, bytes == part.available_bytes());
            self.session.scan(&mut content.take(bytes))?
        } else if part.available_bytes() > self.session.max_bytes() {
            Some(Alert::OverLimit("MaxFileSize".into()))
        } else {
            self.session.scan(&mut content)?
        };
        let is_refused =
            |alert: &Alert| alert.is_refusal(part.available_bytes() > self.session.max_bytes());
        let is_divided = part.kind == PartKind::Tar && alert.as_ref().is_some_and(is_refused);
        is_whole &= is_divided || !alert.as_ref().is_some_and(is_refused);
        if is_divided {
            // Unless they are shifted, clamd takes the headers for a tar whose members are missing.
            alert = self
                .session
                .scan(&mut b"headers\n".chain(self.walk.read_between_members(index)))?;
            is_whole &= !alert.as_ref().is_some_and(|alert| alert.is_refusal(false));
        }
        self.coverage.mark(index, if is_whole { Reading::Read } else { Reading::NotChecked });
        match alert {
            Some(Alert::Malware(signature)) => {
                self.coverage.mark(index, Reading::Read);
                return Ok(Scanned::Infected(signature));
            }
            None if is_whole && !is_bomb && !is_divided => return Ok(Scanned::WithMembers),
            Some(alert) if !is_whole || !self.is_settled_by_members(&alert, index) => {
                self.coverage.add_gap(index, alert.into_gap(&self.location(index)));
            }
            // A bomb with an oversized member has no gap from the walk.
            None if !is_whole && self.coverage.gaps.is_empty() => {
                let gap = Alert::OverLimit("MaxFileSize".into()).into_gap(&self.location(index));
                self.coverage.add_gap(index, gap);
            }
            _ => {}
        }
        Ok(Scanned::WithoutMembers)
    }

    /// Whether scanning each member covers all that clamd may have left out with this alert.
    fn is_settled_by_members(&self, alert: &Alert, index: usize) -> bool {
        let kind = self.walk.parts[index].kind;
        let next = self.walk.parts.get(index + 1);
        let is_opened = !matches!(kind, PartKind::Picture | PartKind::Other)
            || next.is_some_and(|next| next.facts.parent == Some(index));
        match alert {
            // clamd says so of many documents that open without a password. The walk has tried each.
            Alert::Encrypted(format) if is_opened && matches!(format.as_str(), "PDF" | "OLE2") => {
                true
            }
            // clamd names no member, so the walk's own gap is the better one.
            Alert::Encrypted(_) => {
                self.coverage.gaps.iter().any(|gap| gap.reason == GapReason::Encrypted)
            }
            _ => alert.is_about_members() && matches!(kind, PartKind::Tar | PartKind::Archive),
        }
    }

    fn location(&self, index: usize) -> Location {
        Location { member: self.walk.parts[index].facts.member.clone(), ..Location::default() }
    }
}
