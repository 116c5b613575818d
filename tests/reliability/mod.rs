//! Accepted means kept: restarts, overload, a failing disk and the stored data.

mod damage;
mod durability;
mod failing_disk;
mod overload;
mod stored_data;
mod supervision;
mod sync_order;
mod temp_folder;

use std::path::PathBuf;
use std::process::Command;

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

/// `cordon serve` with this server's settings, as the last arguments of another program.
pub fn serve_under(server: &Server, wrapper: &[&str]) -> Command {
    let serve = server.command(&["serve"]);
    let mut command = Command::new(wrapper[0]);
    command.args(&wrapper[1..]).arg(serve.get_program()).args(serve.get_args());
    command.envs(serve.get_envs().filter_map(|(name, value)| Some((name, value?))));
    command.current_dir(server.dir.path());
    command
}

/// The disk is in a mount namespace of its own, which needs no privileges and leaves no trace.
fn launch_with_small_disk(server: &mut Server, folder: &str, options: &str) {
    let mount =
        format!(r#"mkdir {folder} && mount -t tmpfs -o {options} tmpfs {folder} && exec "$@""#);
    let unshare: &[&str] =
        if rustix::process::geteuid().is_root() { &["unshare", "-m"] } else { &["unshare", "-mr"] };
    server.launch_command(serve_under(server, &[unshare, &["sh", "-c", &mount, "sh"]].concat()));
}

fn from_outside(server: &Server, folder: &str) -> PathBuf {
    format!("/proc/{}/root{}", server.pid(), server.dir.path().join(folder).display()).into()
}
