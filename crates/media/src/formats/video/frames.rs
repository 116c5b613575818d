//! One run of ffmpeg, which picks frames and scales them to the shape asked for.

use std::collections::VecDeque;
use std::fs::File;
use std::io::Read;
use std::sync::atomic::{AtomicBool, Ordering};

use super::probe::MAX_SECONDS;
use crate::helpers::Helper;
use crate::sink::{INPUT_PATH, ReadError, ReadResult, Sink};
use crate::{PictureOptions, PictureShape, Resize};

/// Prints each frame's time to the log, before the frame itself is written.
const LOG_TIMES: &str = r"metadata=add:key=taken:value=1,metadata=print:file='pipe\:2':direct=1";

/// The seconds between two looks for a change of scene.
pub(super) const COMPARE_SECS: f64 = 0.25;
/// Shorter, since the frame that is due may be one that is left out.
const SKIPPING_COMPARE_SECS: f64 = 0.2;
/// Keeps rounding from moving a frame into the interval before.
const MARGIN: f64 = 0.000_001;

/// ffmpeg before 5.1 has only `-vsync`, and from 9 on only `-fps_mode`.
static IS_OLD: AtomicBool = AtomicBool::new(false);

/// Gets each frame and its time.
pub(super) type OnFrame<'a> = dyn FnMut(&mut Sink, Vec<u8>, Option<f64>) -> ReadResult + 'a;

pub(super) struct Request<'a> {
    pub demuxer: &'a str,
    pub stream: u64,
    pub selection: &'a Selection,
    /// Leaves out the frames that no other refers to.
    pub skips_unreferenced: bool,
}

pub(super) enum Selection {
    All,
    EveryNth(u64),
    /// The first frame of each interval, in seconds, and the frames at the times in `also`. Some
    /// in between come too, to show where the scene changes.
    Timed {
        start: f64,
        interval: f64,
        key_frames_only: bool,
        also: Vec<f64>,
    },
}

impl Selection {
    /// Whether the frame is one of those asked for, and not one of those in between.
    pub fn is_sample(&self, previous: Option<f64>, time: Option<f64>) -> bool {
        let (Self::Timed { start, interval, also, .. }, Some(previous), Some(time)) =
            (self, previous, time)
        else {
            return true;
        };
        let slot = |time: f64| ((time - start + MARGIN) / interval).floor();
        slot(time) != slot(previous) || also.iter().any(|wanted| (wanted - time).abs() < 0.0005)
    }
}

pub(crate) fn input_options(sink: &Sink, demuxer: &str) -> Vec<String> {
    let max_pixels = sink.limits.max_pixels.min(i32::MAX as u64).to_string();
    let mut options = vec!["-v", "error", "-protocol_whitelist", "file", "-f", demuxer];
    options.extend(["-max_pixels", &max_pixels]);
    if demuxer == "mov" {
        // Some players show what an edit list cuts out.
        options.extend(["-ignore_editlist", "1"]);
    }
    options.into_iter().map(String::from).collect()
}

pub(super) fn decode(
    sink: &mut Sink,
    file: &File,
    request: &Request,
    on_frame: &mut OnFrame,
) -> ReadResult {
    if !IS_OLD.load(Ordering::Relaxed) {
        match run(sink, file, request, "-fps_mode", on_frame) {
            Err(ReadError::Gap(_, cause)) if cause.contains("fps_mode") => {
                IS_OLD.store(true, Ordering::Relaxed)
            }
            outcome => return outcome,
        }
    }
    run(sink, file, request, "-vsync", on_frame)
}

fn run(
    sink: &mut Sink,
    file: &File,
    request: &Request,
    timing: &str,
    on_frame: &mut OnFrame,
) -> ReadResult {
    let PictureOptions { shape, is_preview, .. } = sink.picture_options()?;
    let filters =
        format!("{},{LOG_TIMES},{}", select_filter(request), fit_filter(&shape, is_preview));
    let mut ffmpeg = sink.run_with(
        Helper::Ffmpeg,
        file.try_clone().map_err(ReadError::scratch)?.into(),
        |command| {
            command.args(["-nostdin", "-copyts", "-filter_threads", "1", "-threads", "4"]);
            command.args(input_options(sink, request.demuxer));
            if matches!(request.selection, Selection::Timed { key_frames_only: true, .. }) {
                command.args(["-skip_frame", "nokey"]);
            } else if request.skips_unreferenced {
                // The loop filter stays: without it errors pile up, and scores fall by half.
                command.args(["-skip_frame", "noref"]);
            }
            command.args([
                "-i",
                &format!("file:{INPUT_PATH}"),
                "-map",
                &format!("0:{}", request.stream),
            ]);
            command.args(["-vf", &filters, timing, "passthrough", "-threads", "1"]);
            command.args(["-pix_fmt", "rgb24", "-f", "rawvideo", "pipe:1"])
        },
    )?;

    let (mut log, mut times) = (String::new(), VecDeque::new());
    loop {
        let mut rgb = vec![0; shape.rgb_bytes()];
        if ffmpeg.read_exact(&mut rgb).is_err() {
            return ffmpeg.finish();
        }
        log += &ffmpeg.new_log();
        let whole_lines = log.rfind('\n').map_or(0, |at| at + 1);
        times.extend(log.drain(..whole_lines).as_str().lines().filter_map(frame_time));
        on_frame(sink, rgb, times.pop_front().flatten())?;
    }
}

/// `Some` for a line about a frame, with its time if it has one.
fn frame_time(line: &str) -> Option<Option<f64>> {
    let (_, time) = line.split_once("pts_time:")?;
    Some(time.trim().parse().ok().filter(|time: &f64| time.abs() < MAX_SECONDS))
}

fn select_filter(request: &Request) -> String {
    match request.selection {
        Selection::All => "null".into(),
        Selection::EveryNth(step) => format!("select='not(mod(n,{step}))'"),
        Selection::Timed { start, interval, also, .. } => {
            let compare_secs =
                if request.skips_unreferenced { SKIPPING_COMPARE_SECS } else { COMPARE_SECS };
            let step = interval / (interval / compare_secs).ceil();
            let slot = |time| format!("floor(({time}-({start})+{MARGIN})/{step})");
            format!(
                "select='not(eq({},{}))+{}'",
                slot("t"),
                slot("prev_selected_t"),
                is_any_of(also)
            )
        }
    }
}

/// Summed in halves, because ffmpeg limits an expression's depth.
fn is_any_of(times: &[f64]) -> String {
    match times {
        [] => "0".into(),
        [time] => format!("lt(abs(t-({time})),0.0005)"),
        _ => {
            let (first, second) = times.split_at(times.len() / 2);
            format!("({}+{})", is_any_of(first), is_any_of(second))
        }
    }
}

fn fit_filter(shape: &PictureShape, is_padded: bool) -> String {
    let (width, height) = shape.least_source_size();
    let proportions = match shape.resize {
        _ if is_padded => ":force_original_aspect_ratio=decrease",
        Resize::ShortSideThenCentreCrop { .. } => ":force_original_aspect_ratio=increase",
        _ => "",
    };
    let padding = if is_padded { format!("pad={width}:{height}:-1:-1,") } else { String::new() };
    format!(
        "scale={width}:{height}{proportions}:flags=bilinear+accurate_rnd+full_chroma_int,\
         format=rgb24,{padding}crop={}:{}",
        shape.width, shape.height
    )
}
