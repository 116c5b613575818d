//! PDQ, the perceptual hash that Meta published, so that lists from elsewhere can be used.

use std::array::from_fn;
use std::f32::consts::PI;

use super::Raster;

/// The picture is blurred and sampled down to this many points a side.
const SAMPLES: usize = 64;
/// Of their frequencies, this many a side make a bit each.
const KEPT: usize = 16;

type Frequencies = [[f32; KEPT]; KEPT];

/// The hash of the picture as it is, and then of its seven other orientations.
pub(crate) fn pdq(raster: &Raster) -> [[u64; 4]; 8] {
    let samples = sampled_luma(raster);
    let waves: [[f32; SAMPLES]; KEPT] =
        from_fn(|wave| from_fn(|at| (PI / 128.0 * ((wave + 1) * (2 * at + 1)) as f32).cos()));
    let along_rows: Vec<[f32; KEPT]> = samples
        .iter()
        .map(|row| waves.each_ref().map(|wave| dot(wave, row.iter().copied())))
        .collect();
    let frequencies: Frequencies = waves
        .each_ref()
        .map(|wave| from_fn(|column| dot(wave, along_rows.iter().map(|row| row[column]))));
    // Mirroring negates every other wave, and turning is mirroring with the sides swapped.
    from_fn(|turn| {
        let sign = |is_mirrored: bool, wave: usize| {
            if is_mirrored && wave.is_multiple_of(2) { -1.0 } else { 1.0 }
        };
        bits(from_fn(|row| {
            from_fn(|column| {
                let value =
                    if turn & 4 == 0 { frequencies[row][column] } else { frequencies[column][row] };
                value * sign(turn & 1 != 0, row) * sign(turn & 2 != 0, column)
            })
        }))
    })
}

fn dot(weights: &[f32], values: impl Iterator<Item = f32>) -> f32 {
    weights.iter().zip(values).map(|(weight, value)| weight * value).sum()
}

/// One for each frequency above the median.
fn bits(frequencies: Frequencies) -> [u64; 4] {
    let values = frequencies.as_flattened();
    let median = *values.to_vec().select_nth_unstable_by(127, f32::total_cmp).1;
    from_fn(|word| {
        (0..64).map(|bit| u64::from(values[64 * (3 - word) + bit] > median) << bit).sum()
    })
}

fn sampled_luma(raster: &Raster) -> Vec<[f32; SAMPLES]> {
    let (width, height) = (raster.width as usize, raster.height as usize);
    let (full_width, full_height) = raster.full_size;
    let columns = from_fn(|at| blur(at, full_width as usize, width));
    let sample_row = |at: usize| {
        let (first, weights) = blur(at, full_height as usize, height);
        let mut line: Vec<f32> = vec![0.0; 3 * width];
        for (weight, row) in weights.iter().zip(raster.rgb.chunks(3 * width).skip(first)) {
            line.iter_mut().zip(row).for_each(|(sum, sample)| *sum += weight * f32::from(*sample));
        }
        columns.each_ref().map(|(first, weights)| {
            let pixels = line.as_chunks().0.iter().skip(*first);
            dot(weights, pixels.map(|[r, g, b]| 0.299 * r + 0.587 * g + 0.114 * b))
        })
    };
    (0..SAMPLES).map(sample_row).collect()
}

/// The first pixel that a sample draws on, and the weights from there. PDQ takes a moving mean
/// twice, over a side of `full` pixels, of which the decoder may have made only `decoded`.
fn blur(sample: usize, full: usize, decoded: usize) -> (usize, Vec<f32>) {
    let window = full.div_ceil(2 * SAMPLES);
    let around = |at: usize| at.saturating_sub((window - 1) / 2)..(at + window / 2 + 1).min(full);
    let outer = around((2 * sample + 1) * full / (2 * SAMPLES));
    // JPEG shrinks by a whole factor, and rounds the size up.
    let factor: usize = ((full + decoded / 2) / decoded).max(1);
    let first = around(outer.start).start / factor;
    let mut weights: Vec<f32> = vec![0.0; 2 * window / factor + 2];
    for inner in outer.clone().map(around) {
        let share = 1.0 / (outer.len() * inner.len()) as f32;
        inner.for_each(|pixel| weights[pixel / factor - first] += share);
    }
    (first, weights)
}
