//! Why reading something stopped.

use std::cell::Cell;
use std::fmt::Display;
use std::io;
use std::panic::{self, AssertUnwindSafe};

use cordon_domain::GapReason;

use crate::scratch;

pub(crate) type ReadResult<T = ()> = Result<T, ReadError>;

#[derive(Debug)]
pub(crate) enum ReadError {
    /// This item was not read in full. The walk goes on with the next.
    Gap(GapReason, String),
    /// A limit on the whole file has been reached, so the walk ends.
    Exhausted(String),
    /// The machine's fault, not the file's.
    Unavailable(String),
    /// The server no longer listens.
    Disconnected,
}

impl ReadError {
    pub fn undecodable(cause: impl Display) -> Self {
        Self::Gap(GapReason::Undecodable, cause.to_string())
    }

    /// For `map_err`: a decoder's complaint about a `thing`, such as "PNG picture".
    pub fn broken<E: Display>(thing: &str) -> impl Fn(E) -> Self {
        move |error| Self::undecodable(format!("the {thing} cannot be decoded ({error})"))
    }

    pub fn unsupported(what: &str) -> Self {
        Self::undecodable(format!("Cordon cannot open {what}"))
    }

    pub fn is_undecodable(&self) -> bool {
        matches!(self, Self::Gap(GapReason::Undecodable, _))
    }

    pub fn encrypted(thing: &str) -> Self {
        Self::Gap(GapReason::Encrypted, format!("the {thing} is encrypted"))
    }

    pub fn over_limit(cause: impl Display) -> Self {
        Self::Gap(GapReason::LimitExceeded, cause.to_string())
    }

    pub fn scratch(error: io::Error) -> Self {
        Self::Unavailable(scratch::unusable(error))
    }
}

thread_local! {
    static IS_OWN_PANIC: Cell<bool> = const { Cell::new(false) };
}

/// Lets [`catch_panic`] tell a bug in this crate from a library's way of refusing a file.
pub(crate) fn record_panics() {
    panic::set_hook(Box::new(|panic| {
        IS_OWN_PANIC.set(panic.location().is_some_and(|at| at.file().contains("media/src/")));
    }));
}

/// Turns a panic into a gap. libjpeg reports all its errors by unwinding.
pub(crate) fn catch_panic<T>(read: impl FnOnce() -> ReadResult<T>) -> ReadResult<T> {
    panic::catch_unwind(AssertUnwindSafe(read)).unwrap_or_else(|payload| {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no reason given");
        let what = if IS_OWN_PANIC.take() { "internal error" } else { "the decoder gave up" };
        Err(ReadError::undecodable(format!("{what} ({text})")))
    })
}
