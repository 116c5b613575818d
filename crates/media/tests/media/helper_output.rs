//! Seeded fuzzing of what helpers print. A file that takes a helper over controls all of it.

use std::fs;
use std::path::Path;
use std::time::Instant;

use cordon_media::{Source, WalkLimits};
use fastrand::Rng;

use crate::forms;
use crate::mutations::{is_breakage, mutate, run_settings};
use crate::support::*;

const QUICK_RUNS: usize = 600;

/// Stands in for every helper, and prints the files that bear its name.
const REPLAY: &str = "#!/bin/sh\n/bin/cat \"$0.log\" >&2\nexec /bin/cat \"$0.out\"\n";

const ODD_NUMBERS: &str = "0 -1 -0.0 N/A NaN inf -inf 1e308 1e-320 999999999999 -999999999999 18446744073709551615 4294967296";

fn packets(random: &mut Rng) -> Vec<u8> {
    let (count, step) = (random.u32(1..60), [0.001, 0.04, 1.0, 7.5, 1e9][random.usize(..5)]);
    let packet = |number: u32| {
        let (time, flags) =
            (f64::from(number) * step, if number.is_multiple_of(3) { "K_" } else { "__" });
        format!("packet|stream_index=0|pts_time={time}|dts_time={time}|flags={flags}\n")
    };
    ((0..count).map(packet).collect::<String>() + "stream|index=0|width=64|height=64\n").into()
}

/// Damage to single bytes seldom makes a number extreme.
fn with_odd_numbers(text: &[u8], random: &mut Rng) -> Vec<u8> {
    let odd: Vec<_> = ODD_NUMBERS.split(' ').collect();
    let text = String::from_utf8_lossy(text);
    let fields = text.split_inclusive(['|', '\n']).map(|field| match field.rfind(['=', ':']) {
        Some(at) if random.u8(..30) == 0 => {
            let end = &field[field.len() - 1..];
            format!("{}{}{end}", &field[..=at], odd[random.usize(..odd.len())])
        }
        _ => field.into(),
    });
    fields.collect::<String>().into()
}

fn install_helpers(folder: &Path) {
    for helper in ["ffprobe", "ffmpeg", "bsdtar"] {
        install_script(&folder.join(helper), REPLAY);
        fs::write(folder.join(format!("{helper}.log")), "").unwrap();
    }
}

#[test]
fn mutated_helper_output_never_breaks_the_decoder() {
    let (mut random, long_run) = run_settings();
    let folder = tempfile::tempdir().unwrap();
    install_helpers(folder.path());
    let write = |name, bytes: &[u8]| fs::write(folder.path().join(name), bytes).unwrap();
    write("ffmpeg.out", &fitted(&decode(&FLAGGED)).repeat(3));
    let times =
        b"frame:0 pts:0 pts_time:0\nframe:1 pts:9 pts_time:1.5\nframe:2 pts:99 pts_time:1e308\n";
    let cpio = forms::bsdtar("--format newc -b 1", &forms::ffmpeg(&FLAGGED, "-s 36x36", "png"));
    let (video, archive) = (sample("fifth-second.mp4"), cpio.clone());
    let decoders = [1, 5, 600].map(|max_video_frames| {
        let budget = WalkLimits { max_video_frames, max_decode_secs: 30, ..unconfined() };
        decoders_with_path(folder.path().to_str().unwrap(), &scratch_dir(), budget)
    });

    let (began, mut runs, mut with_pictures, mut with_gaps) = (Instant::now(), 0, [0; 2], [0; 2]);
    while long_run.map_or(runs < QUICK_RUNS, |limit| began.elapsed() < limit) {
        let (file, outputs) = if runs % 2 == 0 {
            let packets = with_odd_numbers(&packets(&mut random), &mut random);
            let log = with_odd_numbers(times, &mut random);
            (&video, vec![("ffprobe.out", packets), ("ffmpeg.log", log)])
        } else {
            (&archive, vec![("bsdtar.out", cpio.clone())])
        };
        for (name, mut output) in outputs {
            for _ in 0..random.usize(..=3) {
                mutate(&mut output, &cpio, &mut random);
            }
            write(name, &output);
        }
        let seen = see_with(&decoders[runs % 3], &SHAPE, Source::Bytes(file));
        assert!(!seen.gaps.iter().any(is_breakage), "run {runs}: {:?}", seen.gaps);
        // JSON has no other numbers.
        assert!(seen.pictures.iter().filter_map(|it| it.info.location.second).all(f64::is_finite));
        with_pictures[runs % 2] += usize::from(!seen.pictures.is_empty());
        with_gaps[runs % 2] += usize::from(!seen.gaps.is_empty());
        runs += 1;
    }
    println!("{runs} outputs: {with_pictures:?} gave pictures, {with_gaps:?} gaps");
    assert!([with_pictures, with_gaps].concat().iter().all(|count| *count > runs / 40));
}
