//! The command line.

mod account;
mod actors;
mod admin_client;
mod calibrate;
mod client;
mod data;
mod doctor;
mod health;
mod keys;
mod output;
mod records;
mod scan;
mod settings;
mod signatures;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, CommandFactory, Parser, Subcommand, ValueHint};

use self::admin_client::{AdminClient, local_settings};
use self::output::{OutputClosed, note, printable, say};
use crate::config::Config;
use crate::server::Greeting;

/// The exit code of any failure. 1 is kept for a finding.
const FAILURE: u8 = 2;

const FIRST_STEPS: &str = "\
First steps:
  cordon doctor    See whether this host has what the server needs
  cordon serve     The first start prints an API key, and a curl line that scans a file";

const SERVE_HELP: &str = "\
Any setting can be given as CORDON_<SECTION>__<KEY>, such as CORDON_SERVER__LISTEN=0.0.0.0:8443.
`cordon config --example` lists them all.";

const SCAN_HELP: &str = "\
Environment:
  CORDON_API_KEY  An account's key
  CORDON_URL      The server [default: https://127.0.0.1:8443]
  CORDON_CA_FILE  A PEM file with the server's certificate or its issuer, if it is not a public one

Exit codes:
  0  Every file is clean
  1  Something was found or blocked, and every file got a verdict
  2  A file could not be read or judged, or the command failed

Examples:
  cordon scan photo.jpg uploads/
  cordon scan --policy avatars me.png
  cordon scan --types virus --quiet --json /srv/files";

const ADMIN_HELP: &str = "\
On the server's host, the address and the admin token come from its settings. From elsewhere, set
CORDON_URL, CORDON_ADMIN__TOKEN and, for a certificate that is not a public one, CORDON_CA_FILE.";

const COMPLETIONS_HELP: &str = "\
Examples:
  cordon completions bash > ~/.local/share/bash-completion/completions/cordon
  cordon completions zsh > \"${fpath[1]}/_cordon\"
  cordon completions fish > ~/.config/fish/completions/cordon.fish";

/// Checks uploads for viruses and NSFW content
#[derive(Parser)]
#[command(name = "cordon", version, after_help = FIRST_STEPS)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the service
    #[command(after_help = SERVE_HELP)]
    Serve {
        #[command(flatten)]
        config: ConfigArgs,
        /// Print a working curl line at every start, by keeping the first API key in data_dir
        #[arg(long)]
        trial: bool,
        /// Print no key or link at the first start, for when standard output is a log
        #[arg(long, conflicts_with = "trial")]
        no_secrets: bool,
    },
    /// Send files and folders to a server, and show the verdicts
    #[command(after_help = SCAN_HELP)]
    Scan(scan::ScanArgs),
    /// Score your own pictures, to choose thresholds; needs the model, and no server
    Calibrate(calibrate::CalibrateArgs),
    /// Try YARA rules and ClamAV signatures before they go live
    Signatures {
        #[command(subcommand)]
        command: SignaturesCommand,
        #[command(flatten)]
        config: ConfigArgs,
    },
    /// Create, inspect and change accounts and their keys
    #[command(after_help = ADMIN_HELP)]
    Account {
        #[command(subcommand)]
        command: account::AccountCommand,
        #[command(flatten)]
        admin: AdminArgs,
    },
    /// Add, list and revoke an account's API keys
    #[command(after_help = ADMIN_HELP)]
    Key {
        #[command(subcommand)]
        command: keys::KeyCommand,
        #[command(flatten)]
        admin: AdminArgs,
    },
    /// Show who changed what, newest first
    #[command(after_help = ADMIN_HELP)]
    Audit {
        #[command(flatten)]
        filter: records::AuditArgs,
        #[command(flatten)]
        admin: AdminArgs,
    },
    /// Count each account's scans in a calendar month
    #[command(after_help = ADMIN_HELP)]
    Usage {
        #[command(flatten)]
        month: records::UsageArgs,
        #[command(flatten)]
        admin: AdminArgs,
    },
    /// Delete every scan of one uploader, with CORDON_API_KEY's account
    Erase {
        /// As it was given with the scans
        #[arg(long)]
        subject: String,
    },
    /// Inspect and restart a running server's actors
    #[command(after_help = ADMIN_HELP)]
    Actors {
        #[command(subcommand)]
        command: Option<actors::ActorsCommand>,
        #[command(flatten)]
        admin: AdminArgs,
    },
    /// Check the settings, disk, certificate, engines and helpers; exits 1 on a fault
    Doctor {
        #[command(flatten)]
        config: ConfigArgs,
    },
    /// Ask a running server whether both engines can scan; exits 1 if not
    Health {
        #[command(flatten)]
        config: ConfigArgs,
    },
    /// Print the settings in effect, from the defaults, the file and the environment
    Config {
        #[command(flatten)]
        config: ConfigArgs,
        /// Print JSON, not TOML
        #[arg(long)]
        json: bool,
        /// Print a settings file to start from, with every default explained
        #[arg(long, conflicts_with = "json")]
        example: bool,
    },
    /// Write a consistent copy of the data to one file, whether or not the server is running
    Backup {
        /// The file to write. It holds secrets, so only its owner can read it
        file: PathBuf,
        #[command(flatten)]
        config: ConfigArgs,
    },
    /// Unpack a backup into a data_dir that has no database
    Restore {
        /// A file written by `cordon backup`
        file: PathBuf,
        #[command(flatten)]
        config: ConfigArgs,
    },
    /// Verify that the stored records agree with each other; exits 1 if they do not
    Check {
        #[command(flatten)]
        config: ConfigArgs,
    },
    /// Rewrite the database without what was deleted, while the server runs or not
    Compact {
        #[command(flatten)]
        config: ConfigArgs,
    },
    /// Rebuild a damaged database from what can still be read; the server must be stopped
    Repair {
        /// Go on although scans may be lost, and revoked keys and deleted scans may come back
        #[arg(long, required = true)]
        accept_loss: bool,
        #[command(flatten)]
        config: ConfigArgs,
    },
    /// Print a shell's completion script
    #[command(after_help = COMPLETIONS_HELP)]
    Completions {
        /// The shell that will read it
        shell: clap_complete::Shell,
    },
    /// The server's own child process, in which files are decoded
    #[command(hide = true)]
    DecodeWorker,
}

#[derive(Subcommand)]
enum SignaturesCommand {
    /// Load them, and show what they match; exits 1 on a match, and 2 if a file does not load
    Check(signatures::CheckArgs),
}

#[derive(Args)]
struct ConfigArgs {
    /// The settings file [default: ./config.toml, if it exists]
    #[arg(long, global = true, value_name = "FILE", env = "CORDON_CONFIG")]
    #[arg(value_hint = ValueHint::FilePath)]
    config: Option<PathBuf>,
}

#[derive(Args)]
struct AdminArgs {
    #[command(flatten)]
    config: ConfigArgs,
    /// Print the admin API's reply as it is
    #[arg(long, global = true)]
    json: bool,
}

impl ConfigArgs {
    fn load(&self) -> anyhow::Result<Config> {
        Config::load(self.config.as_deref()).context("bad configuration")
    }
}

/// Parses an enum by its public names, which then show in the help and in completions.
fn one_of<T: Copy + Send + Sync>(
    all: &'static [T],
    name: fn(T) -> &'static str,
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(all.iter().copied().map(name))
        .try_map(move |text| all.iter().copied().find(|one| name(*one) == text).ok_or("unknown"))
}

pub fn run() -> ExitCode {
    execute(Cli::parse().command).unwrap_or_else(|error| {
        if !error.is::<OutputClosed>() {
            note(format!("cordon: {}", printable(&format!("{error:#}"))));
        }
        ExitCode::from(FAILURE)
    })
}

fn execute(command: Command) -> anyhow::Result<ExitCode> {
    let done = |()| ExitCode::SUCCESS;
    match command {
        Command::Serve { config, trial, no_secrets } => {
            let greeting = match (trial, no_secrets) {
                (true, _) => Greeting::Trial,
                (_, true) => Greeting::WithoutSecrets,
                _ => Greeting::FirstStart,
            };
            crate::server::serve(config.load()?, greeting)
        }
        Command::Calibrate(args) => calibrate::run(&args).map(done),
        Command::Signatures { command: SignaturesCommand::Check(args), config } => {
            signatures::check(&config.load()?, &args)
        }
        Command::Scan(args) => scan::run(args),
        Command::Account { command, admin: AdminArgs { config, json } } => {
            account::run(&AdminClient::connect(&config)?, command, json).map(done)
        }
        Command::Actors { command, admin: AdminArgs { config, json } } => {
            actors::run(&AdminClient::connect(&config)?, command, json).map(done)
        }
        Command::Key { command, admin: AdminArgs { config, json } } => {
            keys::run(&AdminClient::connect(&config)?, command, json).map(done)
        }
        Command::Audit { filter, admin: AdminArgs { config, json } } => {
            records::audit(&AdminClient::connect(&config)?, filter, json).map(done)
        }
        Command::Usage { month, admin: AdminArgs { config, json } } => {
            records::usage(&AdminClient::connect(&config)?, month, json).map(done)
        }
        Command::Erase { subject } => scan::erase(&subject).map(done),
        Command::Compact { config } => data::compact(&local_settings(&config)?),
        Command::Doctor { config } => doctor::run(config.config.as_deref()),
        Command::Health { config } => health::run(&config),
        Command::Config { example: true, .. } => say(settings::EXAMPLE.trim_end()).map(done),
        Command::Config { config, json, .. } => settings::show(&config.load()?, json).map(done),
        Command::Backup { file, config } => data::backup(&local_settings(&config)?, &file),
        Command::Restore { file, config } => data::restore(&local_settings(&config)?, &file),
        Command::Check { config } => data::check(&local_settings(&config)?),
        Command::Repair { config, .. } => data::repair(&local_settings(&config)?),
        Command::Completions { shell } => {
            // The library panics if it cannot write.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "cordon", &mut script);
            say(String::from_utf8_lossy(&script).trim_end()).map(done)
        }
        Command::DecodeWorker => Ok(cordon_engines::run_worker()),
    }
}
