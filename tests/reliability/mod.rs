//! Accepted means kept: restarts, overload, a failing disk and the stored data.

mod durability;
mod overload;
mod stored_data;
mod supervision;

use crate::support::*;

const VIRUS_ONLY: (&str, &str) = ("scan_types", r#"["virus"]"#);

#[track_caller]
fn assert_store_is_sound(server: &Server) {
    assert_eq!(server.admin().get("/admin/check").ok()["problems"], json!([]));
}

/// Returns the scan's id and its upload URL.
fn presign(account: &Client) -> (String, String) {
    let created = try_presign(account).ok();
    (text(&created["scan_id"]), text(&created["upload_url"]))
}

fn try_presign(account: &Client) -> Reply {
    // Nothing listens on this loopback port.
    account.send_json("POST", "/v1/scan", &json!({"webhook_url": "https://127.0.0.1:1/"}))
}
