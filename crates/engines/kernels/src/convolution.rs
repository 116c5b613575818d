//! A convolution with its weights laid out for the processor at hand.

use crate::Window;

/// The most vectors of output channels that a tile computes at once.
pub(crate) const PANEL_VECTORS: usize = 3;

/// Proof that this processor has a vector unit for which there are kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InstructionSet {
    lanes: usize,
}

impl InstructionSet {
    /// The fastest comes first.
    pub fn available() -> Vec<Self> {
        #[cfg(target_arch = "x86_64")]
        let candidates = [
            (16, is_x86_feature_detected!("avx512f")),
            (8, is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma")),
        ];
        #[cfg(not(target_arch = "x86_64"))]
        let candidates = [];
        candidates
            .into_iter()
            .filter_map(|(lanes, is_present)| is_present.then_some(Self { lanes }))
            .collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activation {
    None,
    Relu,
    /// The exact one, with the error function.
    Gelu,
}

#[derive(Clone, Debug)]
pub struct Filter {
    /// Indexed by output channel, then input channel, then tap. A depthwise filter has one input
    /// channel for each output channel: the one of the same number.
    pub weights: Vec<f32>,
    /// One for each output channel.
    pub bias: Vec<f32>,
    pub is_depthwise: bool,
    pub activation: Activation,
}

#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub(crate) struct CacheLine([f32; 16]);

/// A run of output channels. Its weights are its bias, then a row for each tap and input channel,
/// each padded with zeros to whole vectors.
pub(crate) struct Panel {
    pub first_channel: usize,
    pub vectors: usize,
    pub weights: Vec<CacheLine>,
}

pub struct Convolution {
    set: InstructionSet,
    pub(crate) window: Window,
    pub(crate) input_channels: usize,
    pub(crate) output_channels: usize,
    pub(crate) is_depthwise: bool,
    pub(crate) activation: Activation,
    pub(crate) panels: Vec<Panel>,
    /// The input row that padding stands for.
    pub(crate) zeros: Vec<f32>,
}

impl Convolution {
    /// `None` if the filter's size does not fit the window.
    pub fn new(set: InstructionSet, window: Window, filter: &Filter) -> Option<Self> {
        let output_channels = filter.bias.len();
        let depth = filter.weights.len().checked_div(output_channels * window.taps)?;
        let fits = depth * output_channels * window.taps == filter.weights.len();
        if !fits || depth == 0 || (filter.is_depthwise && depth != 1) {
            return None;
        }
        let vectors = output_channels.div_ceil(set.lanes);
        let widest = if set.lanes == 16 { PANEL_VECTORS } else { 2 };
        let mut panels = Vec::new();
        let mut done = 0;
        // As even as they can be, since a narrow panel leaves the multipliers idle.
        for panels_left in (1..=vectors.div_ceil(widest)).rev() {
            let width = (vectors - done).div_ceil(panels_left);
            let channels = done * set.lanes..(done + width) * set.lanes;
            let weights = pack(filter, depth, window.taps, channels);
            panels.push(Panel { first_channel: done * set.lanes, vectors: width, weights });
            done += width;
        }
        let input_channels = if filter.is_depthwise { output_channels } else { depth };
        let Filter { is_depthwise, activation, .. } = *filter;
        let zeros = vec![0.0; input_channels];
        Some(Self {
            set,
            window,
            input_channels,
            output_channels,
            is_depthwise,
            activation,
            panels,
            zeros,
        })
    }

    /// Rows and columns.
    pub fn output_shape(&self) -> [usize; 2] {
        [self.window.output_rows, self.output_channels]
    }

    /// Writes `activation(filter * input + bias) + residual`. Panics if a length is wrong.
    pub fn apply(&self, input: &[f32], residual: Option<&[f32]>, output: &mut [f32]) {
        assert_eq!(input.len(), self.window.input_rows * self.input_channels);
        assert_eq!(output.len(), self.window.output_rows * self.output_channels);
        assert!(residual.is_none_or(|residual| residual.len() == output.len()));
        #[cfg(target_arch = "x86_64")]
        // SAFETY: an `InstructionSet` exists only if the processor has it, the panels were packed
        // for it, and the lengths were checked above.
        unsafe {
            let job = crate::tiles::Job::new(self, input, residual, output);
            if self.set.lanes == 16 { job.run_avx512() } else { job.run_avx2() }
        }
    }
}

fn pack(
    filter: &Filter,
    depth: usize,
    taps: usize,
    channels: std::ops::Range<usize>,
) -> Vec<CacheLine> {
    let width = channels.len();
    let mut lines = vec![CacheLine([0.0; 16]); (width * (1 + taps * depth)).div_ceil(16)];
    let mut set = |index: usize, value: f32| lines[index / 16].0[index % 16] = value;
    let per_channel = filter.bias.iter().zip(filter.weights.chunks(depth * taps));
    for (column, (bias, weights)) in per_channel.skip(channels.start).take(width).enumerate() {
        set(column, *bias);
        for (input, weights) in weights.chunks(taps).enumerate() {
            for (tap, weight) in weights.iter().enumerate() {
                set((1 + tap * depth + input) * width + column, *weight);
            }
        }
    }
    lines
}
