//! A clamd that has only the signatures on trial.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use cordon_memory::{MemoryBudget, Reservation};

use super::VirusEngine;
use super::client::Client;
use super::launch::{Launcher, Running};
use super::memory::estimate_bytes;
use super::pool::Pool;
use super::signatures::{SignatureFile, SignatureSet, Snapshot};
use crate::signatures::Problems;
use crate::{Engine, EngineContext, VirusSettings};

pub(crate) struct TrialClamd {
    pub engine: Arc<dyn Engine>,
    _running: Running,
    _memory: Reservation,
}

impl TrialClamd {
    /// Leaves out each file that clamd refuses, and gives the number of the others.
    pub fn start(
        files: Vec<SignatureFile>,
        settings: &VirusSettings,
        context: &EngineContext,
        problems: &mut Problems,
    ) -> io::Result<(Option<Self>, usize)> {
        if !settings.clamd.is_empty() {
            let cause =
                "it is in one of ClamAV's formats, which belong with the clamd in virus.clamd";
            problems.extend(files.into_iter().map(|file| (file.name, cause.to_owned())));
            return Ok((None, 0));
        }
        let (hang_timeout, pool) = (settings.hang_timeout(), Arc::new(Pool::new(1, None)));
        let launcher = Launcher {
            is_verbose: true,
            temp_dir: settings.temp_dir.clone(),
            workers: 1,
            hang_timeout,
            fuzzy_hash: settings.fuzzy_hash,
            policy: String::new(),
            memory: MemoryBudget::new(0),
        };
        let mut selection = SignatureSet { files, with_test_signatures: false };
        problems.extend(selection.unused());
        loop {
            selection.files.retain(|file| !problems.contains_key(&file.name));
            if selection.files.is_empty() {
                return Ok((None, 0));
            }
            let (memory, needed_bytes) =
                (context.memory.reservation(), estimate_bytes(&selection.files));
            if needed_bytes > memory.ceiling_bytes() {
                return Err(io::Error::other(
                    "there is no room to try its signatures (limits.memory_bytes)",
                ));
            }
            while !memory.try_hold(needed_bytes) {
                std::thread::sleep(Duration::from_millis(100));
            }
            let snapshot = Snapshot::take(&selection, &settings.temp_dir)?;
            match launcher.launch(&snapshot, &pool.signal, &mut || {}) {
                Ok(running) => {
                    problems.extend(running.skipped_signatures(&selection));
                    pool.set_ready(0, running.clamd.clone());
                    let client = Client {
                        pool,
                        limits: context.decoders.limits().clone(),
                        hang_timeout,
                        is_temp_dir_in_memory: false,
                    };
                    let engine = Arc::new(VirusEngine {
                        client,
                        keeps_hashes: false,
                        threads: Default::default(),
                    });
                    return Ok((
                        Some(Self { engine, _running: running, _memory: memory }),
                        selection.files.len(),
                    ));
                }
                Err(failure) => match selection.blame(&failure.reason) {
                    Some((file, cause)) => _ = problems.insert(file.name.clone(), cause),
                    None => return Err(io::Error::other(failure.reason)),
                },
            }
        }
    }
}
