//! Finds the pictures that a screenshot or a collage is made of.
//!
//! A pasted picture is a rectangle whose sides are sharp and exactly straight. The edges in a photo
//! are neither, so a photo has no such rectangle, and costs nothing more.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::ops::Range;

use super::{Raster, View};

/// A pasted picture has sides of at least this many of the file's own pixels,
const LEAST_SIDE: u32 = 96;
/// and of at least this part of the shorter side of the whole.
const LEAST_PART: u32 = 10;
/// In per cent. A narrower rectangle is mostly a slice of a photo, between two posts or door frames.
const MAX_ASPECT: u32 = 250;
/// The least step at an edge, summed over the channels. The blocks of a JPEG make smaller ones.
const LEAST_STEP: u16 = 8;
/// How much of a side must show, in per cent. The rest may have the colour of the background.
const SIDE_SHOWN: u32 = 45;
/// How much of all four sides together must show.
const OUTLINE_SHOWN: u32 = 68;
/// A line that shows this much of the way across a rectangle cuts it in two.
const CUT_SHOWN: u32 = 80;
/// A rectangle that has this much of just three colours is a panel of text, or empty.
const PLAIN: usize = 75;
/// How many pixels are looked at along the shortest side that counts.
const PROBES: u32 = 16;
const MAX_LINES: usize = 160;
const MAX_CANDIDATES: usize = 20_000;
const MAX_PICTURES: usize = 24;

/// A row or column of the picture along which there is an edge.
struct Line {
    at: u32,
    /// For each probe along the line, how many of those before it met an edge.
    edges_before: Vec<u32>,
    probe_spacing: u32,
}

impl Line {
    /// In per cent. The picture's own border has no probes, and shows in full.
    fn shown(&self, span: &Range<u32>) -> u32 {
        let [first, end] = [span.start, span.end].map(|at| at.div_ceil(self.probe_spacing));
        match (self.edges_before.get(first as usize), self.edges_before.get(end as usize)) {
            (Some(before), Some(after)) => 100 * (after - before) / (end - first).max(1),
            _ => 100,
        }
    }

    fn is_border(&self) -> bool {
        self.edges_before.is_empty()
    }
}

/// The largest come first.
pub(crate) fn pasted_pictures(raster: &Raster) -> Vec<View> {
    let own_pixels = u64::from(LEAST_SIDE * raster.width) / u64::from(raster.full_size.0.max(1));
    let least = (raster.width.min(raster.height) / LEAST_PART).max(own_pixels as u32).max(PROBES);
    if raster.width.min(raster.height) < least {
        return Vec::new();
    }
    let columns = lines(raster.width, raster.height, least, |x, y| raster.pixel(x, y));
    let rows = lines(raster.height, raster.width, least, |y, x| raster.pixel(x, y));
    let mut candidates = rectangles(&columns, &rows, least);
    candidates.sort_by_key(|(outline, _)| Reverse(*outline));

    let (whole, mut found) = (raster.whole(), Vec::<View>::new());
    for (_, view) in candidates {
        // What takes in a clearer rectangle is that picture again, with a margin.
        let is_known = |known: &View| 10 * known.overlap(view) > 9 * known.area();
        if view.is_well_inside(whole) && !found.iter().any(is_known) && !is_plain(raster, view) {
            found.push(view);
        }
    }
    found.sort_by_key(|view| Reverse(view.area()));
    found.truncate(MAX_PICTURES);
    found
}

/// Of `count` parallel lines, the two borders and those with the longest edges, in their order.
fn lines(count: u32, length: u32, least: u32, pixel: impl Fn(u32, u32) -> [u8; 3]) -> Vec<Line> {
    let probe_spacing = least / PROBES;
    let probes = length.div_ceil(probe_spacing) as usize;
    let (mut edges, mut steps) = (Vec::new(), vec![0; count as usize + 4]);
    for along in (0..length).step_by(probe_spacing as usize) {
        let mut last = pixel(0, along);
        for (at, step) in (0..count).zip(&mut steps[2..]) {
            let before = std::mem::replace(&mut last, pixel(at, along));
            *step = before.into_iter().zip(last).map(|(a, b)| u16::from(a.abs_diff(b))).sum();
        }
        edges.extend(steps.array_windows().map(is_edge));
    }
    let edges_along = |at: u32| edges.iter().skip(at as usize).step_by(count as usize);
    let mut found = Vec::new();
    let mut edges_before = vec![0; probes + 1];
    for at in 1..count {
        for (probe, is_edge) in edges_along(at).enumerate() {
            edges_before[probe + 1] = edges_before[probe] + u32::from(*is_edge);
        }
        let stretches = edges_before.iter().zip(&edges_before[PROBES as usize..]);
        let solid = stretches.filter(|(start, end)| 100 * (*end - *start) >= CUT_SHOWN * PROBES);
        if let solid @ 1.. = solid.count() {
            found.push((solid, Line { at, edges_before: edges_before.clone(), probe_spacing }));
        }
    }
    found.sort_by_key(|(solid, _)| Reverse(*solid));
    let mut lines = Vec::from_iter(found.into_iter().take(MAX_LINES).map(|(_, line)| line));
    lines.extend([0, count].map(|at| Line { at, edges_before: Vec::new(), probe_spacing }));
    lines.sort_by_key(|line| line.at);
    lines
}

/// Whether the middle one of five steps between pixels stands out. Scaling smears an edge over two
/// steps, so the next one may be as large.
fn is_edge(&[far_before, before, step, after, far_after]: &[u16; 5]) -> bool {
    let texture = 3 * far_before.min(far_after) + (far_before + far_after) / 2;
    (step >= LEAST_STEP + texture) & (3 * step >= 2 * before.max(after))
}

/// The rectangles that these lines enclose and do not cut, each with how much of its outline shows.
fn rectangles(columns: &[Line], rows: &[Line], least: u32) -> Vec<(u32, View)> {
    let mut found = Vec::new();
    for (top, between, bottom) in pairs(rows) {
        let down = top.at..bottom.at;
        let height = bottom.at - top.at;
        if height < least || found.len() >= MAX_CANDIDATES {
            continue;
        }
        let sides = Vec::from_iter(columns.iter().filter(|line| line.shown(&down) >= SIDE_SHOWN));
        for (index, left) in sides.iter().enumerate() {
            for right in &sides[index + 1..] {
                let (across, width) = (left.at..right.at, right.at - left.at);
                let edges = [(*left, &down), (*right, &down), (top, &across), (bottom, &across)];
                if width >= least
                    && 100 * width.max(height) <= MAX_ASPECT * width.min(height)
                    && let Some(outline) = outline_shown(edges)
                    && between.iter().all(|row| row.shown(&across) < CUT_SHOWN)
                {
                    found.push((outline, View { left: left.at, top: top.at, width, height }));
                }
                if right.shown(&down) >= CUT_SHOWN {
                    break;
                }
            }
        }
    }
    found
}

/// Every two lines, with those between them.
fn pairs(lines: &[Line]) -> impl Iterator<Item = (&Line, &[Line], &Line)> {
    let after = move |first: usize| (first + 1..lines.len()).map(move |last| (first, last));
    let all = (0..lines.len()).flat_map(after);
    all.map(|(first, last)| (&lines[first], &lines[first + 1..last], &lines[last]))
}

/// `None` if too little shows. The picture's own borders are no evidence, and are left out.
fn outline_shown(sides: [(&Line, &Range<u32>); 4]) -> Option<u32> {
    let (mut sum, mut count) = (0, 0);
    for (line, span) in sides.into_iter().filter(|(line, _)| !line.is_border()) {
        sum += Some(line.shown(span)).filter(|shown| *shown >= SIDE_SHOWN)?;
        count += 1;
    }
    // The fewer sides there are, the likelier is a horizon or a door frame.
    sum.checked_div(count).filter(|shown| *shown >= OUTLINE_SHOWN + 6 * (4 - count))
}

fn is_plain(raster: &Raster, view: View) -> bool {
    let mut counts = HashMap::<[u8; 3], usize>::new();
    let middle = |side: u32, probe: u32| side * (2 * probe + 1) / (2 * PROBES);
    for probe in 0..PROBES * PROBES {
        let (x, y) = (middle(view.width, probe % PROBES), middle(view.height, probe / PROBES));
        let colour = raster.pixel(view.left + x, view.top + y).map(|level| level / 8);
        *counts.entry(colour).or_default() += 1;
    }
    let mut counts = Vec::from_iter(counts.into_values());
    counts.sort_unstable();
    100 * counts.iter().rev().take(3).sum::<usize>() >= PLAIN * (PROBES * PROBES) as usize
}
