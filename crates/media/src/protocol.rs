//! The messages between the server and a decoder process.
//!
//! Each is a little-endian length and a MessagePack body. Bulk data follows its message raw. A
//! job comes with a descriptor of its file.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Budget, ClamavCost, Confinement, Feature, Gap, Part, Scope, Search, Sighting};

/// A decoder that a file has taken over must not make the server allocate much.
const MAX_MESSAGE_BYTES: usize = 64 << 10;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Job {
    pub goal: Goal,
    /// The process may then be granted the file for good.
    pub is_only_job: bool,
    pub budget: Budget,
    /// The most that the memory budget can give one file.
    pub memory_ceiling_bytes: u64,
    pub scratch_dir: OsString,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Goal {
    Pictures(Search),
    Parts(Scope),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Event {
    /// The decoder has the job. Only from here on can its death be the file's fault.
    Started(Confinement),
    /// The pixels follow.
    Picture(Sighting),
    /// The picture that was delivered under this number, counted from 0, appears again.
    Copy(Sighting, u32),
    /// The content follows.
    Part(Part),
    Gap(Gap),
    Feature(Feature),
    /// A search for features broke off.
    Unchecked(Gap),
    Sampled,
    /// The estimate so far, which still stands if the walk breaks off.
    Cost(ClamavCost),
    Finished(Totals),
    InputLost(String),
    Unavailable(String),
}

/// What a walk counted, for the [`Reading`](crate::Reading)'s fields of the same names.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Totals {
    pub skipped: u32,
    pub largest_left_bytes: u64,
    pub member_types: BTreeMap<String, u32>,
}

pub(crate) fn send(out: &mut impl Write, message: &impl Serialize) -> io::Result<()> {
    let body = rmp_serde::to_vec(message).map_err(io::Error::other)?;
    out.write_all(&[&(body.len() as u32).to_le_bytes(), body.as_slice()].concat())
}

pub(crate) fn receive<T: DeserializeOwned>(input: &mut impl Read) -> io::Result<T> {
    let mut length = [0; 4];
    input.read_exact(&mut length)?;
    let length = u32::from_le_bytes(length) as usize;
    if length > MAX_MESSAGE_BYTES {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "oversized message"));
    }
    let mut body = vec![0; length];
    input.read_exact(&mut body)?;
    rmp_serde::from_slice(&body).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
}

pub(crate) fn send_job(mut socket: &UnixStream, job: &Job, file: &File) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let (descriptors, mut control) = ([file.as_fd()], SendAncillaryBuffer::new(&mut space));
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    sendmsg(socket, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL)?;
    send(&mut socket, job)
}

pub(crate) fn receive_job(mut socket: &UnixStream) -> io::Result<(Job, File)> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    recvmsg(socket, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC)?;
    let descriptor = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    let file: File = descriptor.ok_or(io::ErrorKind::UnexpectedEof)?.into();
    Ok((receive(&mut socket)?, file))
}
