//! Seeded fuzzing: damaged files may give gaps, but never a panic in this crate, a crash or a hang.
//!
//! `FUZZ_SECS` and `FUZZ_SEED` make it a longer run with other inputs.

use std::time::{Duration, Instant};
use std::{env, fs};

use cordon_domain::Gap;
use cordon_media::{Source, WalkLimits};
use fastrand::Rng;
use image::imageops::{self, FilterType};

use crate::forms::{self, words};
use crate::support::*;

const QUICK_RUNS: usize = 3000;

/// Small files, so that mutations mostly hit structure.
fn seeds() -> Vec<(&'static str, Vec<u8>)> {
    let png = encode(imageops::resize(&decode(&FLAGGED), 36, 36, FilterType::Triangle));
    let is_small =
        |name: &str| !["iso", "ico", "inline", "pattern"].iter().any(|it| name.contains(it));
    let forms = [forms::STILLS, forms::DOCUMENTS, forms::ARCHIVES].concat();
    let mut seeds: Vec<_> = forms
        .iter()
        .filter(|it| is_small(it.0))
        .map(|(name, build)| (*name, build(&png)))
        .collect();
    let record = [b"\0\x6e\x1e\xf0", &*words(&[png.len() + 17]), &[0; 17], &png].concat();
    let package = [&[0; 4][..], b"\x02\0a\0b\0\0\0\x03\0", &words(&[0, png.len()]), &png].concat();
    seeds.extend([
        ("ico", forms::ffmpeg(&png, "-c:v bmp -pix_fmt bgra", "ico")),
        ("animated png", forms::movie(&png, "-f apng", "png")),
        ("encrypted pdf", fixture("empty-password-aes.pdf")),
        ("fax", fixture("group4.tiff")),
        ("video", forms::mp4(&png)),
        (
            "compound",
            compound(&[
                ("Data", &record),
                ("\u{1}Ole10Native", &package),
                ("Book", b"\x09\x08\0\0"),
            ]),
        ),
    ]);
    seeds
}

pub fn mutate(file: &mut Vec<u8>, other: &[u8], random: &mut Rng) {
    // Headers and directories are at the two ends.
    let near = random.usize(..file.len().min(200));
    let at = [near, file.len() - 1 - near, random.usize(..file.len())][random.usize(..3)];
    let end = |length: usize| (at + length).min(file.len());
    match random.u8(..8) {
        0 => file.truncate(at + 1),
        1 => file[at] ^= 1 << random.u8(..8),
        2 => file[at] = random.u8(..),
        3 => file[at] = file[at].wrapping_add_signed(random.i8(-4..=4)),
        4 => drop(file.drain(at.max(1)..end(random.usize(1..40)))),
        5 => {
            let from = random.usize(..other.len());
            drop(file.splice(at..at, other[from..].iter().take(random.usize(..600)).copied()));
        }
        _ => {
            let end = end([2, 4, 8][random.usize(..3)]);
            file[at..end].fill([0, 0xff, 0x7f, 0x80][random.usize(..4)]);
        }
    }
}

/// The random numbers, and how long to go on if this is a long run.
pub fn run_settings() -> (Rng, Option<Duration>) {
    let setting = |name| env::var(name).ok().map(|value| value.parse::<u64>().unwrap());
    (
        Rng::with_seed(setting("FUZZ_SEED").unwrap_or(4)),
        setting("FUZZ_SECS").map(Duration::from_secs),
    )
}

pub fn is_breakage(gap: &Gap) -> bool {
    ["internal error", "crashed", "max_decode_secs"].iter().any(|it| gap.message.contains(it))
}

#[test]
fn mutated_files_never_break_the_decoder() {
    let (mut random, long_run) = run_settings();
    let budget = WalkLimits {
        max_pixels: 1 << 20,
        max_animation_pixels: 1 << 23,
        max_expanded_bytes: 1 << 24,
        max_decode_secs: 30,
        ..WalkLimits::default()
    };
    // The helpers are other projects' parsers, and would take nearly all the time.
    let decoders = decoders_with_path("/nonexistent", &scratch_dir(), budget);
    let seeds = seeds();
    let (began, mut runs, mut with_pictures, mut with_gaps) = (Instant::now(), 0, 0, 0);
    while long_run.map_or(runs < QUICK_RUNS, |limit| began.elapsed() < limit) {
        let (name, seed) = &seeds[runs % seeds.len()];
        let mut file = seed.clone();
        for _ in 0..random.usize(1..=4) {
            mutate(&mut file, &seeds[random.usize(..seeds.len())].1, &mut random);
        }
        let seen = see_with(&decoders, &SHAPE, Source::Bytes(&file));
        let parts = walk_parts(&decoders, &file);
        // Only a limit, which decoding pictures reaches sooner, makes two walks differ.
        if seen.gaps.iter().all(|gap| gap.reason != cordon_domain::GapReason::LimitExceeded) {
            let [first, second] = [&seen.walk, &parts]
                .map(|walk| Vec::from_iter(walk.parts.iter().map(|part| &part.facts)));
            assert_eq!(first, second, "{name}, run {runs}");
        }
        for gap in seen.gaps.iter().chain(&parts.coverage.gaps) {
            if is_breakage(gap) {
                let kept = scratch_dir().with_file_name(format!("fuzz-failure-{runs}"));
                fs::write(&kept, &file).unwrap();
                panic!("{name}, kept as {}: {gap:?}", kept.display());
            }
        }
        runs += 1;
        with_pictures += usize::from(!seen.pictures.is_empty());
        with_gaps += usize::from(!seen.gaps.is_empty());
    }
    println!(
        "{runs} files from {} seeds: {with_pictures} gave pictures, {with_gaps} gaps",
        seeds.len()
    );
    assert!(
        with_pictures > runs / 20 && with_gaps > runs / 20,
        "the mutations are too harsh or too mild"
    );
}
