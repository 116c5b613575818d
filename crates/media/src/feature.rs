//! Active content: what can run, or hides another file.

use serde::{Deserialize, Serialize};

use crate::Place;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum FeatureKind {
    Executable,
    Macro,
    Script,
    /// The file is plain text, which would run if it were served as a page.
    ScriptIfPage,
    EmbeddedFile,
    Polyglot,
}

/// The first of its kind in one member.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Feature {
    pub kind: FeatureKind,
    /// Completes "The file holds ...". It has no text from the file.
    pub description: String,
    pub place: Place,
}
