//! One run of ffmpeg, which picks frames and scales them to the shape asked for.

use std::collections::VecDeque;
use std::fs::File;
use std::io::Read;

use super::probe::MAX_SECONDS;
use crate::helpers::Helper;
use crate::walk::{INPUT_PATH, Outcome, Spot, Walker};
use crate::{PictureShape, Resize};

/// Prints each frame's time to the log, before the frame itself is written.
const LOG_TIMES: &str = r"metadata=add:key=taken:value=1,metadata=print:file='pipe\:2':direct=1";

pub(super) struct Request<'a> {
    pub demuxer: &'a str,
    pub stream: u64,
    pub selection: Selection,
}

pub(super) enum Selection {
    First,
    All,
    EveryNth(u64),
    /// The first frame of each interval, in seconds, and the frames at the times in `also`.
    Timed {
        start: f64,
        interval: f64,
        key_frames_only: bool,
        also: Vec<f64>,
    },
}

pub(super) fn input_options(walker: &Walker, demuxer: &str) -> Vec<String> {
    let max_pixels = walker.budget.max_pixels.min(i32::MAX as u64).to_string();
    let mut options = vec!["-v", "error", "-protocol_whitelist", "file", "-f", demuxer];
    options.extend(["-max_pixels", &max_pixels]);
    if demuxer == "mov" {
        // Some players show what an edit list cuts out.
        options.extend(["-ignore_editlist", "1"]);
    }
    options.into_iter().map(String::from).collect()
}

/// Returns the number of frames decoded. `spot` gets each one's number and time.
pub(super) fn decode(
    walker: &mut Walker,
    file: File,
    request: &Request,
    spot: impl Fn(u32, Option<f64>) -> Spot,
) -> Outcome<u32> {
    let shape = walker.shape()?;
    let filters =
        format!("{},{LOG_TIMES},{}", select_filter(&request.selection), fit_filter(&shape));
    let mut ffmpeg = walker.run_with(Helper::Ffmpeg, file.into(), |command| {
        command.args(["-nostdin", "-copyts", "-filter_threads", "1", "-threads", "4"]);
        command.args(input_options(walker, request.demuxer));
        if matches!(request.selection, Selection::Timed { key_frames_only: true, .. }) {
            command.args(["-skip_frame", "nokey"]);
        }
        command.args([
            "-i",
            &format!("file:{INPUT_PATH}"),
            "-map",
            &format!("0:{}", request.stream),
        ]);
        if matches!(request.selection, Selection::First) {
            command.args(["-frames:v", "1"]);
        }
        command.args(["-vf", &filters, "-vsync", "passthrough", "-threads", "1"]);
        command.args(["-pix_fmt", "rgb24", "-f", "rawvideo", "pipe:1"])
    })?;

    let (mut log, mut times) = (String::new(), VecDeque::new());
    let mut decoded = 0;
    loop {
        let mut rgb = vec![0; shape.rgb_bytes()];
        if ffmpeg.read_exact(&mut rgb).is_err() {
            return ffmpeg.finish().map(|()| decoded);
        }
        log += &ffmpeg.new_log();
        let whole_lines = log.rfind('\n').map_or(0, |at| at + 1);
        times.extend(log.drain(..whole_lines).as_str().lines().filter_map(frame_time));
        decoded += 1;
        walker.fitted_picture(rgb, spot(decoded, times.pop_front().flatten()))?;
    }
}

/// `Some` for a line about a frame, with its time if it has one.
fn frame_time(line: &str) -> Option<Option<f64>> {
    let (_, time) = line.split_once("pts_time:")?;
    Some(time.trim().parse().ok().filter(|time: &f64| time.abs() < MAX_SECONDS))
}

fn select_filter(selection: &Selection) -> String {
    match selection {
        Selection::First | Selection::All => "null".into(),
        Selection::EveryNth(step) => format!("select='not(mod(n,{step}))'"),
        Selection::Timed { start, interval, also, .. } => {
            // The margin keeps rounding from moving a frame into the interval before.
            let slot = |time| format!("floor(({time}-({start})+0.000001)/{interval})");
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

fn fit_filter(shape: &PictureShape) -> String {
    let (width, height) = shape.least_source_size();
    let proportions = match shape.resize {
        Resize::ShortSideThenCentreCrop { .. } => ":force_original_aspect_ratio=increase",
        _ => "",
    };
    format!(
        "scale={width}:{height}{proportions}:flags=bilinear+accurate_rnd+full_chroma_int,\
         format=rgb24,crop={}:{}",
        shape.width, shape.height
    )
}
