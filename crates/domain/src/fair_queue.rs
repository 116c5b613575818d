//! A queue that serves its owners in turn.

use std::collections::{HashMap, VecDeque};
use std::hash::Hash;

use smart_default::SmartDefault;

/// First in, first out for each owner; round robin between owners. One owner's backlog
/// therefore delays another by at most one item a turn.
#[derive(Debug, SmartDefault)]
pub struct FairQueue<Owner, Item> {
    turns: VecDeque<Owner>,
    /// No queue here is empty, and each owner stands once in `turns`.
    queues: HashMap<Owner, VecDeque<Item>>,
    len: usize,
}

impl<Owner: Copy + Eq + Hash, Item> FairQueue<Owner, Item> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn push(&mut self, owner: Owner, item: Item) {
        let queue = self.queues.entry(owner).or_default();
        if queue.is_empty() {
            self.turns.push_back(owner);
        }
        queue.push_back(item);
        self.len += 1;
    }

    /// Takes the oldest item of the first owner in line that `may_take` accepts. Owners that
    /// are passed over keep their place.
    pub fn pop(&mut self, may_take: impl Fn(Owner) -> bool) -> Option<(Owner, Item)> {
        let place = self.turns.iter().position(|owner| may_take(*owner))?;
        let owner = self.turns.remove(place)?;
        let queue = self.queues.get_mut(&owner)?;
        let item = queue.pop_front()?;
        if queue.is_empty() {
            self.queues.remove(&owner);
        } else {
            self.turns.push_back(owner);
        }
        self.len -= 1;
        Some((owner, item))
    }
}
