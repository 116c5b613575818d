//! The move state machine, under every outcome of every step.

use cordon_domain::*;
use strum::VariantArray;

/// Follows every path from `progress`. `confirmed` is where the store has confirmed a copy.
fn explore(
    progress: Move,
    goal: MoveGoal,
    confirmed: Option<Place>,
    has_looked_in_clean: bool,
    steps: u32,
) {
    assert!(steps < 16, "{progress:?} does not end");
    let must_leave_clean =
        goal.has_clean && goal.verdict != Verdict::Clean && progress.changed.is_some();
    let outcomes = match progress.step {
        MoveStep::Done => return assert!(has_looked_in_clean || !must_leave_clean, "{goal:?}"),
        MoveStep::Remove { from, copy } => {
            assert!(confirmed == Some(copy) && from != copy, "{progress:?} after {confirmed:?}");
            &[StepOutcome::Done, StepOutcome::Absent, StepOutcome::Impossible][..]
        }
        MoveStep::Copy { from: Place::Watched, to: Place::Watched } => {
            &[StepOutcome::Done, StepOutcome::Absent]
        }
        MoveStep::Copy { to, .. } => {
            assert!(to != Place::Clean || goal.verdict == Verdict::Clean, "{goal:?}");
            &[StepOutcome::Done, StepOutcome::Absent, StepOutcome::Impossible]
        }
        MoveStep::Tag => &[StepOutcome::Done, StepOutcome::Impossible],
    };
    for &outcome in outcomes {
        let Some(next) = progress.after(outcome, goal) else { continue };
        let (confirmed, is_clear) = match (progress.step, outcome) {
            (MoveStep::Copy { to, .. }, StepOutcome::Done) => (Some(to), false),
            (MoveStep::Copy { from, .. }, StepOutcome::Absent)
            | (MoveStep::Remove { from, .. }, _) => {
                (confirmed, from == Place::Clean && outcome != StepOutcome::Impossible)
            }
            _ => (confirmed, false),
        };
        explore(next, goal, confirmed, has_looked_in_clean || is_clear, steps + 1);
    }
}

#[test]
fn every_move_ends_removes_nothing_without_a_copy_and_leaves_only_the_publishable_in_clean() {
    for &verdict in Verdict::VARIANTS {
        for (has_clean, has_quarantine) in
            [(false, false), (false, true), (true, false), (true, true)]
        {
            for changed in [None, Some(ChangedAnswer { copy: None, verdict, file: Hash([0; 32]) })]
            {
                let goal = MoveGoal { verdict, has_clean, has_quarantine };
                explore(Move { changed, ..Move::default() }, goal, None, false, 0);
            }
        }
    }
}
