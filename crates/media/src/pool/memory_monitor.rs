//! Measures a busy decoder and its helpers, and ends them when they outgrow what they may have.
//!
//! An address-space limit would not do, since it counts what an allocator merely reserves.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use cordon_memory::{MIB, Reservation, Shortage, family_bytes, process_bytes};
use rustix::process::{Pid, Signal, kill_process_group, setpriority_pgrp};

const INTERVAL: Duration = Duration::from_millis(10);
/// About what a decoder can touch between two looks.
const MARGIN_BYTES: u64 = 24 * MIB;
/// About what the server holds for each part that the decoder reports.
const BYTES_PER_PART: u64 = 400;
/// After this the decoder yields the processor to shorter work.
const LONG_JOB: Duration = Duration::from_secs(1);
const LONG_JOB_NICENESS: i32 = 5;

/// Why a decoder was ended.
#[derive(Clone, Copy)]
pub(super) enum Excess {
    DecoderLimit,
    Budget(Shortage),
}

pub(super) struct MemoryMonitor<'a> {
    pub decoder: Pid,
    pub max_decoder_bytes: u64,
    pub memory: &'a Reservation,
    /// When the decoder took the job.
    pub began: OnceLock<Instant>,
    pub excess: OnceLock<Excess>,
    pub part_list_bytes: AtomicU64,
}

impl MemoryMonitor<'_> {
    pub fn count_part(&self) {
        self.part_list_bytes.fetch_add(BYTES_PER_PART, Ordering::Relaxed);
    }

    /// Runs until `job`'s sender is dropped. Tells whether the decoder still has its priority.
    pub fn run(&self, job: &Receiver<()>) -> bool {
        let pid = self.decoder.as_raw_pid().cast_unsigned();
        let mut share = self.memory.share();
        let (mut peak_bytes, mut is_long) = (0, false);
        while job.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
            let part_list_bytes = self.part_list_bytes.load(Ordering::Relaxed);
            peak_bytes = peak_bytes.max(family_bytes(pid) + part_list_bytes);
            let within_limits = match process_bytes(pid) > self.max_decoder_bytes {
                true => Err(Excess::DecoderLimit),
                false => share.resize(peak_bytes + MARGIN_BYTES).map_err(Excess::Budget),
            };
            if let Err(excess) = within_limits {
                let _ = self.excess.set(excess);
                let _ = kill_process_group(self.decoder, Signal::KILL);
                // The share stays until the process has gone.
                let _ = job.recv();
                return false;
            }
            if !is_long && self.began.get().is_some_and(|began| began.elapsed() > LONG_JOB) {
                is_long = true;
                let _ = setpriority_pgrp(Some(self.decoder), LONG_JOB_NICENESS);
            }
        }
        !is_long
    }
}
