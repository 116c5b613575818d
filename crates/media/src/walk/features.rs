//! Noting active content and the members' types on the way.

use super::{Fault, Outcome, Spot, Walker, catching};
use crate::protocol::{Event, Goal};
use crate::{Feature, FeatureKind};

impl Walker<'_> {
    /// Each engine's first walk does, so that any one scan type is enough for a policy.
    pub fn is_inspecting(&self) -> bool {
        self.is_survey() || matches!(self.goal, Goal::Pictures(search) if !search.is_preview)
    }

    /// Like [`Self::attempt`], for a search for features. If it fails the file has still been read,
    /// so that is a gap only to a policy.
    pub fn inspect(&mut self, search: impl FnOnce(&mut Self) -> Outcome) -> Outcome {
        if !self.is_inspecting() {
            return Ok(());
        }
        match catching(|| search(self)) {
            Err(Fault::Gap(reason, cause)) => {
                self.send(&Event::Unchecked(self.gap(reason, Spot::default(), &cause)), &[])
            }
            outcome => outcome,
        }
    }

    pub fn note(&mut self, kind: FeatureKind, description: &str) -> Outcome {
        let place = self.place(Spot::default());
        if !self.is_inspecting() || !self.noted.insert((kind, place.member.clone())) {
            return Ok(());
        }
        self.send(&Event::Feature(Feature { kind, description: description.into(), place }), &[])
    }

    pub fn count_member(&mut self, media_type: &str) {
        *self.totals.member_types.entry(media_type.to_owned()).or_default() += 1;
    }

    /// `None` for the file itself.
    pub fn member_name(&self) -> Option<&str> {
        self.path.last().map(String::as_str)
    }
}
