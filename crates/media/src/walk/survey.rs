//! Adding up what clamd will hold in memory, on a walk that hands nothing over.

use super::{Outcome, Walker};
use crate::clamav_cost::MAX_FILE_BYTES;
use crate::protocol::{Event, Goal};
use crate::{ClamavCost, Scope};

impl Walker<'_> {
    pub fn is_survey(&self) -> bool {
        matches!(self.goal, Goal::Parts(Scope::Survey))
    }

    /// Runs `read` on content for which clamd holds this much while it reads the members.
    pub fn costing(&mut self, bytes: u64, read: impl FnOnce(&mut Self) -> Outcome) -> Outcome {
        let around: u64 = self.held_by_clamav_bytes;
        if self.path.is_empty() {
            self.revise(ClamavCost { own_bytes: self.cost.own_bytes.max(bytes), ..self.cost })?;
        } else {
            self.passing_cost(bytes)?;
            self.held_by_clamav_bytes += bytes;
        }
        let outcome: Outcome = read(self);
        self.held_by_clamav_bytes = around;
        outcome
    }

    /// Counts something inside the current content that has no members of its own.
    pub fn passing_cost(&mut self, bytes: u64) -> Outcome {
        let inner_bytes: u64 = self.cost.inner_bytes.max(self.held_by_clamav_bytes + bytes);
        self.revise(ClamavCost { inner_bytes, ..self.cost })
    }

    pub(super) fn note_hidden_part(&mut self) -> Outcome {
        self.revise(ClamavCost { has_hidden_parts: true, ..self.cost })
    }

    pub(super) fn note_excess(&mut self) -> Outcome {
        self.excesses = self.excesses.saturating_add(1);
        self.revise(ClamavCost { is_past_budget: true, ..self.cost })
    }

    pub(super) fn note_indivisible(&mut self, bytes: u64) -> Outcome {
        let has_oversized_member: bool = self.cost.has_oversized_member || bytes > MAX_FILE_BYTES;
        self.revise(ClamavCost { has_oversized_member, ..self.cost })
    }

    fn revise(&mut self, cost: ClamavCost) -> Outcome {
        if !self.is_survey() || std::mem::replace(&mut self.cost, cost) == cost {
            return Ok(());
        }
        self.send(&Event::Cost(cost), &[])
    }
}
