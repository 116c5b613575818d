//! Sanitized copies: the steps that a file needs, and the state machine that makes and scans its copy.
//!
//! No sanitizer is trusted. The copy has a scan of its own, nested in the original's, and only that
//! scan can make it publishable.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::extensions::with_extension_of;
use crate::{
    Effect, Event, FileInfo, Gap, GapReason, MAX_ACTOR_CRASHES, Obstacle, Phase, Policy,
    Resumption, Rule, Rules, Scan, ScanRequest, ScanTypes, Step, Timestamp, Track, is_page_name,
    is_plain_text, is_runnable_name, mismatched_extension,
};

/// A publishable copy that has not been forwarded is kept at least this long.
const LEAST_COPY_HOLD: Duration = Duration::from_hours(1);
const METADATA_TYPES: [&str; 7] = [
    "image/jpeg",
    "image/png",
    "image/webp",
    "image/gif",
    "image/tiff",
    "image/heic",
    "image/avif",
];
/// These are drawings or bundles, of which no one picture shows the whole.
const DRAWING_TYPES: [&str; 5] =
    ["image/svg+xml", "image/emf", "image/wmf", "image/x-pict", "image/x-icns"];
/// Words in the types of Office Open XML and OpenDocument files.
const PACKAGE_WORDS: [&str; 4] =
    ["officedocument", "macroEnabled", "visio.drawing", "opendocument"];
const ACTIVE_RULES: [Rule; 5] =
    [Rule::Macro, Rule::Script, Rule::RemoteContent, Rule::EmbeddedFile, Rule::Executable];

/// One way to make a file safe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[derive(strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum SanitizeStep {
    /// It comes first, since it includes `Metadata`.
    Reencode,
    Metadata,
    ActiveContent,
}

impl SanitizeStep {
    pub fn covers(self, media_type: &str) -> bool {
        match self {
            Self::Reencode => {
                media_type.starts_with("image/") && !DRAWING_TYPES.contains(&media_type)
            }
            Self::Metadata => METADATA_TYPES.contains(&media_type),
            Self::ActiveContent => {
                matches!(media_type, "image/svg+xml" | "application/pdf")
                    || PACKAGE_WORDS.iter().any(|word| media_type.contains(word))
                    || is_plain_text(media_type)
            }
        }
    }
}

/// What came of a policy's steps.
#[derive(Clone, Debug, PartialEq)]
pub enum Sanitized {
    /// No step had anything to do, so the copy is the file.
    Unchanged,
    /// `removed` says in plain words what the copy lacks.
    Copy {
        scan: Box<Scan>,
        removed: Vec<String>,
    },
    Failed(Gap),
}

impl Scan {
    /// Whether its policy publishes a copy in place of the file.
    pub fn sanitizes(&self) -> bool {
        self.policy.iter().any(|policy| policy.sanitize.iter().flatten().next().is_some())
    }

    /// The step of its policy that covers the file's type. No file needs two.
    pub fn sanitize_step(&self) -> Option<SanitizeStep> {
        let (steps, file) = (self.policy.as_ref()?.sanitize.as_ref()?, self.file.as_ref()?);
        let mut all = <SanitizeStep as strum::VariantArray>::VARIANTS.iter().copied();
        all.find(|step| steps.contains(step) && step.covers(&file.media_type))
    }

    /// The scan of a copy that differs from the file.
    pub fn copy(&self) -> Option<&Self> {
        match &self.sanitized {
            Some(Sanitized::Copy { scan, .. }) => Some(scan),
            _ => None,
        }
    }

    /// The scan whose file the engines have now: the copy's, once there is one.
    pub fn innermost(&self) -> &Self {
        self.copy().unwrap_or(self)
    }

    /// The file that goes to storage if the scan is publishable.
    pub fn published_file(&self) -> Option<&FileInfo> {
        match &self.sanitized {
            None if self.sanitizes() => None,
            Some(Sanitized::Failed(_)) => None,
            _ => self.innermost().file.as_ref(),
        }
    }

    /// Puts the copy's obstacles in place of those that a sanitizer can remove.
    pub(crate) fn add_copys_obstacles(
        &self,
        obstacles: &mut Vec<Obstacle>,
        of_copy: impl FnOnce(&Self) -> Vec<Obstacle>,
    ) {
        match &self.sanitized {
            Some(Sanitized::Copy { scan, .. }) => {
                obstacles.retain(|obstacle| !obstacle.is_repairable());
                obstacles.extend(of_copy(scan));
            }
            Some(Sanitized::Failed(_)) => obstacles.push(Obstacle::NotSanitized),
            // The file had a gap that its rules waive, but no step may pass over one.
            None if self.sanitizes() && !self.has_virus() => obstacles.push(Obstacle::Gap),
            None | Some(Sanitized::Unchanged) => {}
        }
    }

    /// Runs when the engines have answered. True if a copy must be made.
    ///
    /// A flagged or blocked file gets one too, since a later decision may make it publishable.
    pub(crate) fn begin_sanitizing(&mut self) -> bool {
        if !self.sanitizes() || self.has_virus() {
            return false;
        }
        let is_read = self.gaps().next().is_none()
            && self.tracks.values().all(|track| track.covers_file(false))
            && self.contents().is_some_and(|contents| contents.unchecked.is_none());
        match self.sanitize_step() {
            Some(_) if !is_read => return false,
            Some(step) if step != SanitizeStep::ActiveContent || self.has_active_content() => {
                self.phase = Phase::Sanitizing;
            }
            _ => self.sanitized = Some(Sanitized::Unchanged),
        }
        self.phase == Phase::Sanitizing
    }

    fn has_active_content(&self) -> bool {
        let (Some(file), Some(contents)) = (&self.file, self.contents()) else { return false };
        let removable =
            if is_plain_text(&file.media_type) { &[Rule::Formula][..] } else { &ACTIVE_RULES };
        let mut rules =
            contents.features.iter().filter_map(|found| found.rule(file.name.as_deref()));
        rules.any(|rule| removable.contains(&rule))
    }

    pub(crate) fn step_sanitizing(&mut self, event: Event, now: Timestamp, rules: &Rules) -> Step {
        let event = match event {
            event if self.sanitized.is_some() => event,
            Event::Resumed(cause) => return self.resume_sanitizing(cause, now),
            Event::NoCopy(outcome) => {
                self.sanitized =
                    Some(outcome.map_or_else(Sanitized::Failed, |()| Sanitized::Unchanged));
                return self.forward_or_complete(self.verdict_if_read(), now);
            }
            Event::CopyArrived { file, decision, cached, removed } => {
                let scan = Box::new(self.new_scan_of_copy(&file, now));
                self.sanitized = Some(Sanitized::Copy { scan, removed });
                Event::FileArrived { file, decision, cached }
            }
            _ => return Step::default(),
        };
        let Some(Sanitized::Copy { scan, .. }) = &mut self.sanitized else {
            return Step::default();
        };
        let step = scan.step(event, now, rules);
        if scan.is_finished() {
            self.forward_or_complete(self.verdict_if_read(), now)
        } else {
            step
        }
    }

    fn resume_sanitizing(&mut self, cause: Resumption, now: Timestamp) -> Step {
        let crashed = cause == Resumption::ActorCrashed;
        self.actor_crashes += u32::from(crashed);
        if self.actor_crashes < MAX_ACTOR_CRASHES {
            return Step { commit: crashed, effects: vec![Effect::Sanitize] };
        }
        let message = "sanitizing kept crashing".to_owned();
        self.sanitized =
            Some(Sanitized::Failed(Gap { reason: GapReason::EngineUnavailable, message }));
        self.forward_or_complete(self.verdict_if_read(), now)
    }

    fn new_scan_of_copy(&self, copy: &FileInfo, now: Timestamp) -> Self {
        let is_requested = |engine| *self.track(engine) != Track::Skipped;
        let [virus, nsfw] = crate::EngineKind::OPTIONAL.map(is_requested);
        let name = |original: &FileInfo| {
            let name = original.name.clone()?;
            let is_picture = copy.media_type.starts_with("image/");
            let is_misnamed = original.media_type != copy.media_type
                || (is_picture && mismatched_extension(&name, &copy.media_type).is_some());
            // A bucket publishes the copy under the original's name, so the rules must see a risky one.
            let is_risky = is_runnable_name(&name) || is_page_name(&name);
            Some(if is_misnamed && !is_risky {
                with_extension_of(&name, &copy.media_type)
            } else {
                name
            })
        };
        let request = ScanRequest {
            types: ScanTypes { virus, nsfw },
            file_name: self.file.as_ref().and_then(name),
            ..ScanRequest::default()
        };
        let policy =
            self.policy.clone().map(|policy| Policy { sanitize: None, hold_secs: None, ..policy });
        Self::new(self.key, request, policy, self.tracks.kinds(), None, now)
    }

    /// When the copy's holding ends, for a scan that finishes now.
    pub(crate) fn end_of_copys_holding(&self, now: Timestamp) -> Option<Timestamp> {
        self.published_file().filter(|_| self.sanitizes() && !self.innermost().has_virus())?;
        let is_awaited = self.is_publishable() && self.forwarded != Some(true);
        self.end_of_holding(now).max(is_awaited.then(|| now + LEAST_COPY_HOLD))
    }
}
