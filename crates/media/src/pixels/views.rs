//! The parts of a picture that need a closer look. The classifier sees a small square, in which a
//! picture inside a wide border or a long strip would be a few pixels.

use super::Raster;

/// A border's pixels lie this close to its corner's. JPEG rings around a picture's edge.
const BORDER_RANGE: u8 = 24;
/// A frame may lie inside a mat.
const MAX_BORDERS: usize = 2;
/// What is smaller than this would only be a blur.
const LEAST_SIDE: u32 = 64;
/// A strip is at least this many times as long as it is wide.
const STRIP_RATIO: u32 = 3;
/// A longer strip gets longer pieces.
const MAX_PIECES: u32 = 100;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct View {
    pub left: u32,
    pub top: u32,
    pub width: u32,
    pub height: u32,
}

impl View {
    pub(super) fn area(self) -> u64 {
        u64::from(self.width) * u64::from(self.height)
    }

    pub(super) fn overlap(self, other: Self) -> u64 {
        let shared = |start: fn(Self) -> u32, length: fn(Self) -> u32| {
            let end = (start(self) + length(self)).min(start(other) + length(other));
            u64::from(end.saturating_sub(start(self).max(start(other))))
        };
        shared(|view| view.left, |view| view.width) * shared(|view| view.top, |view| view.height)
    }

    /// Whether it leaves out enough of `outer` to look different to the classifier.
    pub(super) fn is_well_inside(self, outer: Self) -> bool {
        5 * self.area() <= 4 * outer.area()
    }

    /// A rim of the background, even of one pixel, can halve a score. So can the ringing of a JPEG.
    pub fn without_rim(self) -> Self {
        let rim = self.width.min(self.height).div_ceil(64);
        Self {
            left: self.left + rim,
            top: self.top + rim,
            width: self.width - 2 * rim,
            height: self.height - 2 * rim,
        }
    }

    pub fn is_much_like(self, other: Self) -> bool {
        10 * self.overlap(other) >= 9 * self.area().max(other.area())
    }

    pub(super) fn transposed(self) -> Self {
        Self { left: self.top, top: self.left, width: self.height, height: self.width }
    }
}

/// The whole picture first.
pub(crate) fn views(raster: &Raster) -> Vec<View> {
    let mut inner = raster.whole();
    let (mut views, mut last) = (vec![inner], inner);
    for _ in 0..MAX_BORDERS {
        let Some(trimmed) = without_border(raster, inner) else { break };
        inner = trimmed;
        if inner.is_well_inside(last) {
            last = inner;
            views.push(inner.without_rim());
        }
    }
    if is_strip(last) {
        views.extend(squares(last));
    }
    views
}

pub(super) fn is_strip(View { width, height, .. }: View) -> bool {
    let short = width.min(height);
    short >= LEAST_SIDE && width.max(height) / short >= STRIP_RATIO
}

fn without_border(raster: &Raster, view: View) -> Option<View> {
    let pixel = |x: u32, y: u32| raster.pixel(x, y);
    let (columns, rows) = (view.left..view.left + view.width, view.top..view.top + view.height);
    let corner = pixel(view.left, view.top);
    let is_content =
        |x: u32, y: u32| pixel(x, y).iter().zip(corner).any(|(a, b)| a.abs_diff(b) > BORDER_RANGE);
    // A speck does not end a border, so every other pixel will do, and three must differ.
    let row = |y: &u32| columns.clone().step_by(2).filter(|x| is_content(*x, *y)).nth(2).is_some();
    let (top, bottom) = (rows.clone().find(row)?, rows.clone().rfind(row)?);
    let column =
        |x: &u32| (top..=bottom).step_by(2).filter(|y| is_content(*x, *y)).nth(2).is_some();
    let (left, right) = (columns.clone().find(column)?, columns.clone().rfind(column)?);
    let inner = View { left, top, width: right + 1 - left, height: bottom + 1 - top };
    (inner != view && inner.width.min(inner.height) >= LEAST_SIDE).then_some(inner)
}

/// Squares along the longer side, each of which shares three quarters with the next.
pub(super) fn squares(view: View) -> impl Iterator<Item = View> {
    let turned = move |part: View| if view.width > view.height { part } else { part.transposed() };
    let strip = turned(view);
    let width = strip.height.max(4 * (strip.width / MAX_PIECES));
    let room: u64 = strip.width.saturating_sub(width).into();
    let steps: u64 = (4 * room).div_ceil(width.max(1).into()).max(1);
    (0..=steps).map(move |step| {
        turned(View { left: strip.left + (room * step / steps) as u32, width, ..strip })
    })
}
