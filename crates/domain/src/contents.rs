//! What a walk met in a file, beside viruses and scores. A policy says which of it matters.

use std::collections::BTreeMap;

use crate::{Gap, Location, MAX_LISTED, Rule};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FeatureKind {
    Executable,
    Macro,
    Script,
    /// Plain text, which runs as a script only under a name that makes it a web page.
    ScriptIfPage,
    EmbeddedFile,
    Polyglot,
    /// A copy of a picture on the account's block list.
    BlockedPicture,
}

/// One thing in a file that a rule may forbid.
#[derive(Clone, Debug, PartialEq)]
pub struct Feature {
    pub kind: FeatureKind,
    /// Completes "The file holds ...".
    pub description: String,
    pub location: Location,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Contents {
    /// At most [`MAX_LISTED`], and then the first of each further kind.
    pub features: Vec<Feature>,
    /// Those that `features` has no room for.
    pub unlisted_features: u32,
    /// How many files of each type lie inside.
    pub member_types: BTreeMap<String, u32>,
    /// Why there may be features that were not found.
    pub unchecked: Option<Gap>,
}

impl Contents {
    pub fn add(&mut self, feature: Feature) {
        if self.features.contains(&feature) {
            return;
        }
        if self.features.len() < MAX_LISTED
            || self.features.iter().all(|it| it.kind != feature.kind)
        {
            self.features.push(feature);
        } else {
            self.unlisted_features = self.unlisted_features.saturating_add(1);
        }
    }

    /// Adds what another walk through the same file met.
    pub fn merge(&mut self, other: &Self) {
        let total = |it: &Self| it.features.len() as u32 + it.unlisted_features;
        let most: u32 = total(self).max(total(other));
        other.features.iter().for_each(|feature| self.add(feature.clone()));
        self.unlisted_features = most.saturating_sub(self.features.len() as u32);
        for (media_type, count) in &other.member_types {
            let known: &mut u32 = self.member_types.entry(media_type.clone()).or_default();
            *known = (*known).max(*count);
        }
        // One whole walk has met all that there is.
        self.unchecked = self.unchecked.take().filter(|_| other.unchecked.is_some());
    }
}

impl Feature {
    /// The rule that forbids it in a file of this name.
    pub fn rule(&self, file_name: Option<&str>) -> Option<Rule> {
        Some(match self.kind {
            FeatureKind::Executable => Rule::Executable,
            FeatureKind::Macro => Rule::Macro,
            FeatureKind::Script => Rule::Script,
            FeatureKind::ScriptIfPage => {
                file_name.filter(|name| crate::is_page_name(name)).map(|_| Rule::Script)?
            }
            FeatureKind::EmbeddedFile => Rule::EmbeddedFile,
            FeatureKind::Polyglot => Rule::Polyglot,
            FeatureKind::BlockedPicture => Rule::BlockList,
        })
    }
}
