//! What each of clamd's alerts means. Many `Heuristics.*` names report no malware at all.

use cordon_domain::{Gap, GapReason, Location};

/// An alert by its meaning.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Alert {
    Malware(String),
    /// Something of this kind, such as `Zip`, needs a password.
    Encrypted(String),
    /// The limit of this name kept something from being read.
    OverLimit(String),
    /// A structure that clamd gave up on.
    Malformed(String),
    /// An opinion about content that is often harmless. clamd gives only one alert for a file, so
    /// this one may stand in front of another that reports something unread.
    Remark(String),
}

const MALFORMED: [&str; 5] = [
    "Broken.",
    "BoundsCheck",
    "APMPartitionIntersection",
    "GPTPartitionIntersection",
    "MBRPartitionnIntersect",
];
const REMARKS: [&str; 4] =
    ["Phishing.Email.", "Structured.", "OLE2.ContainsMacros", "PDF.ObfuscatedNameObject"];

impl Alert {
    /// The other heuristics of ClamAV 1.4 name malware: `Exploit`, `Trojan`, `W32`, `Worm`, and the
    /// block lists `Phishing.URL` and `Safebrowsing`. A name from a later release counts so too.
    pub fn of(name: &str) -> Self {
        // ExtendedDetectionInfo appends "(hash:size)".
        let bare = name.split('(').next().unwrap_or(name);
        let Some(heuristic) = bare.strip_prefix("Heuristics.") else {
            return Self::Malware(name.into());
        };
        let is_among =
            |prefixes: &[&str]| prefixes.iter().any(|prefix| heuristic.starts_with(prefix));
        if let Some(kind) = heuristic.strip_prefix("Encrypted.") {
            Self::Encrypted(kind.into())
        } else if let Some(option) = heuristic.strip_prefix("Limits.Exceeded") {
            Self::OverLimit(option.strip_prefix('.').unwrap_or("scan").into())
        } else if is_among(&["XZ.DicSizeLimit", "Zip.OverlappingFiles"]) {
            Self::OverLimit(heuristic.into())
        } else if is_among(&MALFORMED) {
            Self::Malformed(heuristic.into())
        } else if is_among(&REMARKS) {
            Self::Remark(heuristic.into())
        } else {
            Self::Malware(name.into())
        }
    }

    /// Whether clamd gave up before it had matched all of the stream's own bytes.
    pub fn is_refusal(&self, exceeds_size_limit: bool) -> bool {
        matches!(self, Self::OverLimit(limit)
            if exceeds_size_limit || matches!(limit.as_str(), "StreamMaxLength" | "MaxScanTime" | "memory"))
    }

    /// Whether it casts doubt only on an archive's members.
    pub fn is_about_members(&self) -> bool {
        let member_limits = ["MaxFiles", "MaxScanSize", "MaxFileSize", "XZ.DicSizeLimit"];
        matches!(self, Self::Remark(_))
            || matches!(self, Self::OverLimit(limit) if member_limits.contains(&limit.as_str()))
    }

    pub fn into_gap(self, place: &Location) -> Gap {
        let (reason, message) = match self {
            Self::OverLimit(limit) => {
                (GapReason::LimitExceeded, format!("{place} exceeds ClamAV's {limit} limit"))
            }
            Self::Encrypted(kind) => {
                (GapReason::Encrypted, format!("{place} holds encrypted content ({kind})"))
            }
            Self::Malformed(name) | Self::Remark(name) | Self::Malware(name) => (
                GapReason::Undecodable,
                format!("{place} may not have been read in full: ClamAV reports {name}"),
            ),
        };
        Gap { reason, message }
    }
}
