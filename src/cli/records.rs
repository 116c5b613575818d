//! `cordon audit` and `cordon usage`.

use clap::Args;
use serde_json::{Value, json};

use super::account::account_id;
use super::admin_client::{AdminClient, encoded};
use super::output::{items, say, say_json, shown, table};

const MAX_PAGE: usize = 1000;

#[derive(Args)]
pub struct AuditArgs {
    /// Only this account's events, by its id or name
    #[arg(long)]
    account: Option<String>,
    /// Only those about this scan, key or other target
    #[arg(long, value_name = "ID")]
    target: Option<String>,
    /// The most events to show
    #[arg(long, default_value_t = 50)]
    limit: usize,
}

#[derive(Args)]
pub struct UsageArgs {
    /// [default: the current month, in UTC]
    #[arg(value_name = "YYYY-MM")]
    month: Option<String>,
    /// Print CSV, for a spreadsheet
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

pub fn audit(
    admin: &AdminClient,
    AuditArgs { account, target, limit }: AuditArgs,
    as_json: bool,
) -> anyhow::Result<()> {
    let account = account.map(|name| account_id(admin, &name)).transpose()?;
    let (mut events, mut cursor) = (Vec::new(), None);
    while events.len() < limit {
        let mut path = format!("/admin/audit?limit={}", MAX_PAGE.min(limit - events.len()));
        for (name, value) in [("account_id", &account), ("target", &target), ("cursor", &cursor)] {
            path.extend(value.as_ref().map(|value| format!("&{name}={}", encoded(value))));
        }
        let page = admin.get_json(&path)?;
        events.extend_from_slice(items(&page["events"]));
        cursor = page["next_cursor"].as_str().map(str::to_owned);
        if cursor.is_none() {
            break;
        }
    }
    if as_json {
        return say_json(&json!({"events": events, "next_cursor": cursor}));
    }
    let row = |event: &Value| {
        ["at", "actor", "action", "target", "detail"].map(|name| shown(&event[name]))
    };
    say(table(
        ["AT", "ACTOR", "ACTION", "TARGET", "DETAIL"],
        &Vec::from_iter(events.iter().map(row)),
    ))
}

pub fn usage(
    admin: &AdminClient,
    UsageArgs { month, csv }: UsageArgs,
    as_json: bool,
) -> anyhow::Result<()> {
    let mut path = format!("/admin/usage?format={}", if csv { "csv" } else { "json" });
    path.extend(month.map(|month| format!("&month={}", encoded(&month))));
    if csv {
        return say(admin.get(&path)?.read_to_string()?.trim_end_matches('\n'));
    }
    let usage = admin.get_json(&path)?;
    if as_json {
        return say_json(&usage);
    }
    let row = |account: &Value| {
        let [clean, infected, nsfw, mixed, blocked, failed] =
            ["clean", "infected", "nsfw", "mixed", "blocked", "failed"]
                .map(|name| shown(&account["verdicts"][name]));
        let [id, scans, name] = ["account_id", "scans", "name"].map(|name| shown(&account[name]));
        [id, scans, clean, infected, nsfw, mixed, blocked, failed, name]
    };
    let heading =
        ["ID", "SCANS", "CLEAN", "INFECTED", "NSFW", "MIXED", "BLOCKED", "FAILED", "NAME"];
    say(table(heading, &Vec::from_iter(items(&usage["accounts"]).iter().map(row))))
}
