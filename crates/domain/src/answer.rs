//! The current answer: whether a scan's file may be served now.
//!
//! A verdict never changes. The answer follows the account's decision on the file's bytes, and
//! queues, forwarding, buckets and pages all ask it here.

use crate::{Location, Phase, Review, Rule, Ruling, Scan, Track, Verdict};

/// Something that keeps a file from being published.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
pub enum Obstacle {
    #[display("the scan has no verdict")]
    NoVerdict,
    #[display("a virus was found")]
    Virus,
    #[display("part of the file was not read")]
    Gap,
    #[display("a picture was flagged")]
    Nsfw,
    #[display("it breaks the rule {}", _0.into_str())]
    Rule(Rule),
    #[display("no sanitized copy could be made")]
    NotSanitized,
}

impl Obstacle {
    /// The rule that an `allow` must waive to remove it. Nothing else can be waived.
    pub fn rule(self) -> Option<Rule> {
        match self {
            Self::Rule(rule) => Some(rule),
            _ => None,
        }
    }

    /// Whether a sanitized copy can be free of it.
    pub(crate) fn is_repairable(self) -> bool {
        self.rule().is_some_and(|rule| rule != Rule::BlockList)
    }

    /// A clause that names them all.
    pub fn describe(obstacles: &[Self]) -> String {
        Vec::from_iter(obstacles.iter().map(Self::to_string)).join(", and ")
    }
}

impl Scan {
    pub fn is_publishable(&self) -> bool {
        self.is_finished() && self.obstacles().is_empty()
    }

    /// What stands in the way under the current decision.
    pub fn obstacles(&self) -> Vec<Obstacle> {
        self.obstacles_under(self.ruling, &self.waived)
    }

    /// What would still stand in the way after an `allow` of this scan that waives these rules.
    pub fn obstacles_to_allowing(&self, waive: &[Rule]) -> Vec<Obstacle> {
        let mut obstacles =
            self.obstacles_under(Some(Ruling::Allow), &[waive, &self.waived].concat());
        // A block that was made elsewhere is lifted only by naming it.
        let block = Obstacle::Rule(Rule::BlockList);
        let has_own_review = self.review.is_some() && !self.inherits_review;
        let is_blocked_elsewhere = self.ruling == Some(Ruling::Block) && !has_own_review;
        if is_blocked_elsewhere && !waive.contains(&Rule::BlockList) && !obstacles.contains(&block)
        {
            obstacles.push(block);
        }
        obstacles
    }

    fn obstacles_under(&self, ruling: Option<Ruling>, waived: &[Rule]) -> Vec<Obstacle> {
        let verdict = match self.phase {
            Phase::Complete { verdict, .. } => verdict,
            Phase::Forwarding => self.verdict_if_read(),
            _ => return vec![Obstacle::NoVerdict],
        };
        let found = [
            (self.has_virus(), Obstacle::Virus),
            (self.has_gap(verdict), Obstacle::Gap),
            (!self.categories().is_empty(), Obstacle::Nsfw),
            (ruling == Some(Ruling::Block), Obstacle::Rule(Rule::BlockList)),
            (self.holds_blocked_picture(), Obstacle::Rule(Rule::BlockList)),
        ];
        let broken = self.violations.iter().map(|violation| violation.rule);
        let mut obstacles: Vec<_> = (found.into_iter())
            .filter_map(|(applies, obstacle)| applies.then_some(obstacle))
            .chain(broken.filter(|rule| *rule != Rule::BlockList).map(Obstacle::Rule))
            .chain(self.overruled.iter().copied())
            .filter(|obstacle| match obstacle {
                Obstacle::Nsfw => ruling != Some(Ruling::Allow),
                Obstacle::Rule(rule) => !waived.contains(rule),
                _ => true,
            })
            .collect();
        self.add_copys_obstacles(&mut obstacles, |copy| {
            // The copy of a file that was itself blocked matches its picture, which says nothing more.
            let own_block = (self.at_arrival.ruling == Some(Ruling::Block)
                && copy.ruling.is_none())
            .then_some(Rule::BlockList);
            copy.obstacles_under(
                copy.ruling.or(ruling),
                &[waived, &copy.waived, own_block.as_slice()].concat(),
            )
        });
        obstacles.sort_unstable();
        obstacles.dedup();
        obstacles
    }

    /// A finding or a violation outranks a gap in the verdict, but the gap is still there.
    fn has_gap(&self, verdict: Verdict) -> bool {
        let is_unread = |track: &Track| !track.covers_file(self.allows_unreadable);
        match verdict {
            Verdict::Clean => false,
            Verdict::Failed => true,
            // The virus engine stops at its first finding, which leaves nothing in doubt.
            Verdict::Infected | Verdict::Mixed if self.gaps().next().is_none() => false,
            _ => self.tracks.values().any(is_unread) || self.unchecked_rules().is_some(),
        }
    }

    /// A file that was itself blocked matches its own picture, which says nothing more.
    fn holds_blocked_picture(&self) -> bool {
        let was_blocked = self.at_arrival.ruling == Some(Ruling::Block);
        self.blocked_pictures().any(|copy| !(was_blocked && copy.location == Location::default()))
    }

    /// The answer in a verdict's words, as a bucket's tag gives it.
    pub fn current_verdict(&self) -> Verdict {
        let (verdict, obstacles) = (self.verdict().unwrap_or(Verdict::Failed), self.obstacles());
        let is_decided_anew = self.ruling != self.at_arrival.ruling
            || verdict == Verdict::Clean
            || self.copy().is_some();
        match obstacles.first() {
            None => Verdict::Clean,
            Some(Obstacle::Virus) if verdict == Verdict::Mixed => verdict,
            Some(Obstacle::Virus) => Verdict::Infected,
            Some(_)
                if self.sanitized.is_some()
                    && self.may_pass_later()
                    && self.ruling != Some(Ruling::Block) =>
            {
                Verdict::Failed
            }
            Some(_) if !is_decided_anew => verdict,
            Some(_) if self.ruling == Some(Ruling::Block) => Verdict::Blocked,
            Some(_) if verdict == Verdict::Failed => verdict,
            Some(_) if obstacles.contains(&Obstacle::Nsfw) => Verdict::Nsfw,
            Some(_) if obstacles.iter().any(|obstacle| obstacle.rule().is_some()) => {
                Verdict::Blocked
            }
            Some(_) => Verdict::Failed,
        }
    }

    /// `publishable`, for the spec's replies and events. Only a scan that uses more than the spec has it.
    pub fn shown_answer(&self) -> Option<bool> {
        let uses_more = self.policy.is_some() || self.forwarded.is_some() || self.review.is_some();
        (self.is_finished() && uses_more).then(|| self.is_publishable())
    }

    pub fn needs_review(&self) -> bool {
        self.current_verdict() == Verdict::Nsfw
            && self.ruling.is_none()
            && !self.holds_blocked_picture()
    }

    /// Whether the file may be served, but has not reached its storage.
    pub fn awaits_forward(&self) -> bool {
        self.forwarded == Some(false) && self.is_publishable()
    }

    /// Whether a decision has a say in the answer. An `allow` that changes nothing has none.
    pub(crate) fn is_decided(&self) -> bool {
        self.ruling.is_some_and(|ruling| ruling == Ruling::Block || self.is_publishable())
    }

    /// Takes on the account's decision on the file's bytes. A review lasts only while there is one.
    pub fn follow(&mut self, decision: Option<&Review>) {
        self.ruling = decision.map(|decision| decision.ruling);
        self.waived = decision.map(|decision| decision.waive.clone()).unwrap_or_default();
        if let Some(old) = self.review.as_ref().filter(|old| Some(*old) != decision) {
            self.inherits_review |= self.ruling != Some(old.ruling);
            self.review = decision.filter(|_| self.is_decided()).map(Review::without_note);
        }
    }
}
