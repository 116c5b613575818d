//! An ONNX classifier on tract.

use std::panic::{AssertUnwindSafe, catch_unwind};

use cordon_kernels::InstructionSet;
use tract_onnx::prelude::*;
use tract_onnx::tract_core::internal::{TractErrorContext, ensure};

use super::manifest::{Activation, Channels, InputSpec, Layout, Manifest, OutputSpec};
use super::rewrite::rewrite;

/// As a share of each score.
const REWRITE_TOLERANCE: f32 = 0.001;

/// One optimised plan, shared by all threads.
pub(super) struct Model {
    plan: Arc<TypedRunnableModel>,
    input: InputSpec,
    output: OutputSpec,
    pub is_rewritten: bool,
}

impl Model {
    /// Also proves, on one picture, that the model works as the manifest says.
    pub fn load(onnx: &[u8], manifest: &Manifest, fast_kernels: bool) -> TractResult<Self> {
        let (input, output) = (manifest.input.clone(), manifest.output.clone());
        // The file's own shapes have a free batch size, which conflicts with a fixed one.
        let mut graph = tract_onnx::onnx()
            .with_ignore_output_shapes(true)
            .with_ignore_value_info(true)
            .model_for_read(&mut &*onnx)?;
        ensure!(graph.inputs.len() == 1, "it has {} inputs, not one", graph.inputs.len());
        graph.set_input_fact(0, f32::fact(tensor_shape(&input)).into())?;
        let graph = graph.into_typed()?;
        ensure!(output.index < graph.outputs.len(), "it has no output {}", output.index);
        let scores = graph.output_fact(output.index)?.shape.volume().to_string();
        let labels = output.labels.len();
        ensure!(
            scores == labels.to_string(),
            "it gives {scores} scores, but output.labels has {labels}"
        );
        let graph = graph.into_decluttered()?;
        let plan = graph.clone().into_optimized()?.into_runnable()?;
        let standard = Self { plan, input, output, is_rewritten: false };
        let expected = standard.classify(&standard.test_picture())?;
        let Some(&set) = InstructionSet::available().first().filter(|_| fast_kernels) else {
            return Ok(standard);
        };
        let faster = catch_unwind(AssertUnwindSafe(|| standard.rewritten(&graph, set, &expected)));
        Ok(faster.unwrap_or_else(|_| Err(TractError::msg("the rewrite crashed"))).unwrap_or_else(
            |error| {
                tracing::warn!("the model runs on tract's slower kernels: {error:#}");
                standard
            },
        ))
    }

    /// A manifest can bring any graph, so a rewrite has to show that it kept the scores.
    fn rewritten(
        &self,
        graph: &TypedModel,
        set: InstructionSet,
        expected: &[f32],
    ) -> TractResult<Self> {
        let mut graph = rewrite(graph, set)?;
        // Not decluttered again: tract trips over the changes of layout.
        graph.optimize()?;
        let plan = graph.into_runnable()?;
        let model = Self {
            plan,
            input: self.input.clone(),
            output: self.output.clone(),
            is_rewritten: true,
        };
        let scores = model.classify(&self.test_picture())?;
        let agree = |(score, expected): (&f32, &f32)| {
            (score - expected).abs() <= expected * REWRITE_TOLERANCE + f32::EPSILON
        };
        ensure!(
            scores.iter().zip(expected).all(agree),
            "rewritten, it gives {scores:?}, not {expected:?}"
        );
        Ok(model)
    }

    /// Coloured stripes that no transposition or mirroring leaves the same.
    fn test_picture(&self) -> Vec<u8> {
        let (width, height) = (self.input.width, self.input.height);
        let pixel =
            |index: u32| [index % width * 3, index / width * 7, index / 5].map(|level| level as u8);
        (0..width * height).flat_map(pixel).collect()
    }

    /// One score from 0 to 1 for each label.
    pub fn classify(&self, rgb: &[u8]) -> TractResult<Vec<f32>> {
        let outputs = self.plan.run(tvec![self.tensor(rgb)?.into()])?;
        let output =
            outputs.get(self.output.index).context("the output is missing")?.cast_to::<f32>()?;
        let mut scores = output.try_as_plain_ram()?.as_slice::<f32>()?.to_vec();
        activate(self.output.activation, &mut scores);
        // Written so that NaN fails too: it would pass every threshold as harmless.
        ensure!(
            scores.iter().all(|score| (-0.001..=1.001).contains(score)),
            "the scores are not between 0 and 1; check output.activation in the manifest"
        );
        Ok(scores.into_iter().map(|score| score.clamp(0.0, 1.0)).collect())
    }

    fn tensor(&self, rgb: &[u8]) -> TractResult<Tensor> {
        let spec = &self.input;
        let pixels = rgb.as_chunks::<3>().0;
        ensure!(
            pixels.len() == spec.width as usize * spec.height as usize,
            "the picture has the wrong size"
        );
        let sources = match spec.channels {
            Channels::Rgb => [0, 1, 2],
            Channels::Bgr => [2, 1, 0],
        };
        let levels: [[f32; 256]; 3] = std::array::from_fn(|channel| {
            std::array::from_fn(|level| {
                (level as f32 / spec.divisor - spec.mean[channel]) / spec.std[channel]
            })
        });
        let value =
            |pixel: &[u8; 3], channel: usize| levels[channel][usize::from(pixel[sources[channel]])];
        let mut values = Vec::with_capacity(rgb.len());
        match spec.layout {
            Layout::Nchw => (0..3).for_each(|channel| {
                values.extend(pixels.iter().map(|pixel| value(pixel, channel)))
            }),
            Layout::Nhwc => values.extend(
                pixels.iter().flat_map(|pixel| [0, 1, 2].map(|channel| value(pixel, channel))),
            ),
        }
        Tensor::from_shape(&tensor_shape(spec), &values)
    }
}

fn tensor_shape(spec: &InputSpec) -> [usize; 4] {
    let (width, height) = (spec.width as usize, spec.height as usize);
    match spec.layout {
        Layout::Nchw => [1, 3, height, width],
        Layout::Nhwc => [1, height, width, 3],
    }
}

fn activate(activation: Activation, scores: &mut [f32]) {
    match activation {
        Activation::None => {}
        Activation::Sigmoid => {
            scores.iter_mut().for_each(|score| *score = 1.0 / (1.0 + (-*score).exp()))
        }
        Activation::Softmax => {
            let highest = scores.iter().copied().fold(f32::MIN, f32::max);
            scores.iter_mut().for_each(|score| *score = (*score - highest).exp());
            let sum: f32 = scores.iter().sum();
            scores.iter_mut().for_each(|score| *score /= sum);
        }
    }
}
