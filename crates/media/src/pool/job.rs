//! One job in a decoder process: sending it, taking its events, and explaining how it ended.

use std::io::{self, BufWriter, ErrorKind, Read, Write};
use std::ops::ControlFlow;
use std::os::unix::process::ExitStatusExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use cordon_domain::{Gap, GapReason, Location};
use cordon_memory::{MIB, Shortage};
use rustix::process::Signal;

use super::memory_monitor::{Excess, MemoryMonitor};
use super::process::Process;
use super::{DecodeError, OnPicture, Walk};
use crate::protocol::{self, Event, Job, PartToMatch};
use crate::{Picture, WalkedPart};

/// A process that takes longer than this to accept a job is broken, whatever the file.
const START_TIME: Duration = Duration::from_secs(60);

/// After the caller has seen enough, a decoder that finishes within this time is kept.
const FINISHING_TIME: Duration = Duration::from_millis(10);

/// A sanitizer has fewer kinds of things to remove.
const MAX_REMOVED: usize = 16;
const MAX_MATCHES: usize = 10_000;

pub(super) enum JobEnd {
    Walked { is_process_reusable: bool },
    NeverStarted(String),
}

pub(super) struct RunningJob<'a> {
    process: &'a mut Process,
    job: &'a Job,
    monitor: &'a MemoryMonitor<'a>,
    cancel: &'a AtomicBool,
    /// Only time spent waiting for the decoder is taken from this.
    time_left: Duration,
    is_out_of_time: bool,
}

impl<'a> RunningJob<'a> {
    pub fn new(
        process: &'a mut Process,
        job: &'a Job,
        monitor: &'a MemoryMonitor<'a>,
        cancel: &'a AtomicBool,
    ) -> Self {
        Self { process, job, monitor, cancel, time_left: START_TIME, is_out_of_time: false }
    }

    pub fn run(
        mut self,
        walk: &mut Walk,
        on_picture: &mut OnPicture,
    ) -> Result<JobEnd, DecodeError> {
        if let Err(error) = self.start(walk) {
            self.check_cancel()?;
            if error.kind() == ErrorKind::Other {
                return Err(DecodeError::WorkerUnavailable(error.to_string()));
            }
            let status = self.process.end();
            let status = status.map_or_else(|error| error.to_string(), |status| status.to_string());
            let cause = format!("it did not take the job: {error} ({status})");
            return Ok(JobEnd::NeverStarted(cause));
        }
        let _ = self.monitor.began.set(Instant::now());
        self.time_left = Duration::from_secs(self.job.limits.max_decode_secs);
        let is_process_reusable = match self.take_events(walk, on_picture) {
            Ok(finished) => finished?,
            Err(error) => {
                walk.stop(&self.explain(&error)?);
                false
            }
        };
        Ok(JobEnd::Walked { is_process_reusable })
    }

    fn start(&mut self, walk: &mut Walk) -> io::Result<()> {
        protocol::send_job(&self.process.socket, self.job, &walk.files)?;
        match protocol::receive(self)? {
            Event::Started(confinement) => walk.confinement = confinement,
            Event::Unavailable(why) => return Err(io::Error::other(why)),
            _ => return Err(ErrorKind::InvalidData.into()),
        }
        let mut out = BufWriter::new(&self.process.socket);
        for (index, part) in walk.parts.iter().enumerate().filter(|_| self.job.matching.is_some()) {
            let [path, media_type] = [&part.facts.member, &part.facts.media_type]
                .map(|text| text.clone().unwrap_or_default());
            protocol::send(
                &mut out,
                &PartToMatch {
                    extent: part.extent,
                    depth: walk.lineage(index).count(),
                    path,
                    media_type,
                },
            )?;
        }
        out.flush()
    }

    /// The outer error means that the decoder broke off, or sent what a sound one cannot. The inner
    /// result says whether the process can be used again.
    fn take_events(
        &mut self,
        walk: &mut Walk,
        on_picture: &mut OnPicture,
    ) -> io::Result<Result<bool, DecodeError>> {
        loop {
            let (count, max_members) = (walk.parts.len(), self.job.limits.max_members as usize);
            let may_add = |part: &WalkedPart| {
                part.facts.parent.is_some_and(|parent| parent < count) && count <= max_members
            };
            let mut picture = None;
            match protocol::receive(self)? {
                Event::Part(part) if may_add(&part) => {
                    self.monitor.count_part();
                    walk.parts.push(part);
                }
                Event::MemoryCost(index, bytes) if index < count => {
                    let cost = &mut walk.parts[index].memory_bytes;
                    *cost = cost.saturating_add(bytes);
                }
                Event::LimitExceeded(index) if index < count => {
                    for part in Vec::from_iter(walk.lineage(index)) {
                        walk.parts[part].exceeds_limit = true;
                    }
                }
                Event::Picture(info) if info.part < count => {
                    let options = self.job.pictures.ok_or(ErrorKind::InvalidData)?;
                    let mut rgb = vec![0; options.shape.rgb_bytes()];
                    self.read_exact(&mut rgb)?;
                    picture = Some(Picture { info, rgb, copy_of: None });
                }
                Event::Copy(info, number) if info.part < count => {
                    picture = Some(Picture { info, rgb: Vec::new(), copy_of: Some(number) });
                }
                Event::Removed(words) if walk.removed.len() < MAX_REMOVED => {
                    walk.removed.push(words)
                }
                Event::Matched(index, rule)
                    if index < count && walk.matches.len() < MAX_MATCHES =>
                {
                    walk.matches.push((index, rule))
                }
                Event::Sampled => walk.is_sampled = true,
                Event::Feature(index, feature) if index < count => walk.add_feature(index, feature),
                Event::Unchecked(gap) => _ = walk.contents.unchecked.get_or_insert(gap),
                Event::Gap(index, gap) if index < count => walk.add_gap(index, gap),
                Event::Stopped(gap) => walk.stop(&gap),
                Event::Finished { skipped_pictures } => {
                    walk.skipped_pictures = skipped_pictures;
                    return Ok(Ok(true));
                }
                Event::InputLost(why) => {
                    return Ok(Err(DecodeError::InputLost(io::Error::other(why))));
                }
                Event::Unavailable(why) => return Ok(Err(DecodeError::WorkerUnavailable(why))),
                _ => return Err(ErrorKind::InvalidData.into()),
            }
            if picture.map(&mut *on_picture) == Some(ControlFlow::Break(())) {
                self.time_left = FINISHING_TIME;
                return Ok(Ok(matches!(protocol::receive(self), Ok(Event::Finished { .. }))));
            }
        }
    }

    /// Decides whose fault it is that the decoder broke off.
    fn explain(&mut self, error: &io::Error) -> Result<Gap, DecodeError> {
        self.check_cancel()?;
        let unavailable = DecodeError::WorkerUnavailable;
        let status = self.process.end().map_err(|error| unavailable(error.to_string()))?;
        let limits = &self.job.limits;
        let work = if self.job.matching.is_some() { "matching the YARA rules" } else { "decoding" };
        let from_outside = [Signal::KILL, Signal::TERM, Signal::INT, Signal::HUP, Signal::QUIT];
        let (reason, cause) = if self.is_out_of_time {
            let limit = limits.max_decode_secs;
            (GapReason::LimitExceeded, format!("{work} took over {limit} s (max_decode_secs)"))
        } else if let Some(excess) = self.monitor.excess.get() {
            let cause = match *excess {
                Excess::DecoderLimit => {
                    let limit = limits.max_decoder_memory_bytes;
                    format!("{work} needs over {limit} bytes (max_decoder_memory_bytes)")
                }
                Excess::Budget(Shortage::Permanent(most)) => {
                    let most = most / MIB;
                    format!(
                        "{work} needs over the {most} MiB that one file may have (memory_bytes)"
                    )
                }
                // It was still growing. Doubling keeps the wasted work below that of one walk.
                Excess::Budget(Shortage::Temporary(bytes)) => {
                    return Err(DecodeError::NeedsMemory(2 * bytes));
                }
            };
            (GapReason::LimitExceeded, cause)
        } else if error.kind() == ErrorKind::InvalidData {
            (GapReason::Undecodable, "the decoder crashed (it sent nonsense)".into())
        } else if from_outside.iter().any(|signal| status.signal() == Some(signal.as_raw())) {
            return Err(unavailable(format!("the decoder was killed ({status})")));
        } else {
            (GapReason::Undecodable, format!("the decoder crashed ({status})"))
        };
        Ok(Gap { reason, message: format!("{}: {cause}", Location::default()) })
    }

    fn check_cancel(&self) -> Result<(), DecodeError> {
        if self.cancel.load(Ordering::Relaxed) { Err(DecodeError::Cancelled) } else { Ok(()) }
    }
}

impl Read for RunningJob<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            self.check_cancel().map_err(io::Error::other)?;
            if self.time_left.is_zero() {
                self.is_out_of_time = true;
                return Err(ErrorKind::TimedOut.into());
            }
            let began = Instant::now();
            let result = self.process.socket.read(buffer);
            self.time_left = self.time_left.saturating_sub(began.elapsed());
            match result.as_ref().map_err(io::Error::kind) {
                Err(ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                _ => return result,
            }
        }
    }
}
