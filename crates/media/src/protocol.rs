//! The messages between the server and a decoder process.
//!
//! Each is a little-endian length and a MessagePack body. A picture's pixels follow their message
//! raw. A job comes with a descriptor of its file, and may have one of a file for unpacked parts.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use cordon_domain::{Feature, Gap, SanitizeStep, YaraRule};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::part::Extent;
use crate::{Confinement, PictureInfo, PictureOptions, WalkLimits, WalkedPart};

/// A decoder that a file has taken over must not make the server allocate much.
const MAX_MESSAGE_BYTES: usize = 16 << 10;

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Job {
    /// `None` if pictures are not to be decoded.
    pub pictures: Option<PictureOptions>,
    /// If it is set, the file is not walked. Its copy is written to the file for unpacked parts.
    pub sanitize: Option<SanitizeStep>,
    /// If it is set, the file is not walked. A [`PartToMatch`] follows for each part.
    pub matching: Option<Matching>,
    /// Whether the process ends after this job. The sandbox may then grant it the file for good.
    pub is_only_job: bool,
    pub limits: WalkLimits,
    /// The most that the memory budget can give one file.
    pub memory_ceiling_bytes: u64,
    pub scratch_dir: OsString,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Matching {
    pub parts: usize,
    /// Whether to go on after the first part that matches.
    pub finds_all: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct PartToMatch {
    pub extent: Extent,
    pub depth: usize,
    pub path: String,
    pub media_type: String,
}

pub(crate) struct JobFiles {
    pub upload: File,
    /// Where the decoder writes the parts that it unpacks.
    pub unpacked: Option<File>,
    /// Compiled YARA rules. They come only after `unpacked`.
    pub rules: Option<File>,
}

/// What a decoder reports. A `usize` is the index of a part. The file itself is part 0.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Event {
    /// The decoder has the job. Only from here on can its death be the file's fault.
    Started(Confinement),
    /// The next part. Its bytes have been written.
    Part(WalkedPart),
    /// This much is added to the part's `memory_bytes`.
    MemoryCost(usize, u64),
    /// Something in the part unpacks to more than `max_expanded_bytes`.
    LimitExceeded(usize),
    /// The pixels follow.
    Picture(PictureInfo),
    /// The picture that was sent under this number, counted from 0, appears again.
    Copy(PictureInfo, u32),
    /// The sanitized copy lacks this.
    Removed(String),
    Matched(usize, YaraRule),
    /// A video or a long animation is being sampled.
    Sampled,
    Feature(usize, Feature),
    /// A search for features broke off.
    Unchecked(Gap),
    Gap(usize, Gap),
    /// A limit has ended the walk early.
    Stopped(Gap),
    Finished {
        skipped_pictures: u32,
    },
    InputLost(String),
    Unavailable(String),
}

pub(crate) fn send(out: &mut impl Write, message: &impl Serialize) -> io::Result<()> {
    let body = rmp_serde::to_vec_named(message).map_err(io::Error::other)?;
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

pub(crate) fn send_job(mut socket: &UnixStream, job: &Job, files: &JobFiles) -> io::Result<()> {
    let descriptors = Vec::from_iter(
        [&files.upload].into_iter().chain(&files.unpacked).chain(&files.rules).map(File::as_fd),
    );
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    sendmsg(socket, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL)?;
    send(&mut socket, job)
}

pub(crate) fn receive_job(mut socket: &UnixStream) -> io::Result<(Job, JobFiles)> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    recvmsg(socket, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC)?;
    let Some(RecvAncillaryMessage::ScmRights(descriptors)) = control.drain().next() else {
        return Err(io::ErrorKind::UnexpectedEof.into());
    };
    let mut files = descriptors.map(File::from);
    let upload = files.next().ok_or(io::ErrorKind::UnexpectedEof)?;
    Ok((receive(&mut socket)?, JobFiles { upload, unpacked: files.next(), rules: files.next() }))
}
