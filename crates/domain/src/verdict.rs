//! From the engines' facts to findings, and from those to one verdict.
//!
//! Every match here is exhaustive, so a new kind of evidence does not compile until it is judged.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;
use strum::VariantArray;

use crate::{
    Category, EngineKind, Evidence, LabelScore, Location, MAX_LISTED, PerEngine, Pictures, Ruling,
    Scan, Threat, Track,
};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, utoipa::ToSchema,
)]
#[serde(rename_all = "snake_case")]
#[derive(strum::Display, strum::EnumString, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum Verdict {
    Clean,
    Infected,
    Nsfw,
    Mixed,
    Failed,
    Blocked,
}

/// What to do about content that is encrypted, past a limit or undecodable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum UnreadablePolicy {
    Fail,
    Allow,
}

/// The score from which a picture falls in each category.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Thresholds {
    pub explicit: f32,
    pub suggestive: f32,
    pub violence: f32,
}

/// The server's settings that a scan goes by.
#[derive(Clone, Copy, Debug, PartialEq, SmartDefault)]
pub struct Rules {
    #[default(UnreadablePolicy::Fail)]
    pub unreadable: UnreadablePolicy,
    #[default(Thresholds { explicit: 0.85, suggestive: 0.5, violence: 0.5 })]
    pub thresholds: Thresholds,
    /// How long a file is kept after it failed to reach its storage.
    #[default(Duration::from_hours(72))]
    pub keep_unforwarded: Duration,
}

/// A picture that crossed a threshold.
#[derive(Clone, Debug, PartialEq)]
pub struct FlaggedPicture {
    pub category: Category,
    pub score: f32,
    pub location: Location,
}

/// Something in a file that keeps it from being clean.
#[derive(Clone, Debug, PartialEq)]
pub enum Finding {
    Virus(Threat),
    Nsfw(FlaggedPicture),
}

impl Rules {
    /// At most [`MAX_LISTED`] findings, the strongest first.
    pub fn judge(&self, evidence: &Evidence) -> Vec<Finding> {
        match evidence {
            Evidence::Virus(threat) => threat.iter().cloned().map(Finding::Virus).collect(),
            Evidence::Nsfw(pictures) => {
                strongest(self.thresholds.flag(pictures)).into_iter().map(Finding::Nsfw).collect()
            }
        }
    }

    /// The findings that [`judge`](Self::judge) has no room for.
    pub fn count_unlisted(&self, evidence: &Evidence) -> u32 {
        match evidence {
            Evidence::Virus(_) => 0,
            Evidence::Nsfw(pictures) => {
                self.thresholds.flag(pictures).len().saturating_sub(MAX_LISTED) as u32
                    + self.thresholds.count_unlisted(pictures)
            }
        }
    }

    /// `None` while an engine has yet to answer. A virus outranks any gap or failure.
    pub fn decide(&self, tracks: &PerEngine<Track>) -> Option<Verdict> {
        if tracks.values().any(Track::is_open) {
            return None;
        }
        let (mut has_virus, mut has_nsfw) = (false, false);
        for finding in tracks.values().flat_map(Track::findings) {
            match finding {
                Finding::Virus(_) => has_virus = true,
                Finding::Nsfw(_) => has_nsfw = true,
            }
        }
        // Once a picture is flagged, the pictures that were not read can change nothing.
        let is_covered = |(engine, track): (EngineKind, &Track)| {
            (has_nsfw && engine == EngineKind::NSFW)
                || track.covers_file(self.unreadable == UnreadablePolicy::Allow)
        };
        Some(match (has_virus, has_nsfw) {
            (true, true) => Verdict::Mixed,
            (true, false) => Verdict::Infected,
            (false, _) if !tracks.iter().all(is_covered) => Verdict::Failed,
            (false, true) => Verdict::Nsfw,
            (false, false) => Verdict::Clean,
        })
    }
}

impl Scan {
    /// The server's rules, as this scan's policy and an `allow` decision change them.
    pub(crate) fn rules(&self, server: &Rules) -> Rules {
        let mut rules = self.policy_rules(server);
        if self.at_arrival.ruling == Some(Ruling::Allow) {
            let never = Thresholds::NEVER;
            rules.thresholds = Thresholds { explicit: never, suggestive: never, violence: never };
        }
        rules
    }

    fn policy_rules(&self, server: &Rules) -> Rules {
        self.policy.as_ref().map_or(*server, |policy| policy.over(*server))
    }

    /// Whether an `allow` decision kept a picture from being flagged.
    pub fn has_overruled_picture(&self, server: &Rules) -> bool {
        let thresholds = self.policy_rules(server).thresholds;
        let mut seen = self.tracks.values().filter_map(|track| track.result()?.pictures());
        self.at_arrival.ruling == Some(Ruling::Allow)
            && seen.any(|pictures| !thresholds.flag(pictures).is_empty())
    }

    /// What the engines' verdict becomes, given the violations.
    pub(crate) fn under_policy(&self, engines: Verdict) -> Verdict {
        match engines {
            Verdict::Infected | Verdict::Nsfw | Verdict::Mixed | Verdict::Blocked => engines,
            Verdict::Clean if self.violations.is_empty() && self.unchecked_rules().is_some() => {
                Verdict::Failed
            }
            Verdict::Clean | Verdict::Failed if self.violations.is_empty() => engines,
            Verdict::Clean | Verdict::Failed => Verdict::Blocked,
        }
    }
}

impl Thresholds {
    /// Turns a category off.
    pub const NEVER: f32 = f32::INFINITY;

    fn of(&self, category: Category) -> f32 {
        match category {
            Category::ExplicitNudity => self.explicit,
            Category::Suggestive => self.suggestive,
            Category::GraphicViolence => self.violence,
        }
    }

    fn flag(&self, pictures: &Pictures) -> Vec<FlaggedPicture> {
        let mut flagged = Vec::new();
        for picture in &pictures.highest {
            let score_for = |category: Category| {
                (pictures.labels.iter().zip(&picture.scores))
                    .filter(|(label, _)| label.categories.contains(&category))
                    .map(|(_, score)| *score)
                    .reduce(f32::max)
                    .filter(|score| *score >= self.of(category))
            };
            for category in Category::among(|category| score_for(category).is_some()) {
                let location = picture.location.clone();
                flagged.extend(score_for(category).map(|score| FlaggedPicture {
                    category,
                    score,
                    location,
                }));
            }
        }
        flagged
    }

    fn count_unlisted(&self, pictures: &Pictures) -> u32 {
        let count = |(label, counts): (&LabelScore, &BTreeMap<u8, u32>)| {
            let least =
                label.categories.iter().map(|category| self.of(*category)).reduce(f32::min)?;
            Some(counts.range((least * 100.0).round() as u8..).map(|(_, count)| count).sum::<u32>())
        };
        pictures.labels.iter().zip(&pictures.unlisted).filter_map(count).sum()
    }
}

fn strongest(mut flagged: Vec<FlaggedPicture>) -> Vec<FlaggedPicture> {
    flagged.sort_by(|a, b| b.score.total_cmp(&a.score));
    // A category never loses its last picture: the report must say where each was found.
    while flagged.len() > MAX_LISTED {
        let has_company = |one: &FlaggedPicture| {
            flagged.iter().filter(|other| other.category == one.category).count() > 1
        };
        let Some(lowest) = flagged.iter().rposition(has_company) else { break };
        flagged.remove(lowest);
    }
    flagged
}

impl Category {
    /// Those that are reached, in order. `suggestive` is the band below `explicit_nudity`, so the
    /// two never appear together.
    pub fn among(is_reached: impl Fn(Self) -> bool) -> Vec<Self> {
        let is_outranked =
            |category: Self| category == Self::Suggestive && is_reached(Self::ExplicitNudity);
        Self::VARIANTS
            .iter()
            .copied()
            .filter(|category| is_reached(*category) && !is_outranked(*category))
            .collect()
    }
}
