//! The command line.

mod admin_client;
mod data;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::{Args, Parser, Subcommand};

use crate::config::Config;

/// The exit code of any failure. 1 is kept for a finding.
const FAILURE: u8 = 2;

/// Checks uploads for viruses and NSFW content
#[derive(Parser)]
#[command(name = "cordon", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the service
    Serve {
        #[command(flatten)]
        config: ConfigArgs,
        /// Print a working curl line at every start, by keeping the first API key in data_dir
        #[arg(long)]
        trial: bool,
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
    /// The server's own child process, in which files are decoded
    #[command(hide = true)]
    DecodeWorker,
}

#[derive(Args)]
struct ConfigArgs {
    /// The settings file [default: ./config.toml, if it exists]
    #[arg(long, value_name = "FILE", env = "CORDON_CONFIG")]
    config: Option<PathBuf>,
}

impl ConfigArgs {
    fn load(&self) -> anyhow::Result<Config> {
        Config::load(self.config.as_deref()).context("bad configuration")
    }
}

pub fn run() -> ExitCode {
    execute(Cli::parse().command).unwrap_or_else(|error| {
        eprintln!("cordon: {error:#}");
        ExitCode::from(FAILURE)
    })
}

fn execute(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Serve { config, trial } => crate::server::serve(config.load()?, trial),
        Command::Backup { file, config } => data::backup(&config.load()?, &file),
        Command::Restore { file, config } => data::restore(&config.load()?, &file),
        Command::Check { config } => data::check(&config.load()?),
        Command::DecodeWorker => Ok(cordon_engines::run_worker()),
    }
}
