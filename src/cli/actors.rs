//! `cordon actors`.

use std::collections::{HashMap, HashSet};

use clap::builder::PossibleValuesParser;
use clap::{Args, Subcommand};
use cordon_actors::ActorKind;
use cordon_domain::EngineKind;
use serde_json::Value;

use super::admin_client::{AdminClient, encoded};
use super::output::{fields, items, note, say, say_json, shown, table};

const DEFAULT_LIMIT: u16 = 500;

#[derive(Subcommand)]
pub enum ActorsCommand {
    /// Show every actor under its supervisor [the default]
    Tree(Filter),
    /// Show one actor's work, last error and recent states
    Show {
        /// As the tree shows it. A scan's actor has the scan's id
        id: String,
    },
    /// End an actor as a crash would. Its supervisor rebuilds it, and no accepted scan is lost
    Restart {
        /// As the tree shows it. A scan's actor has the scan's id
        id: String,
    },
}

#[derive(Args)]
pub struct Filter {
    /// Only actors of this kind
    #[arg(long, value_parser = PossibleValuesParser::new(kind_names()))]
    kind: Option<String>,
    /// Only actors in this state
    #[arg(long)]
    state: Option<String>,
    /// The most to show. Long-lived actors come first, then scans from the oldest
    #[arg(long, default_value_t = DEFAULT_LIMIT, value_parser = clap::value_parser!(u16).range(1..=5000))]
    limit: u16,
}

pub fn run(
    admin: &AdminClient,
    command: Option<ActorsCommand>,
    as_json: bool,
) -> anyhow::Result<()> {
    let everything = Filter { kind: None, state: None, limit: DEFAULT_LIMIT };
    let actor = match command.unwrap_or(ActorsCommand::Tree(everything)) {
        ActorsCommand::Tree(Filter { kind, state, limit }) => {
            let mut path = format!("/admin/actors?limit={limit}");
            path.extend(kind.map(|kind| format!("&kind={kind}")));
            path.extend(state.map(|state| format!("&state={}", encoded(&state))));
            let page = admin.get_json(&path)?;
            return if as_json { say_json(&page) } else { show_tree(&page) };
        }
        ActorsCommand::Show { id } => {
            let actor = admin.get_json(&format!("/admin/actors/{}", encoded(&id)));
            // A scan outlasts its actor.
            if let Some(Ok(scan)) =
                (!as_json).then(|| admin.get_json(&format!("/admin/scans/{}", encoded(&id))))
            {
                let names = [
                    ("Account", "account_id"),
                    ("Name", "account_name"),
                    ("Status", "status"),
                    ("Verdict", "verdict"),
                    ("Ended", "finished_at"),
                ];
                say(fields(&names.map(|(title, name)| (title, shown(&scan[name])))))?;
                if actor.is_err() {
                    return Ok(());
                }
            }
            actor?
        }
        ActorsCommand::Restart { id } => {
            admin.post(&format!("/admin/actors/{}/restart", encoded(&id)))?
        }
    };
    if as_json { say_json(&actor) } else { show_actor(&actor) }
}

/// Actors by their supervisor's id.
type Children<'a> = HashMap<Option<&'a str>, Vec<&'a Value>>;

fn show_tree(page: &Value) -> anyhow::Result<()> {
    let actors = items(&page["actors"]);
    let listed: HashSet<&str> = actors.iter().filter_map(|actor| actor["id"].as_str()).collect();
    let mut children = Children::new();
    for actor in actors {
        // An actor whose supervisor was filtered out stands at the top.
        let parent = actor["parent"].as_str().filter(|id| listed.contains(id));
        children.entry(parent).or_default().push(actor);
    }
    let mut rows = Vec::new();
    add_rows(&mut rows, &mut children, None, "");
    say(table(["ACTOR", "STATE", "QUEUE", "RESTARTS", "WORK"], &rows))?;
    if !page["next_offset"].is_null() {
        let total = shown(&page["total"]);
        note(format!("{} of {total} actors shown; see `cordon actors tree --help`.", rows.len()));
    }
    Ok(())
}

fn add_rows<'a>(
    rows: &mut Vec<[String; 5]>,
    children: &mut Children<'a>,
    parent: Option<&'a str>,
    indent: &str,
) {
    let siblings = children.remove(&parent).unwrap_or_default();
    for (index, actor) in siblings.iter().enumerate() {
        let (branch, below) = match parent {
            None => ("", ""),
            Some(_) if index + 1 == siblings.len() => ("└─ ", "   "),
            Some(_) => ("├─ ", "│  "),
        };
        let [id, state, queue, restarts] =
            ["id", "state", "queue_depth", "restarts"].map(|name| shown(&actor[name]));
        let work = activity(&actor["current_work"]);
        rows.push([format!("{indent}{branch}{id}"), state, queue, restarts, work]);
        add_rows(rows, children, actor["id"].as_str(), &format!("{indent}{below}"));
    }
}

fn show_actor(actor: &Value) -> anyhow::Result<()> {
    say(fields(&[
        ("Actor", shown(&actor["id"])),
        ("Kind", shown(&actor["kind"])),
        ("Supervisor", shown(&actor["parent"])),
        ("State", shown(&actor["state"])),
        ("Queue", shown(&actor["queue_depth"])),
        ("Work", activity(&actor["current_work"])),
        ("Restarts", shown(&actor["restarts"])),
        ("Last error", activity(&actor["last_error"])),
    ]))?;
    let row = |change: &Value| [shown(&change["at"]), shown(&change["state"])];
    let rows: Vec<_> = items(&actor["transitions"]).iter().map(row).collect();
    say(format!("\n{}", table(["SINCE", "STATE"], &rows)))
}

fn activity(activity: &Value) -> String {
    let age = match activity["age_ms"].as_u64() {
        None => return "-".into(),
        Some(ms @ ..2_000) => format!("{ms} ms"),
        Some(ms @ ..120_000) => format!("{} s", ms / 1_000),
        Some(ms @ ..7_200_000) => format!("{} min", ms / 60_000),
        Some(ms) => format!("{} h", ms / 3_600_000),
    };
    format!("{} ({age})", shown(&activity["description"]))
}

/// clap wants names that last as long as the program.
fn kind_names() -> impl Iterator<Item = &'static str> {
    ActorKind::all(&EngineKind::OPTIONAL).into_iter().map(|kind| &*kind.to_string().leak())
}
