//! `cordon account`.

use anyhow::bail;
use clap::{ArgGroup, Subcommand};
use cordon_domain::{AccountId, Plan, Role};
use serde_json::{Map, Value, json};
use strum::VariantArray;

use super::admin_client::{AdminClient, encoded};
use super::one_of;
use super::output::{fields, items, note, printable, say, say_json, shown, table};

#[derive(Subcommand)]
pub enum AccountCommand {
    /// Create an account, and print its API key and webhook secret
    Create {
        /// A name for people to know it by
        name: String,
        /// Sets the quota. Only `free` refuses scans beyond it
        #[arg(long, default_value = "pro", value_parser = one_of(Plan::VARIANTS, Plan::into))]
        plan: Plan,
        /// Scans a period, in place of the plan's
        #[arg(long, value_name = "SCANS")]
        quota: Option<u64>,
    },
    /// List the accounts, with their usage in the current period
    List,
    /// Show one account, with its usage in every period
    Show(AccountArg),
    /// Change an account's name, plan or quota
    #[command(group(ArgGroup::new("change").required(true).multiple(true)))]
    Update {
        #[command(flatten)]
        which: AccountArg,
        /// The new name
        #[arg(long, group = "change")]
        name: Option<String>,
        /// An upgrade applies at once, a downgrade when the period ends
        #[arg(long, group = "change", value_parser = one_of(Plan::VARIANTS, Plan::into))]
        plan: Option<Plan>,
        /// Scans a period, in place of the plan's
        #[arg(long, group = "change", value_name = "SCANS")]
        quota: Option<u64>,
        /// Return to the plan's own quota
        #[arg(long, group = "change", conflicts_with = "quota")]
        plan_quota: bool,
    },
    /// Stop an account's keys, upload URLs and dashboard logins from working
    Disable(AccountArg),
    /// Undo `disable`
    Enable(AccountArg),
    /// Erase an account, with its scans, held files, keys, logins and usage
    Delete {
        #[command(flatten)]
        which: AccountArg,
        /// Go on although it cannot be undone
        #[arg(long, required = true)]
        yes: bool,
    },
    /// Replace the default API key. The old one stops working at once
    RegenerateKey(AccountArg),
    /// Print a new webhook secret. Webhooks are signed with both for 24 hours
    RotateSecret(AccountArg),
    /// Print a one-time link that sets the first owner's dashboard login, or adds another
    Invite {
        #[command(flatten)]
        which: AccountArg,
        /// Invite one more person, with this role
        #[arg(long, value_parser = one_of(Role::VARIANTS, Role::into))]
        role: Option<Role>,
    },
}

#[derive(clap::Args)]
pub struct AccountArg {
    /// The account's id, or its name if no other account has it
    account: String,
}

impl AccountArg {
    pub(super) fn path(&self, admin: &AdminClient) -> anyhow::Result<String> {
        Ok(format!("/admin/accounts/{}", encoded(&account_id(admin, &self.account)?)))
    }
}

pub(super) fn account_id(admin: &AdminClient, id_or_name: &str) -> anyhow::Result<String> {
    if AccountId::parse(id_or_name).is_some() {
        return Ok(id_or_name.to_owned());
    }
    let list = admin.get_json("/admin/accounts")?;
    let named = items(&list["accounts"]).iter().filter(|one| one["name"] == id_or_name);
    let ids: Vec<String> = named.map(|account| shown(&account["account_id"])).collect();
    let name = printable(id_or_name);
    match ids.as_slice() {
        [id] => Ok(id.clone()),
        [] => bail!("no account has the id or name \"{name}\"; see `cordon account list`"),
        _ => bail!("several accounts are named \"{name}\"; give one of {}", ids.join(", ")),
    }
}

pub(super) type Show = fn(&Value) -> anyhow::Result<()>;

pub fn run(admin: &AdminClient, command: AccountCommand, as_json: bool) -> anyhow::Result<()> {
    let change =
        |which: AccountArg, body: Value| admin.send_json("PATCH", &which.path(admin)?, &body);
    let act =
        |which: AccountArg, action: &str| admin.post(&format!("{}/{action}", which.path(admin)?));
    let (reply, show): (Value, Show) = match command {
        AccountCommand::Create { name, plan, quota } => {
            let body: Value = json!({"name": name, "plan": plan, "quota": quota});
            (admin.send_json("POST", "/admin/accounts", &body)?, show_created)
        }
        AccountCommand::List => (admin.get_json("/admin/accounts")?, show_list),
        AccountCommand::Show(which) => (admin.get_json(&which.path(admin)?)?, show_account),
        AccountCommand::Update { which, name, plan, quota, plan_quota } => {
            let mut body = Map::new();
            body.extend(name.map(|name| ("name".into(), json!(name))));
            body.extend(plan.map(|plan| ("plan".into(), json!(plan))));
            body.extend((plan_quota || quota.is_some()).then(|| ("quota".into(), json!(quota))));
            (change(which, body.into())?, show_account)
        }
        AccountCommand::Disable(which) => (change(which, json!({"disabled": true}))?, show_account),
        AccountCommand::Enable(which) => (change(which, json!({"disabled": false}))?, show_account),
        AccountCommand::Delete { which, .. } => (admin.delete(&which.path(admin)?)?, |reply| {
            say(format!("Erased {}.", shown(&reply["account_id"])))
        }),
        AccountCommand::RegenerateKey(which) => (act(which, "regenerate-key")?, |reply| {
            note("The old key no longer works. The new one is shown only this once:");
            say(shown(&reply["api_key"]))
        }),
        AccountCommand::RotateSecret(which) => (act(which, "rotate-webhook-secret")?, |reply| {
            note("For 24 hours, webhooks are signed with both the old secret and this one:");
            say(shown(&reply["webhook_secret"]))
        }),
        AccountCommand::Invite { which, role } => (
            admin.send_json(
                "POST",
                &format!("{}/invite", which.path(admin)?),
                &json!({"role": role}),
            )?,
            |reply| {
                if reply["account_disabled"] == true {
                    note(
                        "This account is disabled, so the link will not work until you enable it.",
                    );
                }
                note(format!("This link works once, until {}:", shown(&reply["expires_at"])));
                say(shown(&reply["url"]))
            },
        ),
    };
    if as_json { say_json(&reply) } else { show(&reply) }
}

fn show_created(created: &Value) -> anyhow::Result<()> {
    say(fields(&[
        ("Account", shown(&created["account_id"])),
        ("API key", shown(&created["api_key"])),
        ("Webhook secret", shown(&created["webhook_secret"])),
    ]))?;
    note("\nThe key is shown only this once.");
    Ok(())
}

fn show_list(list: &Value) -> anyhow::Result<()> {
    if list["accounts"][0]["unbilled"] == true {
        let row = |account: &Value| {
            [shown(&account["account_id"]), state(account), shown(&account["name"])]
        };
        return say(table(
            ["ID", "STATE", "NAME"],
            &Vec::from_iter(items(&list["accounts"]).iter().map(row)),
        ));
    }
    let row = |account: &Value| {
        let period = &account["periods"][0];
        [
            shown(&account["account_id"]),
            shown(&account["plan"]),
            shown(&period["scans_used"]),
            shown(&account["quota"]),
            overage_cost(period),
            state(account),
            shown(&account["name"]),
        ]
    };
    let rows: Vec<_> = items(&list["accounts"]).iter().map(row).collect();
    say(table(["ID", "PLAN", "USED", "QUOTA", "OVERAGE", "STATE", "NAME"], &rows))
}

fn show_account(account: &Value) -> anyhow::Result<()> {
    let field = |name: &str| shown(&account[name]);
    let mut plan = field("plan");
    if !account["pending_plan"].is_null() {
        plan += &format!(", then {} when the period ends", field("pending_plan"));
    }
    let source = if account["quota_override"].is_null() { "the plan's" } else { "its own" };
    let mut facts = vec![
        ("Account", field("account_id")),
        ("Name", field("name")),
        ("State", state(account)),
        ("Plan", plan),
        ("Quota", format!("{} ({source})", field("quota"))),
        (
            "API key",
            match account["key_revoked"] == true {
                true => "The default key is revoked: see `cordon key list`".into(),
                false => format!("{}..., made {}", field("key_prefix"), field("key_created_at")),
            },
        ),
        ("Login", field("email")),
        ("Created", field("created_at")),
    ];
    if account["unbilled"] == true {
        facts.retain(|(name, _)| !["Plan", "Quota"].contains(name));
        return say(fields(&facts));
    }
    say(fields(&facts))?;
    if !account["quota_override"].is_null() && account["plan"] != "free" {
        note(
            "Its own quota outlasts any plan, and scans beyond it are overage. `update --plan-quota` removes it.",
        );
    }
    let row = |period: &Value| {
        let [starts, ends, plan, used, quota, over] =
            ["period_starts", "period_ends", "plan", "scans_used", "scans_quota", "overage_scans"]
                .map(|name| shown(&period[name]));
        [starts, ends, plan, used, quota, over, overage_cost(period)]
    };
    let rows: Vec<_> = items(&account["periods"]).iter().map(row).collect();
    say(format!("\n{}", table(["FROM", "UNTIL", "PLAN", "USED", "QUOTA", "OVER", "COST"], &rows)))
}

fn state(account: &Value) -> String {
    if account["disabled"] == true { "disabled" } else { "active" }.into()
}

fn overage_cost(period: &Value) -> String {
    let cents = period["overage_cents"].as_u64().unwrap_or(0);
    format!("${}.{:02}", cents / 100, cents % 100)
}
