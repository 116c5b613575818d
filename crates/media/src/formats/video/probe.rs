//! What video a file holds, learnt from its packets: the stated duration may be absent or false.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{BufRead, BufReader, Read};

use super::frames::input_options;
use crate::helpers::Helper;
use crate::sink::{INPUT_PATH, ReadError, ReadResult, Sink};

/// Later timestamps are nonsense, and would overflow the arithmetic on them.
pub(super) const MAX_SECONDS: f64 = 1e12;

#[derive(Default)]
pub(super) struct Stream {
    pub index: u64,
    pub width: u64,
    pub height: u64,
    pub packets: u64,
    pub is_encrypted: bool,
    /// Whether its codec says exactly which frames no other refers to. HEVC does so only within a layer.
    pub marks_references: bool,
    /// The whole seconds in which a frame, or a key frame, begins. In order.
    pub seconds: Vec<i64>,
    pub key_seconds: Vec<i64>,
    /// The last frame of each second that stays on screen for a second or more.
    pub long_frames: Vec<LongFrame>,
    times: Option<(f64, f64)>,
}

#[derive(Clone, Copy)]
pub(super) struct LongFrame {
    pub time: f64,
    pub seconds_shown: f64,
    pub is_alone_in_its_second: bool,
}

impl Stream {
    pub fn start(&self) -> f64 {
        self.times.map_or(0.0, |(start, _)| start)
    }

    pub fn end(&self) -> f64 {
        self.times.map_or(0.0, |(_, end)| end)
    }
}

#[derive(Default)]
struct Tally {
    stream: Stream,
    /// The times of the first and last frame in each second.
    seconds: BTreeMap<i64, (f64, f64)>,
    key_seconds: BTreeSet<i64>,
}

/// Cover art counts as a stream of one frame.
pub(super) fn video_streams(sink: &Sink, file: File, demuxer: &str) -> ReadResult<Vec<Stream>> {
    // The whole packet, since ffprobe 4.4 has no name for its side data alone.
    const ENTRIES: &str = "packet:stream=index,codec_name,width,height";
    let mut ffprobe = sink.run_with(Helper::Ffprobe, file.into(), |command| {
        command.args(input_options(sink, demuxer));
        // The attachments of an MKV have been read as files.
        let streams = if demuxer == "matroska" { "V" } else { "v" };
        command.args(["-select_streams", streams, "-show_entries", ENTRIES, "-of", "compact"]);
        command.arg(format!("file:{INPUT_PATH}"))
    })?;
    let streams = parse(&mut ffprobe)?;
    ffprobe.finish().map(|()| streams)
}

pub(super) fn parse(packets: impl Read) -> ReadResult<Vec<Stream>> {
    let mut tallies = BTreeMap::new();
    for line in BufReader::new(packets).lines() {
        note(&mut tallies, &line.map_err(ReadError::broken("video"))?);
    }
    let streams = tallies.into_iter().map(|(index, tally)| Stream {
        index,
        long_frames: long_frames(&tally.seconds),
        seconds: tally.seconds.into_keys().collect(),
        key_seconds: tally.key_seconds.into_iter().collect(),
        ..tally.stream
    });
    Ok(streams.collect())
}

fn long_frames(seconds: &BTreeMap<i64, (f64, f64)>) -> Vec<LongFrame> {
    let frames =
        seconds.values().zip(seconds.values().skip(1)).map(|(&(first, last), &(next, _))| {
            LongFrame {
                time: last,
                seconds_shown: next - last,
                is_alone_in_its_second: first == last,
            }
        });
    frames.filter(|frame| frame.seconds_shown >= 1.0).collect()
}

fn note(tallies: &mut BTreeMap<u64, Tally>, line: &str) -> Option<()> {
    let field =
        |name: &str| line.split('|').find_map(|field| field.strip_prefix(name)?.strip_prefix('='));
    let number = |name| field(name)?.parse::<u64>().ok();
    let Some(index) = number("stream_index") else {
        let stream = &mut tallies.entry(number("index")?).or_default().stream;
        (stream.width, stream.height) = (number("width")?, number("height")?);
        stream.marks_references = matches!(field("codec_name"), Some("h264" | "av1"));
        return Some(());
    };
    let tally = tallies.entry(index).or_default();
    tally.stream.packets += 1;
    tally.stream.is_encrypted |= line.contains("Encryption info");
    let time = |name| field(name)?.parse::<f64>().ok().filter(|time| time.abs() < MAX_SECONDS);
    let time = time("pts_time").or_else(|| time("dts_time"))?;
    let whole_stream = tally.stream.times.get_or_insert((time, time));
    for (first, last) in
        [whole_stream, tally.seconds.entry(time.floor() as i64).or_insert((time, time))]
    {
        (*first, *last) = (first.min(time), last.max(time));
    }
    if field("flags")?.contains('K') {
        tally.key_seconds.insert(time.floor() as i64);
    }
    Some(())
}
