//! Logs. They go to standard error; standard output is for what the operator must read once.

use anyhow::Context;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use crate::config::{LogConfig, LogFormat};

pub fn init(config: &LogConfig) -> anyhow::Result<()> {
    let level: LevelFilter = config.level.into_str().parse()?;
    // Libraries stay quiet at every level: their debug lines can hold URLs and headers.
    let targets =
        Targets::new().with_default(LevelFilter::WARN.min(level)).with_target("cordon", level);
    let format = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    let registry = tracing_subscriber::registry().with(targets);
    match config.format {
        LogFormat::Text => {
            registry.with(format.with_ansi(console::colors_enabled_stderr())).try_init()
        }
        LogFormat::Json => {
            registry.with(format.json().flatten_event(true).with_span_list(false)).try_init()
        }
    }
    .context("could not set up logging")?;
    // A supervised panic is an event like any other, and must not break a JSON log's lines.
    std::panic::set_hook(Box::new(|panic| {
        let location = panic.location().map(ToString::to_string);
        tracing::error!(location, panic = panic.payload_as_str(), "a thread panicked");
    }));
    Ok(())
}
