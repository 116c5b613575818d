//! What each threshold would have done to the files that the account's moderators have reviewed.

use cordon_actors::DecidedFile;
use cordon_domain::{EngineKind, Evidence, Policy, Rules, Ruling, Thresholds, rounded_score};
use maud::{Markup, html};
use strum::VariantArray;

use crate::dashboard::access::SignedIn;
use crate::dashboard::format::{count, plural};
use crate::dashboard::layout;
use crate::dashboard::problem::Problem;

const MAX_FILES: usize = 1000;
const SCORES: [f64; 11] = [0.3, 0.4, 0.5, 0.55, 0.6, 0.65, 0.7, 0.75, 0.8, 0.85, 0.9];

#[derive(Clone, Copy, strum::Display, strum::EnumString, strum::VariantArray)]
enum Kind {
    #[strum(serialize = "Sexual content")]
    Sexual,
    Violence,
}

impl Kind {
    /// The score from which a picture of this kind is flagged.
    fn threshold(self, thresholds: Thresholds) -> f32 {
        match self {
            Self::Sexual => thresholds.suggestive.min(thresholds.explicit),
            Self::Violence => thresholds.violence,
        }
    }

    fn set(self, mut policy: Policy, server: Rules, score: f64) -> Policy {
        let Thresholds { explicit, suggestive, .. } = policy.over(server).thresholds;
        let (nsfw, chosen) = (policy.nsfw.get_or_insert_default(), Some(Some(score)));
        match self {
            Self::Violence => nsfw.violence_threshold = chosen,
            // An owner who turned this category off does not want it back.
            Self::Sexual if suggestive == Thresholds::NEVER => nsfw.explicit_threshold = chosen,
            Self::Sexual if explicit < score as f32 => {
                (nsfw.suggestive_threshold, nsfw.explicit_threshold) = (chosen, chosen);
            }
            Self::Sexual => nsfw.suggestive_threshold = chosen,
        }
        policy
    }
}

/// `choice` is the value of the button that was pressed, if it was one of the table's.
pub(super) fn apply(policy: Policy, server: Rules, choice: &str) -> Policy {
    let parse =
        |(kind, score): (&str, &str)| Some((kind.parse::<Kind>().ok()?, score.parse().ok()?));
    match choice.split_once(':').and_then(parse) {
        Some((kind, score)) => kind.set(policy, server, score),
        None => policy,
    }
}

fn scores_of(file: &DecidedFile) -> Option<&Evidence> {
    let result = file.scan.as_ref()?.track(EngineKind::NSFW).result()?;
    (result.pictures()?.classified > 0).then_some(&result.evidence)
}

pub(super) async fn card(user: &SignedIn, policy: &Policy) -> Result<Markup, Problem> {
    let (cordon, has_scores) = (&user.state.cordon, |file: &DecidedFile| scores_of(file).is_some());
    let (files, _) = cordon.decided_files(user.account.id, None, MAX_FILES, has_scores).await?;
    let [allowed, blocked] = [Ruling::Allow, Ruling::Block].map(|ruling| {
        let ruled = files.iter().filter(|file| file.decision.review.ruling == ruling);
        Vec::from_iter(ruled.filter_map(scores_of))
    });
    let row = |kind: Kind, score: f64, is_current: bool| {
        let rules = kind.set(policy.clone(), cordon.rules(), score).over(cordon.rules());
        let flagged = |files: &[&Evidence]| {
            files.iter().filter(|scores| !rules.judge(scores).is_empty()).count()
        };
        html! {
            tr aria-current=[is_current.then_some("true")] {
                td { (format!("{score:.2}")) }
                td { (count(flagged(&allowed) as u64)) }
                td { (count((blocked.len() - flagged(&blocked)) as u64)) }
                td {
                    @if is_current { span.muted { "Now" } }
                    @else { button.small name="threshold" value={ (kind) ":" (score) } { "Save with this" } }
                }
            }
        }
    };
    let table = |kind: Kind| {
        let current = rounded_score(kind.threshold(policy.over(cordon.rules()).thresholds));
        let mut scores =
            Vec::from_iter(SCORES.into_iter().chain(Some(current).filter(|now| *now <= 1.0)));
        scores.sort_by(f64::total_cmp);
        scores.dedup();
        let rows = html! { @for score in scores { (row(kind, score, score == current)) } };
        layout::table(
            &kind.to_string(),
            &["Threshold", "Allowed, but flagged", "Blocked, but let through", ""],
            rows,
        )
    };
    Ok(html! {
        section #thresholds .card.stack {
            h2 { "Learn from your reviews" }
            @if files.is_empty() {
                p.muted { "Once your moderators have allowed or blocked some pictures, this shows what each threshold would have done to them." }
            } @else {
                p {
                    "Your moderators allowed " (plural(allowed.len() as u64, "file")) " with pictures, and blocked "
                    (count(blocked.len() as u64)) ". Each row shows what this policy would have done to them with one threshold changed."
                }
                div.halves { @for kind in Kind::VARIANTS { div.stack { h3 { (kind) } (table(*kind)) } } }
            }
            p.muted.fine {
                "Files that nobody reviewed tell nothing about misses: a harmful picture with a low score never reached "
                "the queue. Nor does this show how many more files a lower threshold would flag. It uses the stored scores "
                "of the last " (count(MAX_FILES as u64)) " reviewed files, and no pictures."
            }
        }
    })
}
