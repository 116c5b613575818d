//! Shares out the limit on open files, so that connections cannot take what scans need.

use cordon_actors::OBJECTS_AT_ONCE;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::config::Config;

const WANTED: u64 = 65_536;
/// The database, logs, listeners, idle decoders, and connections that are about to be closed.
const FIXED_RESERVE: u64 = 96;
/// A worker's file, its sockets to clamd and to a decoder, and what starting one takes.
const PER_WORKER: u64 = 5;
const MAX_WEBHOOKS: u64 = 1024;

/// Raises the soft limit, and lowers `config.capacity` to fit it. Gives the webhooks' share.
pub(super) fn share_out(config: &mut Config) -> usize {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.unwrap_or(u64::MAX).min(WANTED).max(current.unwrap_or(u64::MAX));
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum }) {
        tracing::warn!(%error, "could not raise the limit on open files");
    }
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let webhooks: u64 = (limit / 8).clamp(1, MAX_WEBHOOKS);
    let workers = (config.virus_workers() + config.nsfw_workers()) as u64;
    // There are a quarter as many transfers as webhooks, each with a socket and a file.
    let transfers = webhooks / 2;
    let listeners = crate::listeners::most_descriptors(config) as u64;
    // Each object has a socket and a file, for the sweep and for events.
    let buckets = (config.buckets.len() * OBJECTS_AT_ONCE * 4) as u64;
    let free = limit
        .saturating_sub(
            FIXED_RESERVE + webhooks + transfers + listeners + buckets + workers * PER_WORKER,
        )
        .max(limit / 4);
    let capacity = &mut config.capacity;
    if capacity.connections + capacity.uploads > free {
        // An upload has a spool file beside its connection.
        capacity.uploads = capacity.uploads.min(free.div_ceil(4));
        capacity.uploads_per_account = capacity.uploads_per_account.min(free.div_ceil(5));
        capacity.connections = capacity.connections.min(free - capacity.uploads);
        let (connections, uploads) = (capacity.connections, capacity.uploads);
        tracing::warn!(limit, connections, uploads, "the limit on open files lowers the capacity");
    }
    webhooks as usize
}
