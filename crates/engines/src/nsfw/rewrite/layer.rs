//! Recognises a convolution or a product with constant weights, and what can be folded into it.

use cordon_kernels::{Activation, Axis, Filter, Window};
use tract_onnx::tract_core::internal::*;
use tract_onnx::tract_core::ops::binary::TypedBinOp;
use tract_onnx::tract_core::ops::cnn::{Conv, KernelFormat};
use tract_onnx::tract_core::ops::einsum::EinSum;
use tract_onnx::tract_core::ops::element_wise::ElementWiseOp;
use tract_onnx::tract_core::ops::math::{Add, Max, Mul};
use tract_onnx::tract_core::ops::nn::gelu_exact::GeluExact;

use super::{View, reshaped_view, shape, sole_reader};

pub(super) struct Layer {
    pub input: View,
    pub window: Window,
    pub filter: Filter,
    pub residual: Option<View>,
    pub output: View,
    /// The nodes after the first that the layer stands for.
    pub absorbed: Vec<usize>,
}

fn constant(model: &TypedModel, outlet: OutletId) -> Option<&[f32]> {
    model.outlet_fact(outlet).ok()?.konst.as_ref()?.as_plain_ram()?.as_slice().ok()
}

impl Layer {
    pub fn starting_at(
        model: &TypedModel,
        node: &TypedNode,
        is_computed: impl Fn(OutletId) -> bool,
    ) -> Option<Self> {
        let mut layer = Self::convolution(model, node).or_else(|| Self::product(model, node))?;
        while let Some(next) = sole_reader(model, layer.output.outlet)
            && let Some(output) = layer.absorb(model, next, &is_computed)
        {
            layer.output = output;
            layer.absorbed.push(next.id);
        }
        Some(layer)
    }

    fn convolution(model: &TypedModel, node: &TypedNode) -> Option<Self> {
        let conv = node
            .op_as::<Conv>()
            .filter(|conv| conv.q_params.is_none() && conv.kernel_fmt == KernelFormat::OIHW)?;
        let (&[input, weights, bias], spec) = (&node.inputs[..], &conv.pool_spec) else {
            return None;
        };
        let image = spec.data_format.shape(shape(model, input)?).ok()?;
        let channels = spec.output_channels;
        let is_depthwise =
            conv.group > 1 && conv.group == channels && conv.group == spec.input_channels;
        if image.hw_rank() != 2
            || image.n().is_some_and(|&batch| batch != 1)
            || (conv.group > 1 && !is_depthwise)
        {
            return None;
        }
        let padding = spec.computed_padding(image.hw_dims());
        let [y, x] = [0, 1].map(|axis| Axis {
            input: image.hw_dims()[axis],
            output: padding[axis].convoluted,
            taps: spec.kernel_shape[axis],
            stride: spec.stride(axis),
            dilation: spec.dilation(axis),
            padding_before: padding[axis].pad_before,
        });
        let bias = constant(model, bias)?.iter().copied().cycle().take(channels).collect();
        let filter = Filter {
            weights: constant(model, weights)?.to_vec(),
            bias,
            is_depthwise,
            activation: Activation::None,
        };
        let view = |outlet| View { outlet, channel_axis: image.c_axis() };
        Some(Self::new(view(input), Window::sliding(y, x), filter, view(node.id.into())))
    }

    fn product(model: &TypedModel, node: &TypedNode) -> Option<Self> {
        let einsum = node
            .op_as::<EinSum>()
            .filter(|einsum| einsum.q_params.is_none() && node.inputs.len() == 2)?;
        let weights_slot =
            node.inputs.iter().position(|&input| constant(model, input).is_some())?;
        let (input, weights) = (node.inputs[1 - weights_slot], node.inputs[weights_slot]);
        let shapes = [shape(model, input)?, shape(model, weights)?, shape(model, node.id.into())?];
        let (mut summed, mut produced, mut kept) = (Vec::new(), Vec::new(), Vec::new());
        for axis in einsum.axes.iter_all_axes() {
            let places =
                [&axis.inputs[1 - weights_slot], &axis.inputs[weights_slot], &axis.outputs[0]];
            if places.iter().any(|places| places.len() > 1) {
                return None;
            }
            // An axis of length 1 changes no layout, wherever it is.
            match [0, 1, 2].map(|tensor| {
                places[tensor].first().copied().filter(|&place| shapes[tensor][place] > 1)
            }) {
                [None, None, None] => {}
                [Some(in_input), Some(in_weights), None] => summed.push((in_input, in_weights)),
                [None, Some(in_weights), Some(in_output)] => produced.push((in_weights, in_output)),
                [Some(in_input), None, Some(in_output)] => kept.push((in_input, in_output)),
                _ => return None,
            }
        }
        kept.sort_unstable();
        let [(input_axis, summed_axis)] = summed[..] else { return None };
        let (output_axis, is_transposed) = match produced[..] {
            [] => (shapes[2].iter().rposition(|&length| length == 1)?, false),
            [(in_weights, in_output)] => (in_output, summed_axis < in_weights),
            _ => return None,
        };
        kept.is_sorted_by_key(|&(_, in_output)| in_output).then_some(())?;
        let (depth, channels, values) =
            (shapes[0][input_axis], shapes[2][output_axis], constant(model, weights)?);
        let weights = match is_transposed {
            true => (0..values.len())
                .map(|index| values[index % depth * channels + index / depth])
                .collect(),
            false => values.to_vec(),
        };
        let filter = Filter {
            weights,
            bias: vec![0.0; channels],
            is_depthwise: false,
            activation: Activation::None,
        };
        let window = Window::pointwise(shapes[0].iter().product::<usize>() / depth);
        let output = View { outlet: node.id.into(), channel_axis: output_axis };
        Some(Self::new(View { outlet: input, channel_axis: input_axis }, window, filter, output))
    }

    fn new(input: View, window: Window, filter: Filter, output: View) -> Self {
        Self { input, window, filter, residual: None, output, absorbed: Vec::new() }
    }

    /// Takes over the node's work if the kernel's order allows: scale and bias, then the
    /// activation, then the residual.
    fn absorb(
        &mut self,
        model: &TypedModel,
        node: &TypedNode,
        is_computed: impl Fn(OutletId) -> bool,
    ) -> Option<View> {
        if node.op_is::<AxisOp>() {
            return reshaped_view(model, node, self.output);
        }
        let output = View { outlet: node.id.into(), ..self.output };
        let output_shape = shape(model, output.outlet)?;
        if self.residual.is_some() || output_shape != shape(model, self.output.outlet)? {
            return None;
        }
        let is_linear = self.filter.activation == Activation::None;
        if let Some(function) = node.op_as::<ElementWiseOp>() {
            (is_linear && function.0.is::<GeluExact>()).then_some(())?;
            self.filter.activation = Activation::Gelu;
            return Some(output);
        }
        let operator = &node.op_as::<TypedBinOp>()?.0;
        let other = *node.inputs.iter().find(|&&input| input != self.output.outlet)?;
        let other_shape = shape(model, other)?;
        let is_per_channel =
            |values: &&[f32]| other_shape.get(output.channel_axis) == Some(&values.len());
        let Filter { weights, bias, activation, .. } = &mut self.filter;
        match constant(model, other).filter(is_per_channel).filter(|_| is_linear) {
            Some(terms) if operator.is::<Add>() => {
                bias.iter_mut().zip(terms.iter().cycle()).for_each(|(bias, term)| *bias += term);
            }
            Some(factors) if operator.is::<Mul>() => {
                let per_channel = weights.len() / bias.len();
                for ((weights, bias), factor) in
                    weights.chunks_mut(per_channel).zip(bias).zip(factors.iter().cycle())
                {
                    weights.iter_mut().chain([bias]).for_each(|value| *value *= factor);
                }
            }
            Some([0.0]) if operator.is::<Max>() => *activation = Activation::Relu,
            None if operator.is::<Add>() && other_shape == output_shape && is_computed(other) => {
                self.residual = Some(View { outlet: other, ..output });
            }
            _ => return None,
        }
        Some(output)
    }
}
