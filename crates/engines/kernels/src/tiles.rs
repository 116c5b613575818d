//! The inner loops. A tile is a few rows of one panel, and stays in registers until it is done.
//!
//! Nothing here uses a closure, which would be compiled without the instruction set.

#![allow(clippy::needless_range_loop, clippy::manual_memcpy)]

use std::arch::x86_64::{__m256, __m512};

use crate::convolution::{Activation, Convolution, PANEL_VECTORS, Panel};
use crate::vector::Vector;

/// Tiles that pass through all panels together, so that their input stays in the cache.
const TILES_PER_BLOCK: usize = 28;

/// One application of a convolution.
///
/// # Safety
/// Every method needs the instruction set that the panels were packed for, and slices of the
/// lengths that `Convolution::apply` checks.
pub(crate) struct Job<'a> {
    convolution: &'a Convolution,
    input: &'a [f32],
    residual: Option<&'a [f32]>,
    output: &'a mut [f32],
}

impl<'a> Job<'a> {
    pub fn new(
        convolution: &'a Convolution,
        input: &'a [f32],
        residual: Option<&'a [f32]>,
        output: &'a mut [f32],
    ) -> Self {
        Self { convolution, input, residual, output }
    }

    /// 7 rows of 3 vectors leave 11 of the 32 registers, and 7 divides the usual pixel counts.
    #[target_feature(enable = "avx512f")]
    pub unsafe fn run_avx512(mut self) {
        // SAFETY: the caller's promise.
        unsafe { self.run::<__m512, 7>() }
    }

    /// 6 rows of 2 vectors leave 4 of the 16 registers.
    #[target_feature(enable = "avx2,fma")]
    pub unsafe fn run_avx2(mut self) {
        // SAFETY: the caller's promise.
        unsafe { self.run::<__m256, 6>() }
    }

    #[inline(always)]
    unsafe fn run<V: Vector, const ROWS: usize>(&mut self) {
        let convolution = self.convolution;
        let (rows, block_rows) = (convolution.window.output_rows, ROWS * TILES_PER_BLOCK);
        // SAFETY: the caller's promise.
        let mut sums = [[unsafe { V::splat(0.0) }; PANEL_VECTORS]; ROWS];
        for block in (0..rows).step_by(block_rows) {
            for panel in &convolution.panels {
                for first_row in (block..rows.min(block + block_rows)).step_by(ROWS) {
                    // SAFETY: the caller's promise, and the tile is as wide as the panel.
                    unsafe {
                        match panel.vectors {
                            1 => self.sum::<V, ROWS, 1>(panel, first_row, &mut sums),
                            3 if V::LANES == 16 => {
                                self.sum::<V, ROWS, 3>(panel, first_row, &mut sums)
                            }
                            _ => self.sum::<V, ROWS, 2>(panel, first_row, &mut sums),
                        }
                        for vector in 0..panel.vectors {
                            let (channel, count) = self.span::<V>(panel, vector);
                            for row in first_row..rows.min(first_row + ROWS) {
                                self.finish(
                                    sums[row - first_row][vector],
                                    row * convolution.output_channels + channel,
                                    count,
                                );
                            }
                        }
                    }
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn sum<V: Vector, const ROWS: usize, const VECTORS: usize>(
        &self,
        panel: &Panel,
        first_row: usize,
        finished: &mut [[V; PANEL_VECTORS]; ROWS],
    ) {
        let convolution = self.convolution;
        // SAFETY: the panel holds one row of VECTORS vectors for the bias and for each step below.
        // A source has `input_channels` values, and `span` keeps within the output's channels.
        unsafe {
            let mut weights = panel.weights.as_ptr().cast::<f32>();
            let mut sums = [[V::splat(0.0); VECTORS]; ROWS];
            let bias = next_row::<V, VECTORS>(&mut weights);
            for row in 0..ROWS {
                for vector in 0..VECTORS {
                    sums[row][vector] = bias[vector];
                }
            }
            for tap in 0..convolution.window.taps {
                let mut sources = [std::ptr::null(); ROWS];
                for row in 0..ROWS {
                    sources[row] = self.source(first_row + row, tap);
                }
                if convolution.is_depthwise {
                    let factors = next_row::<V, VECTORS>(&mut weights);
                    for vector in 0..VECTORS {
                        let (channel, count) = self.span::<V>(panel, vector);
                        for row in 0..ROWS {
                            let values = V::load_first(sources[row].add(channel), count);
                            sums[row][vector] = values.mul_add(factors[vector], sums[row][vector]);
                        }
                    }
                    continue;
                }
                for channel in 0..convolution.input_channels {
                    let factors = next_row::<V, VECTORS>(&mut weights);
                    for row in 0..ROWS {
                        let value = V::splat(*sources[row].add(channel));
                        for vector in 0..VECTORS {
                            sums[row][vector] = value.mul_add(factors[vector], sums[row][vector]);
                        }
                    }
                }
            }
            // Copied one by one: an array that is indexed at run time cannot live in registers.
            for row in 0..ROWS {
                for vector in 0..VECTORS {
                    sums[row][vector].store((&raw mut finished[row][vector]).cast());
                }
            }
        }
    }

    /// The input row for a tap. A last tile that is not full repeats the last row.
    #[inline(always)]
    fn source(&self, row: usize, tap: usize) -> *const f32 {
        let Convolution { window, input_channels, zeros, .. } = self.convolution;
        match window.sources[row.min(window.output_rows - 1) * window.taps + tap] {
            source if source == window.input_rows => zeros.as_ptr(),
            source => self.input.as_ptr().wrapping_add(source * input_channels),
        }
    }

    /// The first channel of a panel's vector, and how many of its lanes are real channels.
    #[inline(always)]
    fn span<V: Vector>(&self, panel: &Panel, vector: usize) -> (usize, usize) {
        let channel = panel.first_channel + vector * V::LANES;
        (channel, V::LANES.min(self.convolution.output_channels - channel))
    }

    #[inline(always)]
    unsafe fn finish<V: Vector>(&mut self, sum: V, index: usize, count: usize) {
        // SAFETY: `count` values from `index` lie within one row of the output and the residual.
        unsafe {
            let mut value = match self.convolution.activation {
                Activation::None => sum,
                Activation::Relu => V::splat(0.0).max(sum),
                Activation::Gelu => gelu(sum),
            };
            if let Some(residual) = self.residual {
                value = value.add(V::load_first(residual.as_ptr().add(index), count));
            }
            let target = self.output.as_mut_ptr().add(index);
            if count == V::LANES { value.store(target) } else { value.store_first(target, count) }
        }
    }
}

#[inline(always)]
unsafe fn next_row<V: Vector, const VECTORS: usize>(weights: &mut *const f32) -> [V; VECTORS] {
    // SAFETY: the caller knows that a row is left.
    unsafe {
        let mut row = [V::splat(0.0); VECTORS];
        for vector in &mut row {
            *vector = V::load(*weights);
            *weights = weights.add(V::LANES);
        }
        row
    }
}

/// `max(x, 0) - |x| erfc(|x| / √2) / 2`, with erfc from Abramowitz and Stegun's formula 7.1.28,
/// which is within 3e-7.
#[inline(always)]
unsafe fn gelu<V: Vector>(x: V) -> V {
    const COEFFICIENTS: [f32; 6] =
        [2.765_672e-4, 1.520_143e-4, 9.270_527e-3, 4.228_201e-2, 7.052_308e-2, 1.0];
    // SAFETY: only arithmetic, in the caller's instruction set.
    unsafe {
        let positive = V::splat(0.0).max(x);
        let minus_half_magnitude = x.mul_add(V::splat(0.5), positive.mul(V::splat(-1.0)));
        let z = minus_half_magnitude.mul(V::splat(-std::f32::consts::SQRT_2));
        let mut base = V::splat(4.306_38e-5);
        for coefficient in COEFFICIENTS {
            base = base.mul_add(z, V::splat(coefficient));
        }
        for _ in 0..4 {
            base = base.mul(base);
        }
        positive.add(minus_half_magnitude.div(base))
    }
}
