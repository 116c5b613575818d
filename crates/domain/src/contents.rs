//! What a walk met in a file, beside viruses and scores. A policy says which of it matters.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Gap, Location, MAX_LISTED, Rule};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum FeatureKind {
    Executable,
    Macro,
    Script,
    /// Plain text, which runs as a script only under a name that makes it a web page.
    ScriptIfPage,
    EmbeddedFile,
    Polyglot,
    RemoteContent,
    RunnableName,
    Formula,
    /// Text that is no table, but that a spreadsheet opens as one under a table's name.
    FormulaIfTable,
    Location,
    /// A copy of a picture on the account's block list.
    BlockedPicture,
}

/// One thing in a file that a rule may forbid.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Feature {
    pub kind: FeatureKind,
    /// Completes "The file holds ...". It has no text from the file.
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
    /// Tells whether the feature is now listed.
    pub fn add(&mut self, feature: Feature) -> bool {
        if self.features.contains(&feature) {
            return false;
        }
        let is_new_kind = self.features.iter().all(|known| known.kind != feature.kind);
        let has_room = self.features.len() < MAX_LISTED || is_new_kind;
        if has_room {
            self.features.push(feature);
        } else {
            self.unlisted_features = self.unlisted_features.saturating_add(1);
        }
        has_room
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
            FeatureKind::RemoteContent => Rule::RemoteContent,
            FeatureKind::RunnableName => Rule::RunnableName,
            FeatureKind::Formula => Rule::Formula,
            FeatureKind::FormulaIfTable => {
                file_name.filter(|name| crate::is_table_name(name)).map(|_| Rule::Formula)?
            }
            FeatureKind::Location => Rule::Location,
            FeatureKind::BlockedPicture => Rule::BlockList,
        })
    }
}
