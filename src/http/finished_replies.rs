//! The replies to the latest polls of finished scans. Such a reply never changes, and making it
//! takes a sixth of a poll's time.

use std::cell::RefCell;
use std::collections::HashMap;

use bytes::Bytes;
use cordon_domain::ScanKey;

/// For each HTTP thread.
const MAX_REPLIES: usize = 256;

thread_local!(static REPLIES: RefCell<HashMap<ScanKey, Bytes>> = RefCell::default());

/// The scan may have been deleted since.
pub(super) fn recall(key: ScanKey) -> Option<Bytes> {
    REPLIES.with_borrow(|replies| replies.get(&key).cloned())
}

pub(super) fn remember(key: ScanKey, reply: Bytes) {
    REPLIES.with_borrow_mut(|replies| {
        if replies.len() == MAX_REPLIES {
            replies.clear();
        }
        replies.insert(key, reply);
    });
}
