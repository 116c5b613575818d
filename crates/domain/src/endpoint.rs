//! An account's own webhooks, which hear of all its scans.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Policy, Scan, Verdict};

/// A notification's number has four bits for the endpoint.
pub const MAX_ENDPOINTS: usize = 16;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::VariantArray,
)]
pub enum EventKind {
    #[serde(rename = "scan.complete")]
    Complete,
    #[serde(rename = "scan.reviewed")]
    Reviewed,
    #[serde(rename = "scan.review_undone")]
    ReviewUndone,
    #[serde(rename = "scan.threat_found")]
    ThreatFound,
}

impl EventKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Complete => "scan.complete",
            Self::Reviewed => "scan.reviewed",
            Self::ReviewUndone => "scan.review_undone",
            Self::ThreatFound => "scan.threat_found",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Endpoint {
    /// In a request, the address gives it.
    #[serde(default)]
    pub name: String,
    pub url: String,
    pub events: Vec<EventKind>,
    /// Only scans with one of these verdicts. `infected` and `nsfw` also take `mixed`. It does not
    /// limit `scan.threat_found`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verdicts: Option<Vec<Verdict>>,
}

impl Endpoint {
    pub fn validate(&self) -> Result<(), &'static str> {
        match self {
            Self { name, .. } if !Policy::is_name(name) => {
                Err("name must be 1 to 64 of a-z, 0-9, _ and -")
            }
            Self { events, .. } if events.is_empty() => Err("events must name at least one event"),
            Self { verdicts: Some(none), .. } if none.is_empty() => {
                Err("verdicts must be left out, or name at least one")
            }
            _ => Ok(()),
        }
    }

    pub fn wants(&self, event: EventKind, scan: &Scan) -> bool {
        let verdict = scan.verdict().unwrap_or(Verdict::Failed);
        let covers = |wanted: &Verdict| {
            *wanted == verdict
                || (verdict == Verdict::Mixed
                    && matches!(wanted, Verdict::Infected | Verdict::Nsfw))
        };
        self.events.contains(&event)
            && (event == EventKind::ThreatFound
                || self.verdicts.as_ref().is_none_or(|list| list.iter().any(covers)))
    }
}
