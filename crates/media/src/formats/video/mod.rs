//! Video through ffmpeg. The demuxer is always named, so a file cannot pass itself off as a
//! playlist and have other files or addresses opened.

mod frames;
mod probe;
mod scenes;

use std::fs::File;

pub(super) use self::frames::input_options;
use self::frames::{COMPARE_SECS, OnFrame, Request, Selection};
use self::probe::Stream;
use self::scenes::{Frame, Scenes};
use crate::Reliability;
use crate::bytes::Fields;
use crate::helpers::Helper;
use crate::scratch::Outputs;
use crate::sink::{Blob, Content, INPUT_PATH, Position, ReadError, ReadResult, Sink};

/// Each stream costs a run of ffmpeg.
const MAX_STREAMS: usize = 64;
/// Their times must fit in one command-line argument.
const MAX_LONG_FRAMES: usize = 2000;
/// A clip of a few seconds still gives this many frames.
const LEAST_FRAMES: f64 = 4.0;
/// Among this many frames, one that stands out alone is likelier chance than a finding.
const MANY_FRAMES: u64 = 200;
/// Smaller frames cost too little to be worth a second run of ffmpeg.
const LEAST_SKIPPING_SIDE: u64 = 720;

pub(crate) fn read(sink: &mut Sink, content: Blob<'_>, demuxer: &str) -> ReadResult {
    read_streams(sink, content, demuxer, 1)
}

/// An AVIF or HEIC sequence: every frame, unless it is as long as a video.
pub(crate) fn read_animation(sink: &mut Sink, content: Blob<'_>) -> ReadResult {
    read_streams(sink, content, "mov", sink.limits.max_video_frames.into())
}

/// An image sequence as an animated PNG. `None` if nothing in it moves.
pub(crate) fn to_animated_png(sink: &mut Sink, content: Blob<'_>) -> ReadResult<Option<Content>> {
    let streams = probe::video_streams(sink, content.to_file()?, "mov")?;
    let moving = Vec::from_iter(streams.iter().filter(|stream| stream.packets > 1));
    let filter = match moving[..] {
        [] => return Ok(None),
        // Transparency is a second track.
        [colour, alpha] if content.bytes.holds(b"auxiliary:alpha") => {
            format!("[0:{}][0:{}]alphamerge,format=rgba", colour.index, alpha.index)
        }
        [colour, ..] => format!("[0:{}]format=rgb24", colour.index),
    };
    let (input, output) = (format!("file:{INPUT_PATH}"), format!("{}/frames.png", Outputs::PATH));
    let options = input_options(sink, "mov");
    let args = ["-nostdin", "-threads", "1"].into_iter().chain(options.iter().map(String::as_str));
    let rest = [
        "-i",
        &input,
        "-filter_complex",
        &filter,
        "-map_metadata",
        "-1",
        "-vsync",
        "vfr",
        "-enc_time_base",
        "1:1000",
        "-plays",
        "0",
        "-f",
        "apng",
        &output,
    ];
    let (mut outputs, ending) =
        sink.run_for_files(Helper::Ffmpeg, &Vec::from_iter(args.chain(rest)), content.to_file()?)?;
    ending.map(|()| outputs.pop().map(|(_, animation)| animation))
}

/// Streams of up to `whole_up_to` frames are not sampled.
fn read_streams(sink: &mut Sink, content: Blob<'_>, demuxer: &str, whole_up_to: u64) -> ReadResult {
    let file = content.to_file()?;
    let copy = || file.try_clone().map_err(ReadError::scratch);
    let mut streams = probe::video_streams(sink, copy()?, demuxer)?;
    // An empty track beside another shows nothing. Alone, it is what is left of a broken file, unless it
    // only describes the fragments that other files will bring.
    let is_description = || {
        content.bytes.len() < 1 << 20
            && content.bytes.holds(b"mvex")
            && !content.bytes.holds(b"mdat")
    };
    if streams.iter().any(|stream| stream.packets > 0) || is_description() {
        streams.retain(|stream| stream.packets > 0);
    }
    for stream in streams.iter().take(MAX_STREAMS) {
        let read = |sink: &mut Sink| read_stream(sink, copy()?, demuxer, stream, whole_up_to);
        if streams.len() > 1 {
            sink.decode_named(&format!("stream {}", stream.index), read)?;
        } else {
            sink.catch_gap(read)?;
        }
    }
    if streams.len() > MAX_STREAMS {
        return Err(ReadError::over_limit(format!("it has over {MAX_STREAMS} video streams")));
    }
    Ok(())
}

fn read_stream(
    sink: &mut Sink,
    file: File,
    demuxer: &str,
    stream: &Stream,
    whole_up_to: u64,
) -> ReadResult {
    sink.check_pixels(stream.width, stream.height)?;
    if stream.is_encrypted {
        return Err(ReadError::encrypted("video"));
    }
    if stream.packets == 0 {
        return Err(ReadError::undecodable("the video has no frames"));
    }
    let is_whole = stream.packets <= whole_up_to;
    let (selection, expected) = if is_whole {
        (Selection::All, stream.packets)
    } else {
        sink.note_sampling()?;
        sampling(stream, sink.limits.max_video_frames.into())
    };
    let reliability = if stream.packets >= MANY_FRAMES && !is_whole {
        Reliability::NeedsSecondFrame
    } else {
        Reliability::Reliable
    };
    let mut scenes = Scenes::new(reliability, sink.limits.max_video_frames);
    let (mut decoded, mut previous): (u32, Option<f64>) = (0, None);
    let mut take = |sink: &mut Sink, rgb: Vec<u8>, time: Option<f64>| {
        let is_sample = selection.is_sample(previous, time);
        (decoded, previous) = (decoded + u32::from(is_sample), time);
        let position = match (&selection, time) {
            _ if stream.packets == 1 => Position::default(),
            (Selection::All, _) => Position::frame(decoded),
            (Selection::EveryNth(step), _) => {
                Position::frame((u64::from(decoded - 1) * step + 1) as u32)
            }
            (_, time) => {
                let since_start = time.map_or(0.0, |time| (time - stream.start()).max(0.0));
                Position {
                    second: Some((since_start * 1000.0).round() / 1000.0),
                    ..Position::default()
                }
            }
        };
        scenes.add(sink, Frame { rgb, position, is_sample })
    };
    let request =
        Request { demuxer, stream: stream.index, selection: &selection, skips_unreferenced: false };
    decode_needed_frames(sink, &file, request, stream, &mut take).and(scenes.finish(sink))?;
    // ffmpeg passes over frames that it cannot decode, and still reports success. A few go
    // missing in sound files too, such as those before the first key frame of a recording.
    if decoded == 0 || u64::from(decoded) + 2 + expected / 10 < expected {
        let cause = format!("only {decoded} of the {expected} frames sought can be decoded");
        return Err(ReadError::undecodable(cause));
    }
    Ok(())
}

/// Hurries through a large video for as long as that leaves no longer stretch unseen than a compare_secs,
/// and decodes the rest in full.
fn decode_needed_frames(
    sink: &mut Sink,
    file: &File,
    request: Request,
    stream: &Stream,
    on_frame: &mut OnFrame,
) -> ReadResult {
    let mut reached = None;
    if stream.marks_references
        && stream.packets >= MANY_FRAMES
        && stream.width.min(stream.height) >= LEAST_SKIPPING_SIDE
        && matches!(request.selection, Selection::Timed { key_frames_only: false, .. })
    {
        let quick = Request { skips_unreferenced: true, ..request };
        let outcome = frames::decode(sink, file, &quick, &mut |sink, rgb, time| {
            let last = reached.unwrap_or(stream.start());
            let is_near = |time: &f64| (-0.001..COMPARE_SECS + 0.001).contains(&(time - last));
            reached =
                Some(time.filter(is_near).ok_or(ReadError::undecodable("frames are missing"))?);
            on_frame(sink, rgb, time)
        });
        match outcome {
            Ok(()) if reached.is_some_and(|time| time > stream.end() - 0.001) => return Ok(()),
            Ok(()) | Err(ReadError::Gap(..)) => {}
            Err(fault) => return Err(fault),
        }
    }
    frames::decode(sink, file, &request, &mut |sink, rgb, time| {
        reached = reached.filter(|reached| time.is_some_and(|time| time <= *reached));
        if reached.is_some() { Ok(()) } else { on_frame(sink, rgb, time) }
    })
}

/// Works out the samples for what ffprobe printed, without taking them.
pub(crate) fn plan(packets: &[u8]) -> ReadResult {
    for stream in probe::parse(packets)?.iter().filter(|stream| stream.packets > 0) {
        sampling(stream, 5).0.is_sample(Some(stream.start()), Some(stream.end()));
    }
    Ok(())
}

/// Which frames to take, and how many that makes.
fn sampling(stream: &Stream, max_frames: u64) -> (Selection, u64) {
    let start = stream.start();
    let span = stream.end() - start;
    if stream.seconds.is_empty() {
        let step = stream.packets.div_ceil(max_frames);
        return (Selection::EveryNth(step), stream.packets / step);
    }
    if span < LEAST_FRAMES && max_frames as f64 > LEAST_FRAMES {
        let interval = (span / LEAST_FRAMES).max(0.001);
        let also = [long_frame_times(stream, 1), vec![stream.end()]].concat();
        return (Selection::Timed { start, interval, key_frames_only: false, also }, 1);
    }
    // Counting only the intervals that have frames keeps one stray timestamp, hours after the
    // rest, from thinning out the sample.
    let start = start.floor();
    let count = |seconds: &[i64], interval: u64| {
        let slot = |second: i64| second.abs_diff(start as i64) / interval;
        seconds.chunk_by(|a, b| slot(*a) == slot(*b)).count() as u64
    };
    let mut interval = (stream.seconds.len() as u64).div_ceil(max_frames);
    while count(&stream.seconds, interval) > max_frames {
        interval += interval.div_ceil(16);
    }
    let (all, with_key_frame) =
        (count(&stream.seconds, interval), count(&stream.key_seconds, interval));
    // Decoding only key frames is many times faster. The last, short interval may lack one.
    let mut also = long_frame_times(stream, interval);
    let key_frames_only = interval > 1 && with_key_frame + 1 >= all && also.is_empty();
    // Players keep showing the last frame.
    also.push(stream.end());
    (Selection::Timed { start, interval: interval as f64, key_frames_only, also }, all)
}

/// Frames that are shown for a whole interval, but may not be the first of any.
fn long_frame_times(stream: &Stream, interval: u64) -> Vec<f64> {
    let mut frames = stream.long_frames.clone();
    frames.retain(|frame| {
        frame.seconds_shown >= interval as f64 && !(interval == 1 && frame.is_alone_in_its_second)
    });
    frames.sort_by(|a, b| b.seconds_shown.total_cmp(&a.seconds_shown));
    frames.iter().take(MAX_LONG_FRAMES).map(|frame| frame.time).collect()
}
