//! Holding a scan's facts against its policy and its account's decisions.

use serde::Serialize;
use utoipa::ToSchema;

use crate::{
    Contents, EngineKind, Feature, FeatureKind, Gap, GapReason, Location, Policy, Rule, Ruling,
    Scan, Track, is_page_name, is_plain_text, is_runnable_name, is_table_name, known_types,
    mismatched_extension,
};

/// A broken rule.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
pub struct Violation {
    pub rule: Rule,
    pub message: String,
    pub location: Location,
}

impl Scan {
    /// What the walk met in the file. Each engine's walk meets the same, unless it breaks off.
    pub fn contents(&self) -> Option<&Contents> {
        let walks = self.tracks.values().filter_map(Track::result).map(|result| &result.contents);
        walks.max_by_key(|contents| (contents.unchecked.is_none(), contents.features.len()))
    }

    /// The copies of blocked pictures. Only the engine that takes pictures has looked for them.
    pub(crate) fn blocked_pictures(&self) -> impl Iterator<Item = &Feature> {
        let results = self.tracks.values().filter_map(Track::result);
        let features = results.flat_map(|result| &result.contents.features);
        features.filter(|feature| feature.kind == FeatureKind::BlockedPicture)
    }

    /// What kept a `deny` rule from being checked. No setting waives it.
    pub fn unchecked_rules(&self) -> Option<(EngineKind, &Gap)> {
        self.policy.as_ref().filter(|policy| policy.looks_inside())?;
        let walks =
            self.tracks.iter().filter_map(|(engine, track)| Some((engine, track.result()?)));
        let gaps =
            walks.map(|(engine, result)| Some((engine, result.contents.unchecked.as_ref()?)));
        gaps.collect::<Option<Vec<_>>>()?.into_iter().next()
    }

    /// Whether it is an Office file whose password hides its type, under a policy that takes some.
    pub(crate) fn may_be_admitted_once_unlocked(&self) -> bool {
        // Cordon opens a file that has Office's default password.
        let mut inner_types =
            self.contents().into_iter().flat_map(|contents| contents.member_types.keys());
        let is_opened = inner_types.any(|name| name.contains("officedocument"));
        let mut office = known_types().filter(|known| known.media_type.contains("officedocument"));
        self.file.iter().any(|file| file.media_type == "application/x-ole-storage")
            && (is_opened || self.gaps().any(|(_, gap)| gap.reason == GapReason::Encrypted))
            && office
                .any(|known| self.policy.iter().any(|policy| policy.admits_type(known.media_type)))
    }

    pub(crate) fn find_violations(&self) -> Vec<Violation> {
        let Some(file) = &self.file else { return Vec::new() };
        let none = Policy::default();
        let policy: &Policy = self.policy.as_ref().unwrap_or(&none);
        let (name, media_type, size) = (file.name.as_deref(), &file.media_type, file.size_bytes);
        let extension = name
            .filter(|_| policy.denies(Rule::ExtensionMismatch))
            .and_then(|name| mismatched_extension(name, media_type));
        let is_blocked = self.at_arrival.ruling == Some(Ruling::Block);
        let is_text = is_plain_text(media_type)
            || ["text/html", "application/xml", "image/svg+xml"].contains(&media_type.as_str());
        // Without the waiver, the gap alone keeps it from being clean, and names the true cause.
        let is_wrong_type = !policy.admits_type(media_type)
            && (self.allows_unreadable || !self.may_be_admitted_once_unlocked());
        let is_unsearched_table = policy.denies(Rule::Formula)
            && name.is_some_and(is_table_name)
            && !is_plain_text(media_type)
            && !is_wrong_type;
        let is_unsearched_page =
            policy.denies(Rule::Script) && name.is_some_and(is_page_name) && !is_text;
        let own = [
            is_unsearched_page.then(|| {
                (
                    Rule::Script,
                    format!("The name makes a web page of {media_type}, which could hide a script"),
                )
            }),
            is_unsearched_table.then(|| {
                (
                    Rule::Formula,
                    format!("The name makes a table of {media_type}, which could hide a formula"),
                )
            }),
            (policy.denies(Rule::RunnableName) && name.is_some_and(is_runnable_name)).then(|| {
                (Rule::RunnableName, "A double click runs a file of this name".to_owned())
            }),
            is_wrong_type
                .then(|| (Rule::AllowTypes, format!("The type {media_type} is not allowed"))),
            policy.max_bytes.filter(|most| size > *most).map(|most| {
                (Rule::MaxBytes, format!("The file has {size} bytes, and may have {most}"))
            }),
            extension.map(|extension| {
                let message =
                    format!("The name ends in .{extension}, but the content is {media_type}");
                (Rule::ExtensionMismatch, message)
            }),
            is_blocked.then(|| (Rule::BlockList, "The file is on the block list".to_owned())),
        ];
        let own =
            own.into_iter().flatten().map(|(rule, message)| (rule, message, Location::default()));
        let denied = self.contents().into_iter().flat_map(|contents| &contents.features);
        let denied =
            denied.filter(|feature| feature.rule(name).is_some_and(|rule| policy.denies(rule)));
        let blocked = self.blocked_pictures().filter(|_| !is_blocked);
        let inside = denied.chain(blocked).filter_map(|feature| {
            let message = format!("The file holds {}", feature.description);
            Some((feature.rule(name)?, message, feature.location.clone()))
        });
        own.chain(inside)
            .map(|(rule, message, location)| Violation { rule, message, location })
            .collect()
    }
}
