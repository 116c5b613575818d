//! From scores to rates at each threshold, and to a policy.

use cordon_domain::{NsfwPolicy, Rules};
use serde_json::json;

use crate::cli::output::{counted, table};

/// The normal quantile of a 95% interval.
const Z: f64 = 1.96;

/// How many of some files reach a threshold.
struct Rate {
    flagged: usize,
    total: usize,
}

impl Rate {
    fn at(threshold: f64, scores: &[f32]) -> Self {
        let flagged = scores.iter().filter(|score| **score >= threshold as f32).count();
        Self { flagged, total: scores.len() }
    }

    fn share(&self) -> f64 {
        self.flagged as f64 / self.total as f64
    }

    /// With Wilson's interval, which stays honest for a count of 0.
    fn shown(&self) -> String {
        let (share, total) = (self.share(), self.total as f64);
        let middle = share + Z * Z / (2.0 * total);
        let spread = Z * (share * (1.0 - share) / total + (Z / (2.0 * total)).powi(2)).sqrt();
        let percent = |bound: f64| (100.0 * bound / (1.0 + Z * Z / total)).clamp(0.0, 100.0);
        let (low, high) = (percent(middle - spread), percent(middle + spread));
        format!("{:.1}% ({low:.1} to {high:.1}), {} of {}", 100.0 * share, self.flagged, self.total)
    }
}

pub(super) fn describe(
    safe: &[f32],
    harmful: Option<&[f32]>,
    percent: f64,
    tile_threshold: Option<f64>,
) -> String {
    let thresholds = || (2..20).map(|step| f64::from(step * 5) / 100.0);
    let recall =
        |at: f64| harmful.map_or("not measured".into(), |scores| Rate::at(at, scores).shown());
    let row = |at: f64| [format!("{at:.2}"), Rate::at(at, safe).shown(), recall(at)];
    let rows: Vec<[String; 3]> = thresholds().map(row).collect();
    let mut text = format!(
        "{} and {}. The true rates lie within the brackets, with 95% confidence.\n\n{}\n\n",
        counted(safe.len(), "safe file"),
        counted(harmful.map_or(0, <[f32]>::len), "unsafe file"),
        table(["THRESHOLD", "FALSE ALARMS", "RECALL"], &rows).trim_end(),
    );
    let tolerated = percent / 100.0;
    let Some(chosen) = thresholds().find(|at| Rate::at(*at, safe).share() <= tolerated) else {
        return text + &format!("No threshold flags at most {percent}% of the safe files.");
    };
    if (safe.len() as f64) * tolerated < 3.0 {
        text += &format!(
            "These are too few safe files to show a rate of {percent}%: expect more false alarms.\n"
        );
    }
    let usual = cordon_domain::rounded_score(Rules::default().thresholds.explicit);
    let nsfw = NsfwPolicy {
        explicit_threshold: Some(Some(chosen.max(usual))),
        suggestive_threshold: Some(Some(chosen)),
        violence_threshold: Some(Some(chosen)),
        tiles: tile_threshold.map(|_| true),
        tile_threshold,
    };
    let policy = json!({ "nsfw": nsfw });
    text + &format!(
        "The strictest policy that flags at most {percent}% of these safe files:\n\n{policy}"
    )
}
