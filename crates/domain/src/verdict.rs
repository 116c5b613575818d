//! From the engines' results to one verdict.

use crate::{PerEngine, Track};

named_enum! {
    pub enum Verdict {
        Clean = "clean",
        Infected = "infected",
        Nsfw = "nsfw",
        Mixed = "mixed",
        Failed = "failed",
    }
}

named_enum! {
    /// What to do about content that is encrypted, past a limit or undecodable.
    pub enum UnreadablePolicy { Fail = "fail", Allow = "allow" }
}

/// `None` while an engine has yet to answer.
pub fn decide(tracks: &PerEngine<Track>, policy: UnreadablePolicy) -> Option<Verdict> {
    if tracks.iter().any(|(_, track)| track.is_open()) {
        return None;
    }
    if tracks.iter().any(|(_, track)| matches!(track, Track::GaveUp { .. })) {
        return Some(Verdict::Failed);
    }
    let found = |track: &Track| track.result().is_some_and(|result| result.found_something());
    // An operator can waive unreadable content, but never a fault of the service.
    let unread = |track: &Track| {
        track.gaps().iter().any(|gap| gap.reason.is_retryable() || policy == UnreadablePolicy::Fail)
    };
    Some(match (found(&tracks.virus), found(&tracks.nsfw)) {
        (true, true) => Verdict::Mixed,
        (true, false) => Verdict::Infected,
        (false, _) if unread(&tracks.virus) => Verdict::Failed,
        (false, true) => Verdict::Nsfw,
        (false, false) if unread(&tracks.nsfw) => Verdict::Failed,
        (false, false) => Verdict::Clean,
    })
}
