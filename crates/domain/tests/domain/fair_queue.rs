//! The queue that serves accounts in turn.

use std::collections::VecDeque;

use cordon_domain::FairQueue;
use proptest::prelude::*;

use crate::seeded;

const OWNERS: usize = 4;

#[derive(Clone, Copy, Debug)]
enum Action {
    Push(usize),
    Pop { blocked: Option<usize> },
}

fn actions() -> impl Strategy<Value = Action> {
    prop_oneof![
        3 => Just(Action::Push(0)),
        3 => (0..OWNERS).prop_map(Action::Push),
        5 => prop::option::of(0..OWNERS).prop_map(|blocked| Action::Pop { blocked }),
    ]
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn each_owner_keeps_its_order_and_nobody_overtakes_it_twice(actions in prop::collection::vec(actions(), 0..150)) {
        let mut queue: FairQueue<usize, usize> = FairQueue::default();
        let mut waiting: [VecDeque<usize>; OWNERS] = Default::default();
        let mut overtaken_by: [Vec<usize>; OWNERS] = Default::default();
        for (item, action) in actions.into_iter().enumerate() {
            match action {
                Action::Push(owner) => {
                    queue.push(owner, item);
                    waiting[owner].push_back(item);
                }
                Action::Pop { blocked } => {
                    let eligible: Vec<usize> =
                        (0..OWNERS).filter(|owner| Some(*owner) != blocked && !waiting[*owner].is_empty()).collect();
                    let Some((served, item)) = queue.pop(|owner| Some(owner) != blocked) else {
                        prop_assert!(eligible.is_empty());
                        continue;
                    };
                    prop_assert!(eligible.contains(&served));
                    prop_assert_eq!(waiting[served].pop_front(), Some(item));
                    for owner in eligible {
                        prop_assert!(!overtaken_by[owner].contains(&served));
                        overtaken_by[owner].push(served);
                    }
                    overtaken_by[served].clear();
                }
            }
            prop_assert_eq!(queue.len(), waiting.iter().map(VecDeque::len).sum::<usize>());
        }
    }
}
