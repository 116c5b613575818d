//! The ways in for programs that cannot be changed: clamd's protocol, gateways and ICAP.
//!
//! Each only translates. Every file becomes an ordinary scan of the one account that its settings name.

mod bodies;
mod clamd;
mod gateway;
mod icap;
mod sockets;
mod submitter;

use anyhow::Context;
use cordon_actors::Cordon;
use tokio::sync::watch;

use self::submitter::Submitter;
use crate::config::Config;

/// The listeners that the settings ask for.
pub struct Listeners(watch::Sender<bool>);

/// Tells of the server's stop. The stop waits until each of these has been dropped.
#[derive(Clone)]
struct Stop(watch::Receiver<bool>);

impl Listeners {
    pub fn start(cordon: &Cordon, config: &Config) -> anyhow::Result<Self> {
        let (sender, receiver) = watch::channel(false);
        let stop = Stop(receiver);
        let (clamd, icap) = (&config.clamd_listener, &config.icap);
        if let Some(endpoint) = clamd.endpoint()? {
            let submitter = Submitter::new("clamd_listener", cordon, config, clamd.submission()?)?;
            clamd::start(submitter, endpoint, clamd, stop.clone())
                .context("clamd_listener.listen: could not listen")?;
        }
        if let Some(address) = &icap.listen {
            let submitter = Submitter::new("icap", cordon, config, icap.submission()?)?;
            icap::start(submitter, address, &icap.allow_networks, stop.clone())
                .context("icap.listen: could not listen")?;
        }
        for (name, settings) in &config.gateways {
            let section = format!("gateways.{name}");
            let submitter = Submitter::new(&section, cordon, config, settings.submission()?)?;
            gateway::start(submitter, settings, config, stop.clone())
                .with_context(|| format!("{section}.listen: could not listen"))?;
        }
        Ok(Self(sender))
    }

    /// Closes the sockets at once. What it returns ends when the requests under way have ended.
    pub fn stop(self) -> impl Future<Output = ()> {
        self.0.send_replace(true);
        async move { self.0.closed().await }
    }
}

/// How many files the listeners may have open for their clients.
pub fn most_descriptors(config: &Config) -> usize {
    let clamd = usize::from(config.clamd_listener.listen.is_some()) * clamd::MAX_CLIENTS;
    let icap = usize::from(config.icap.listen.is_some()) * icap::MAX_CLIENTS;
    // Each client has a second descriptor, for a file or for the application.
    2 * (clamd + icap + config.gateways.len() * gateway::MAX_CLIENTS)
}

impl Stop {
    async fn signalled(&self) {
        let _ = self.0.clone().wait_for(|is_stopping| *is_stopping).await;
    }

    /// Runs a listener until the stop. It gets a thread of its own, since a submission reads the store, which the actors'
    /// thread must not wait for.
    fn spawn_listener<F: Future>(self, listener: impl FnOnce() -> F + Send + 'static) {
        actix_rt::Arbiter::new().spawn_fn(move || {
            actix_rt::spawn(async move {
                tokio::select! {
                    () = self.signalled() => {}
                    _ = listener() => {}
                }
            });
        });
    }
}
