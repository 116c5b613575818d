//! `cordon key`.

use clap::Subcommand;
use cordon_domain::Scope;
use serde_json::{Value, json};
use strum::VariantArray;

use super::account::{AccountArg, Show};
use super::admin_client::{AdminClient, encoded};
use super::one_of;
use super::output::{items, note, say, say_json, shown, table};

#[derive(Subcommand)]
pub enum KeyCommand {
    /// Print a new key. The account's other keys go on working
    Create {
        #[command(flatten)]
        which: AccountArg,
        /// A name for people to know it by
        name: String,
        /// What it may do, separated by commas
        #[arg(long, value_delimiter = ',', default_value = "scan,read,manage")]
        #[arg(value_parser = one_of(Scope::VARIANTS, Scope::into))]
        scopes: Vec<Scope>,
    },
    /// List an account's keys, with their last use
    List(AccountArg),
    /// Stop a key from working, at once
    Revoke {
        #[command(flatten)]
        which: AccountArg,
        /// Its id, `key_...`, as `cordon key list` shows it
        key_id: String,
    },
}

pub fn run(admin: &AdminClient, command: KeyCommand, as_json: bool) -> anyhow::Result<()> {
    let path = |which: AccountArg| which.path(admin).map(|account| format!("{account}/keys"));
    let (reply, show): (Value, Show) = match command {
        KeyCommand::Create { which, name, scopes } => (
            admin.send_json("POST", &path(which)?, &json!({"name": name, "scopes": scopes}))?,
            |reply| {
                note(format!("The key {} is shown only this once:", shown(&reply["key_id"])));
                say(shown(&reply["api_key"]))
            },
        ),
        KeyCommand::List(which) => (admin.get_json(&path(which)?)?, show_list),
        KeyCommand::Revoke { which, key_id } => {
            (admin.delete(&format!("{}/{}", path(which)?, encoded(&key_id)))?, |reply| {
                say(format!("Revoked {}.", shown(&reply["key_id"])))
            })
        }
    };
    if as_json { say_json(&reply) } else { show(&reply) }
}

fn show_list(list: &Value) -> anyhow::Result<()> {
    let row = |key: &Value| {
        let [id, prefix, used, name] =
            ["key_id", "prefix", "last_used_at", "name"].map(|name| shown(&key[name]));
        [
            id,
            prefix + "...",
            Vec::from_iter(items(&key["scopes"]).iter().map(shown)).join(","),
            used,
            name,
        ]
    };
    say(table(
        ["ID", "KEY", "SCOPES", "LAST USED", "NAME"],
        &Vec::from_iter(items(&list["keys"]).iter().map(row)),
    ))
}
