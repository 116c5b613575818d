//! Load for a real server that this program starts on loopback. Run it with `scripts/bench`.

mod baselines;
mod files;
mod full_size;
mod http;
mod listeners;
mod load;
mod receiver;
mod scale;
mod server;
mod signatures;
mod soak;
mod speed;
mod stores;
mod ways;

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};

#[derive(Parser)]
struct Cli {
    #[command(flatten)]
    setup: Setup,
    #[command(subcommand)]
    command: Command,
}

#[derive(Args, Clone)]
struct Setup {
    /// The server's binary
    #[arg(long)]
    cordon: PathBuf,
    /// The folder that holds the model
    #[arg(long)]
    models: PathBuf,
    /// Where files that are made from the seed are kept
    #[arg(long)]
    files: PathBuf,
    /// A Python that has Pillow, PyMuPDF and onnxruntime
    #[arg(long, default_value = "python3")]
    python: PathBuf,
}

#[derive(Subcommand)]
enum Command {
    /// Compare the server with a plain script, with the bare engines, or with another binary
    Speed(speed::Options),
    /// Kill the server and its clamd under load, then account for every scan. Then load it with
    /// heavy files and updates, on signatures of production size
    Soak(soak::Options),
    /// Measure start-up, memory and polls with a large history
    Scale(scale::Options),
    /// Compare the listeners and buckets with direct uploads, and measure transfers' memory
    Ways(ways::Options),
    /// Write signatures of production size, which match nothing
    Signatures { folder: PathBuf },
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let Cli { setup, command } = Cli::parse();
    match command {
        Command::Speed(options) => speed::run(&setup, &options).await,
        Command::Soak(options) => soak::run(&setup, &options).await,
        Command::Signatures { folder } => Ok(signatures::write(&folder)?),
        Command::Ways(options) => ways::run(&setup, &options).await,
        Command::Scale(options) => scale::run(&setup, &options).await,
    }
}
