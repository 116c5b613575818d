//! One job, from sending it to the verdict on how it ended.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::ops::ControlFlow;
use std::os::unix::process::ExitStatusExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use cordon_memory::{MIB, Shortage};
use rustix::process::Signal;

use super::meter::{Excess, Meter};
use super::process::Process;
use crate::protocol::{self, Event, Job};
use crate::{DecodeError, Gap, GapReason, Part, Picture, Place, Reading};

/// A process that takes longer than this to accept a job is broken, whatever the file.
const START_TIME: Duration = Duration::from_secs(60);

/// After the caller has seen enough, a decoder that finishes within this time is kept.
const PARTING_TIME: Duration = Duration::from_millis(10);

pub(super) enum Receiver<'a> {
    Pictures { rgb_bytes: usize, on_picture: &'a mut dyn FnMut(Picture) -> ControlFlow<()> },
    Parts(&'a mut dyn FnMut(&Part, &mut dyn Read) -> ControlFlow<()>),
}

pub(super) enum Ending {
    Read { reading: Reading, is_reusable: bool },
    NeverStarted(String),
}

pub(super) struct Conversation<'a> {
    process: &'a mut Process,
    job: &'a Job,
    meter: &'a Meter<'a>,
    cancel: &'a AtomicBool,
    /// Only time spent waiting for the decoder is taken from this.
    time_left: Duration,
    is_out_of_time: bool,
    reading: Reading,
}

impl<'a> Conversation<'a> {
    pub fn new(
        process: &'a mut Process,
        job: &'a Job,
        meter: &'a Meter<'a>,
        cancel: &'a AtomicBool,
    ) -> Self {
        let reading = Reading::default();
        Self { process, job, meter, cancel, time_left: START_TIME, is_out_of_time: false, reading }
    }

    pub fn hold(mut self, file: &File, receiver: &mut Receiver) -> Result<Ending, DecodeError> {
        if let Err(error) = self.open(file) {
            self.check_cancel()?;
            if error.kind() == ErrorKind::Other {
                return Err(DecodeError::WorkerUnavailable(error.to_string()));
            }
            let status = self.process.end().map_or_else(|it| it.to_string(), |it| it.to_string());
            return Ok(Ending::NeverStarted(format!(
                "it did not take the job: {error} ({status})"
            )));
        }
        self.time_left = Duration::from_secs(self.job.budget.max_decode_secs);
        let is_reusable = match self.listen(receiver) {
            Ok(finished) => finished?,
            Err(error) => {
                let gap = self.explain(&error)?;
                self.reading.add_gap(gap);
                false
            }
        };
        Ok(Ending::Read { reading: self.reading, is_reusable })
    }

    fn open(&mut self, file: &File) -> io::Result<()> {
        protocol::send_job(&self.process.socket, self.job, file)?;
        match protocol::receive(self)? {
            Event::Started(confinement) => self.reading.confinement = confinement,
            Event::Unavailable(why) => return Err(io::Error::other(why)),
            _ => return Err(ErrorKind::InvalidData.into()),
        }
        Ok(())
    }

    /// The outer error is a broken conversation. The inner result says if the process is reusable.
    fn listen(&mut self, receiver: &mut Receiver) -> io::Result<Result<bool, DecodeError>> {
        loop {
            let flow = match (protocol::receive(self)?, &mut *receiver) {
                (Event::Copy(sighting, number), Receiver::Pictures { on_picture, .. }) => {
                    on_picture(Picture { sighting, rgb: Vec::new(), copy_of: Some(number) })
                }
                (Event::Picture(sighting), Receiver::Pictures { rgb_bytes, on_picture }) => {
                    let mut rgb = vec![0; *rgb_bytes];
                    self.read_exact(&mut rgb)?;
                    on_picture(Picture { sighting, rgb, copy_of: None })
                }
                (Event::Part(header), Receiver::Parts(on_part)) => {
                    let mut part =
                        PartContent { content: self.take(header.bytes), has_failed: false };
                    let flow = on_part(&header, &mut part);
                    if flow.is_break() && !part.has_failed && part.content.limit() > 0 {
                        return Ok(Ok(false));
                    }
                    io::copy(&mut part, &mut io::sink())?;
                    flow
                }
                (Event::Gap(gap), _) => {
                    self.reading.add_gap(gap);
                    continue;
                }
                (Event::Feature(feature), _) => {
                    self.reading.add_feature(feature);
                    continue;
                }
                (Event::Unchecked(gap), _) => {
                    self.reading.unchecked.get_or_insert(gap);
                    continue;
                }
                (Event::Sampled, _) => {
                    self.reading.sampled = true;
                    continue;
                }
                (Event::Cost(cost), _) => {
                    self.reading.clamav_cost = cost;
                    continue;
                }
                (Event::Finished(totals), _) => {
                    self.reading.skipped = totals.skipped;
                    self.reading.largest_left_bytes = totals.largest_left_bytes;
                    self.reading.member_types = totals.member_types;
                    return Ok(Ok(true));
                }
                (Event::InputLost(why), _) => {
                    return Ok(Err(DecodeError::InputLost(io::Error::other(why))));
                }
                (Event::Unavailable(why), _) => {
                    return Ok(Err(DecodeError::WorkerUnavailable(why)));
                }
                _ => return Err(ErrorKind::InvalidData.into()),
            };
            if flow.is_break() {
                self.time_left = PARTING_TIME;
                let next = protocol::receive(self);
                return Ok(Ok(matches!(next, Ok(Event::Finished(_)))));
            }
        }
    }

    /// Decides whose fault it is that the conversation broke off.
    fn explain(&mut self, error: &io::Error) -> Result<Gap, DecodeError> {
        self.check_cancel()?;
        let unavailable = DecodeError::WorkerUnavailable;
        let status = self.process.end().map_err(|error| unavailable(error.to_string()))?;
        let budget = &self.job.budget;
        let from_outside = [Signal::KILL, Signal::TERM, Signal::INT, Signal::HUP, Signal::QUIT];
        let (reason, cause) = if self.is_out_of_time {
            let limit = budget.max_decode_secs;
            (GapReason::LimitExceeded, format!("decoding took over {limit} s (max_decode_secs)"))
        } else if let Some(excess) = self.meter.excess.get() {
            let cause: String = match *excess {
                Excess::DecoderLimit => {
                    let limit = budget.max_decoder_memory_bytes;
                    format!("decoding needs over {limit} bytes (max_decoder_memory_bytes)")
                }
                Excess::Budget(Shortage::ForGood(most)) => {
                    format!(
                        "decoding needs over the {} MiB that one file may have (memory_bytes)",
                        most / MIB
                    )
                }
                // It was still growing. Doubling keeps the wasted work below that of one reading.
                Excess::Budget(Shortage::ForNow(bytes)) => {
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
        Ok(Gap { reason, message: format!("{}: {cause}", Place::default()) })
    }

    fn check_cancel(&self) -> Result<(), DecodeError> {
        if self.cancel.load(Ordering::Relaxed) { Err(DecodeError::Cancelled) } else { Ok(()) }
    }
}

impl Read for Conversation<'_> {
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
            match result {
                Err(it) if matches!(it.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                result => return result,
            }
        }
    }
}

/// A part's content. If the decoder dies halfway, that must not look like the part's end.
struct PartContent<R> {
    content: io::Take<R>,
    has_failed: bool,
}

impl<R: Read> Read for PartContent<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let result = match self.content.read(buffer) {
            Ok(0) if !buffer.is_empty() && self.content.limit() > 0 => {
                Err(ErrorKind::UnexpectedEof.into())
            }
            result => result,
        };
        self.has_failed |= result.is_err();
        result
    }
}
