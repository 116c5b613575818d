//! The parts of a large picture that a policy's `tiles` asks for, whatever its layout.

use std::collections::BTreeMap;
use std::ops::Range;

use super::views::{is_strip, squares};
use super::{Raster, View};

/// The classifier sees a smaller picture almost in full.
const LEAST_SIDE: u32 = 400;
/// A page's background varies by no more than this.
const BACKGROUND_RANGE: u8 = 12;
const MAX_INSETS: usize = 8;
/// About how many pixels are looked at along a line.
const PROBES: u32 = 200;

pub(crate) fn tiles(raster: &Raster) -> Vec<View> {
    let whole = raster.whole();
    let (short, long) = (whole.width.min(whole.height), whole.width.max(whole.height));
    if short < LEAST_SIDE {
        return Vec::new();
    }
    let mut tiles = insets(raster, short / 5);
    tiles.retain(|inset| inset.is_well_inside(whole));
    tiles.truncate(MAX_INSETS);
    // A strip is cut into squares with or without tiles.
    if !is_strip(whole) {
        let (width, height) = (whole.width / 2, whole.height / 2);
        tiles.extend((0..9).map(|at| View {
            left: at % 3 * width / 2,
            top: at / 3 * height / 2,
            width,
            height,
        }));
        tiles.extend(squares(whole).filter(|_| 5 * u64::from(long) > 8 * u64::from(short)));
    }
    tiles
}

/// The solid blocks on a plain background. Text does not make one: its lines have gaps.
fn insets(raster: &Raster, least_side: u32) -> Vec<View> {
    let Some(background) = background(raster) else { return Vec::new() };
    let is_content = |x: u32, y: u32| {
        raster.pixel(x, y).iter().zip(background).any(|(a, b)| a.abs_diff(b) > BACKGROUND_RANGE)
    };
    let is_filled = |line: Range<u32>, least: u32, is_content: &dyn Fn(u32) -> bool| {
        probes(line.clone()).filter(|at| is_content(*at)).count() * line.len()
            >= least as usize * probes(line).count()
    };
    let mut found = Vec::new();
    let is_row = |y: u32| is_filled(0..raster.width, least_side, &|x| is_content(x, y));
    for rows in runs(raster.height, least_side, is_row) {
        let (top, height) = (rows.start, rows.end - rows.start);
        let least = height * 2 / 5;
        let is_column = |x: u32| is_filled(rows.clone(), least, &|y| is_content(x, y));
        // A caption that touches the block has joined it.
        let (top, height) = (top + height / 50, height - height / 25);
        let block =
            |run: Range<u32>| View { left: run.start, top, width: run.end - run.start, height };
        found.extend(runs(raster.width, least_side, is_column).into_iter().map(block));
    }
    found
}

/// The commonest colour, if a fifth of the picture has it.
fn background(raster: &Raster) -> Option<[u8; 3]> {
    let mut counts = BTreeMap::new();
    for y in probes(0..raster.height) {
        for x in probes(0..raster.width) {
            *counts.entry(raster.pixel(x, y).map(|level| level & !7 | 4)).or_default() += 1;
        }
    }
    let total: usize = counts.values().sum();
    counts
        .into_iter()
        .max_by_key(|(_, count)| *count)
        .filter(|(_, count)| 5 * count >= total)
        .map(|entry| entry.0)
}

fn probes(line: Range<u32>) -> impl Iterator<Item = u32> {
    let step: usize = (line.len() / PROBES as usize).max(1);
    line.step_by(step)
}

fn runs(length: u32, least: u32, holds: impl Fn(u32) -> bool) -> Vec<Range<u32>> {
    let breaks: Vec<u32> = (0..length).filter(|at| !holds(*at)).chain([length]).collect();
    let starts = [0].into_iter().chain(breaks.iter().map(|at| at + 1));
    starts
        .zip(&breaks)
        .map(|(start, end)| start..*end)
        .filter(|run| run.len() >= least as usize)
        .collect()
}
