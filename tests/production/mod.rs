//! The promises under the conditions of a real deployment: updates, little memory, a hostile network.

mod memory;
mod network;
mod signatures;

use crate::support::*;

fn gap_reasons(account: &Client, scan: &Value) -> Vec<String> {
    let report = account.report(&text(&scan["scan_id"]));
    report["gaps"].as_array().unwrap().iter().map(|gap| text(&gap["reason"])).collect()
}

fn doctor(server: &Server) -> String {
    String::from_utf8(server.command(&["doctor"]).output().unwrap().stdout).unwrap()
}
