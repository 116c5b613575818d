//! One webhook's retries.

use std::time::Duration;

use cordon_domain::{
    Attempt, Delivery, MAX_LOGGED_ATTEMPTS, RetrySchedule, Timestamp, WebhookState,
};
use proptest::prelude::*;

use crate::seeded;

const DELAYS_SECS: [u64; 3] = [10, 60, 300];

fn attempt(at: Timestamp, status: Option<u16>) -> Attempt {
    Attempt { at, duration_ms: 0, status, error: None }
}

fn statuses() -> impl Strategy<Value = Option<u16>> {
    prop::option::of(prop::sample::select(vec![199, 200, 299, 300, 302, 404, 429, 500]))
}

proptest! {
    #![proptest_config(seeded(500))]

    /// Each round is the first delivery or a redelivery, with the answer to each possible attempt.
    #[test]
    fn a_round_ends_at_a_2xx_or_after_three_retries(
        rounds in prop::collection::vec(prop::array::uniform4(statuses()), 1..12), jitter in 0.0..=1.0_f64,
    ) {
        let schedule = RetrySchedule { delays: DELAYS_SECS.map(Duration::from_secs).into() };
        let (mut delivery, mut log) = (Delivery::new(Timestamp(0)), Vec::new());
        for answers in rounds {
            let mut made: usize = 0;
            while let Some(now) = delivery.due_at() {
                let retry_at = schedule.delay_after(delivery.failures(), jitter).map(|delay| now + delay);
                log.push(attempt(now, answers[made]));
                delivery.record(delivery.turn, attempt(now, answers[made]), retry_at);
                if let Some(next) = delivery.due_at() {
                    prop_assert!((DELAYS_SECS[made] * 1000..=DELAYS_SECS[made] * 1100).contains(&(next.0 - now.0)));
                }
                made += 1;
            }
            let expected = match answers.iter().position(|status| matches!(status, Some(200..=299))) {
                Some(index) => (WebhookState::Delivered, index + 1),
                None => (WebhookState::Failed, 4),
            };
            prop_assert_eq!((delivery.state(), made), expected);
            prop_assert_eq!(&delivery.attempts, &log[log.len().saturating_sub(MAX_LOGGED_ATTEMPTS)..]);
            delivery.redeliver(Timestamp(0));
        }
    }

    #[test]
    fn an_attempt_under_way_does_not_undo_a_redelivery(status in statuses(), retry_at: Option<u64>) {
        let mut delivery = Delivery::new(Timestamp(0));
        let turn: u32 = delivery.turn;
        delivery.redeliver(Timestamp(5));
        delivery.record(turn, attempt(Timestamp(0), status), retry_at.map(Timestamp));
        prop_assert_eq!((delivery.due_at(), delivery.failures(), delivery.attempts.len()), (Some(Timestamp(5)), 0, 1));
    }
}
