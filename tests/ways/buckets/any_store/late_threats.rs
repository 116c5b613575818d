//! Objects that turn out to be infected after they were published.

use super::*;
use crate::detection::{add_signatures, hash_signature, listen_for_threats, rule, until_found};

#[test]
fn a_later_signature_withdraws_a_published_object_with_one_event_across_a_kill() {
    let mut watch = Watch::start_versioned(&MOVING);
    let (receiver, hashed) = (listen_for_threats(&watch.account), unique_file());
    for (key, file) in [("hashed", &hashed[..]), ("harmless", b"a note"), ("ruled", b"a banana")] {
        watch.store.put(key, file);
    }
    watch.until_keys(&[], &["harmless", "hashed", "ruled"]);

    // The store is frozen, so the kill comes between the finding and the withdrawal.
    let frozen = watch.store.pause();
    add_signatures(&watch.server, "a.hdb", hash_signature("md5sum", "Later", &hashed));
    receiver.wait_for(1);
    watch.server.kill();
    drop(frozen);
    watch.server.launch();
    watch.until_keys(&["held/hashed"], &["harmless", "ruled"]);
    assert_eq!(watch.store.tags("uploads", "held/hashed")["cordon-verdict"], "infected");

    add_signatures(&watch.server, "a.yar", rule("Banana", "a banana"));
    until_found(&watch.server.account("pro"), "a banana");
    watch.account.send_json("POST", "/v1/rescans", &json!({})).expect(202);
    watch.until_keys(&["held/hashed", "held/ruled"], &["harmless"]);
    let ids = || {
        std::collections::BTreeSet::from_iter(
            receiver.deliveries().iter().map(|event| event.headers["webhook-id"].clone()),
        )
    };
    wait_until("the second event", || ids().len() == 2);
    watch.assert_at_rest(3);
    assert_eq!(ids().len(), 2);
}
