//! The state machine that brings one upload in a bucket to where its current answer wants it.
//!
//! Every step can be repeated, and a `Remove` follows only a copy that the store has confirmed.

use crate::{Hash, Verdict};

/// Where an upload's bytes can be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// Under the key that it was uploaded to.
    Watched,
    Clean,
    Quarantine,
    /// Under its scan's id, when it must leave `Clean` and cannot go where it belongs.
    Withdrawn,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum MoveStep {
    /// Tags the original.
    #[default]
    Tag,
    /// From `Watched` to `Watched`, it only finds out whether the original is still there.
    Copy {
        from: Place,
        to: Place,
    },
    Remove {
        from: Place,
        copy: Place,
    },
    Done,
}

/// What the store made of a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StepOutcome {
    Done,
    /// The step's source does not have this upload.
    Absent,
    /// It would harm a newer upload, or the store refuses it.
    Impossible,
}

/// The answer that a decision gave an upload after its scan. It outlasts the scan's deletion.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChangedAnswer {
    pub verdict: Verdict,
    pub file: Hash,
    /// Its sanitized copy, if that differs.
    pub copy: Option<Hash>,
}

/// A move that is under way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Move {
    pub step: MoveStep,
    /// If it is set, any place may have a copy from an earlier answer.
    pub changed: Option<ChangedAnswer>,
}

/// What a move aims for, among the places that its bucket has.
#[derive(Clone, Copy, Debug)]
pub struct MoveGoal {
    /// The current answer.
    pub verdict: Verdict,
    pub has_clean: bool,
    pub has_quarantine: bool,
}

impl MoveGoal {
    fn place(self) -> Place {
        match self.verdict {
            Verdict::Clean if self.has_clean => Place::Clean,
            Verdict::Clean | Verdict::Failed => Place::Watched,
            _ if self.has_quarantine => Place::Quarantine,
            _ => Place::Watched,
        }
    }
}

impl Move {
    /// Goes on to the next step. `None` if the upload is in `Clean`, must leave, and cannot.
    pub fn after(self, outcome: StepOutcome, goal: MoveGoal) -> Option<Self> {
        let (home, copies) = (goal.place(), self.possible_copies(goal));
        let copy = |from: Place, to: Place| MoveStep::Copy { from, to };
        // The original is looked for first, and removed last.
        let sources = || [Place::Watched].into_iter().chain(copies.iter().copied());
        let removals = || copies.iter().copied().chain([Place::Watched]);
        let remove = |after: Option<Place>, copy: Place| {
            let rest = removals().skip_while(|place| after.is_some_and(|after| *place != after));
            let next = rest.skip(usize::from(after.is_some())).find(|place| *place != copy);
            next.map_or(MoveStep::Done, |from| MoveStep::Remove { from, copy })
        };
        let step = match (self.step, outcome) {
            (MoveStep::Tag, _) if home == Place::Watched && copies.is_empty() => MoveStep::Done,
            (MoveStep::Tag, _) => copy(Place::Watched, home),
            (MoveStep::Copy { to, .. }, StepOutcome::Done) => remove(None, to),
            (MoveStep::Copy { from, .. }, StepOutcome::Absent) => {
                let next = sources().skip_while(|place| *place != from).nth(1);
                next.map_or(MoveStep::Done, |from| copy(from, home))
            }
            (MoveStep::Copy { from, to }, StepOutcome::Impossible) => match (from, to) {
                _ if goal.verdict == Verdict::Clean || copies.is_empty() => MoveStep::Done,
                (Place::Watched, Place::Quarantine) => copy(from, from),
                (Place::Clean, Place::Withdrawn) => return None,
                (Place::Clean, _) => copy(from, Place::Withdrawn),
                _ => MoveStep::Done,
            },
            (MoveStep::Remove { from: Place::Clean, .. }, StepOutcome::Impossible) => return None,
            (MoveStep::Remove { from, copy }, _) => remove(Some(from), copy),
            (MoveStep::Done, _) => MoveStep::Done,
        };
        Some(Self { step, ..self })
    }

    /// Whether this step must be on disk before it runs. Once the original is half deleted, only
    /// the record can tell a first move that it has a copy. In all other cases a restart begins again.
    pub fn must_be_saved(self) -> bool {
        self.changed.is_none() && matches!(self.step, MoveStep::Remove { from: Place::Watched, .. })
    }

    fn possible_copies(self, goal: MoveGoal) -> Vec<Place> {
        let places = [
            (Place::Clean, goal.has_clean),
            (Place::Quarantine, goal.has_quarantine),
            (Place::Withdrawn, goal.has_clean),
        ];
        let possible = places.into_iter().filter(|(_, exists)| *exists && self.changed.is_some());
        possible.map(|(place, _)| place).collect()
    }
}
