//! A scan's result in clamd's words.
//!
//! Some clients delete a file on `FOUND`, and some accept one on `ERROR`.

use cordon_domain::{EngineResult, Gap, GapReason, Phase, Scan, Track, Verdict};

/// ClamAV's names for what needs a password, by a part of the file's type.
const ENCRYPTED_KINDS: [(&str, &str); 8] = [
    ("/zip", "Zip"),
    ("/x-7z", "7Zip"),
    ("/vnd.rar", "RAR"),
    ("/x-egg", "EGG"),
    ("/pdf", "PDF"),
    ("/x-ole", "OLE2"),
    ("/msword", "OLE2"),
    ("/vnd.ms-", "OLE2"),
];
/// ClamAV's names for its limits, each after the setting of Cordon's that is like it.
const LIMITS: [(&str, &str); 3] = [
    ("max_depth", "MaxRecursion"),
    ("max_members", "MaxFiles"),
    ("max_decode_secs", "MaxScanTime"),
];

#[derive(PartialEq, Eq)]
pub enum Answer {
    Clean,
    /// A signature's name, or one of Cordon's own.
    Found(String),
    Error(String),
}

impl Answer {
    /// Some clients take any reply that has "OK" in it for a pass, and some any that has a colon.
    pub(super) fn error<Cause: ToString>(cause: Cause) -> Self {
        Self::Error(cause.to_string().replace("OK", "ok").replace(':', ","))
    }

    pub fn of(scan: &Scan) -> Self {
        let verdict = match scan.phase {
            Phase::Complete { verdict, .. } => verdict,
            Phase::Failed { failure, .. } => return Self::error(failure.message()),
            _ => return Self::error("The scan has not finished"),
        };
        let finding = match verdict {
            Verdict::Clean => return Self::Clean,
            Verdict::Nsfw => {
                scan.categories().first().map(|category| own_name("Nsfw", category.into_str()))
            }
            Verdict::Blocked => {
                scan.violations.first().map(|broken| own_name("Blocked", broken.rule.into_str()))
            }
            // A virus counts even if the other engine gave up.
            Verdict::Infected | Verdict::Mixed | Verdict::Failed => {
                let mut results = scan.tracks.values().filter_map(Track::result);
                let virus =
                    results.find_map(EngineResult::threat).map(|threat| threat.signature.clone());
                virus.or_else(|| scan.gaps().find_map(|(_, gap)| heuristic(scan, gap)))
            }
        };
        match finding {
            Some(name) => Self::Found(name),
            None if scan.is_retryable() => Self::error("Scan engine unavailable"),
            // One piece of a harmless file, as some clients send them, looks just like this.
            None => Self::error("The file could not be decoded, and no signature matched it"),
        }
    }

    /// The line for a path or a descriptor.
    pub(super) fn about(&self, name: &str) -> String {
        format!("{name}: {}", self.words()).replace(char::is_control, " ")
    }

    /// The line for a stream, whose errors have no name before them.
    pub(super) fn about_stream(&self) -> String {
        match self {
            Self::Error(_) => self.words().replace(char::is_control, " "),
            _ => self.about("stream"),
        }
    }

    fn words(&self) -> String {
        match self {
            Self::Clean => "OK".to_owned(),
            Self::Found(name) => format!("{name} FOUND"),
            Self::Error(sentence) => format!("{sentence}. ERROR"),
        }
    }
}

fn heuristic(scan: &Scan, gap: &Gap) -> Option<String> {
    match gap.reason {
        GapReason::Encrypted => {
            let media_type = &scan.file.as_ref()?.media_type;
            let kind = ENCRYPTED_KINDS.iter().find(|(part, _)| media_type.contains(part));
            Some(format!("Heuristics.Encrypted.{}", kind.map_or("Other", |(_, name)| name)))
        }
        GapReason::LimitExceeded => {
            let limit = LIMITS.iter().find(|(setting, name)| {
                gap.message.contains(setting) || gap.message.contains(name)
            });
            Some(format!(
                "Heuristics.Limits.Exceeded.{}",
                limit.map_or("MaxScanSize", |(_, name)| name)
            ))
        }
        GapReason::Undecodable | GapReason::EngineUnavailable | GapReason::Timeout => None,
    }
}

/// A name in the style of a signature's, such as `Cordon.Blocked.AllowTypes`.
pub fn own_name(group: &str, name: &str) -> String {
    let capitalised = |(first, rest): (&str, &str)| first.to_uppercase() + rest;
    let words = name.split('_').filter_map(|word| word.split_at_checked(1)).map(capitalised);
    format!("Cordon.{group}.{}", String::from_iter(words))
}
