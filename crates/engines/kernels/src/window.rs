//! Which input pixels each output pixel reads.

/// How a filter slides along the height or the width.
#[derive(Clone, Copy, Debug)]
pub struct Axis {
    pub input: usize,
    pub output: usize,
    pub taps: usize,
    pub stride: usize,
    pub dilation: usize,
    pub padding_before: usize,
}

impl Axis {
    fn source(&self, position: usize, tap: usize) -> Option<usize> {
        let padded = position * self.stride + tap * self.dilation;
        padded.checked_sub(self.padding_before).filter(|&source| source < self.input)
    }
}

#[derive(Clone, Debug)]
pub struct Window {
    pub(crate) input_rows: usize,
    pub(crate) output_rows: usize,
    pub(crate) taps: usize,
    /// For each output row and tap, an input row, or `input_rows` for padding.
    pub(crate) sources: Vec<usize>,
}

impl Window {
    pub fn sliding(y: Axis, x: Axis) -> Self {
        let (input_rows, output_rows, taps) =
            (y.input * x.input, y.output * x.output, y.taps * x.taps);
        let mut sources = Vec::with_capacity(output_rows * taps);
        for row in 0..output_rows {
            sources.extend((0..taps).map(|tap| {
                let source = y
                    .source(row / x.output, tap / x.taps)
                    .zip(x.source(row % x.output, tap % x.taps));
                source.map_or(input_rows, |(down, across)| down * x.input + across)
            }));
        }
        Self { input_rows, output_rows, taps, sources }
    }

    /// Each row reads itself, which makes a convolution a matrix product.
    pub fn pointwise(rows: usize) -> Self {
        Self { input_rows: rows, output_rows: rows, taps: 1, sources: (0..rows).collect() }
    }
}
