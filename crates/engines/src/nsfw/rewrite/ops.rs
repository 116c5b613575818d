//! The kernels as tract operators. Each takes and gives matrices of pixels by channels.

use std::fmt;

use cordon_kernels::Convolution;
use tract_onnx::tract_core::internal::*;

#[derive(Clone)]
pub(super) enum Kernel {
    /// Takes the input and, optionally, a residual.
    Convolve(Arc<Convolution>),
    /// Sums along an axis, and keeps it.
    Sum { axis: usize, squared: bool },
    /// Multiplies a matrix by a single row or column.
    Scale,
}

impl Kernel {
    fn output_shape(&self, input: &[usize]) -> TractResult<[usize; 2]> {
        let &[rows, columns] = input else { bail!("{self:?} takes a matrix") };
        Ok(match self {
            Self::Convolve(convolution) => convolution.output_shape(),
            Self::Sum { axis: 0, .. } => [1, columns],
            Self::Sum { .. } => [rows, 1],
            Self::Scale => [rows, columns],
        })
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.name())
    }
}

/// tract merges equal operators on equal inputs, so two convolutions must never compare equal.
impl PartialEq for Kernel {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Convolve(one), Self::Convolve(other)) => Arc::ptr_eq(one, other),
            _ => std::ptr::eq(self, other),
        }
    }
}

impl Eq for Kernel {}

impl Op for Kernel {
    fn name(&self) -> StaticName {
        match self {
            Self::Convolve(_) => "Convolve",
            Self::Sum { .. } => "Sum",
            Self::Scale => "Scale",
        }
        .into()
    }

    op_as_typed_op!();
}

impl EvalOp for Kernel {
    fn eval(&self, _: &EvalContext, inputs: TVec<TValue>) -> TractResult<TVec<TValue>> {
        let values = inputs.iter().map(|input| input.try_as_plain_ram()?.as_slice::<f32>());
        let values = values.collect::<TractResult<TVec<_>>>()?;
        let shape = self.output_shape(inputs[0].shape())?;
        // SAFETY: every kernel writes the whole of its output before it reads any of it.
        let mut tensor = unsafe { Tensor::uninitialized_aligned::<f32>(&shape, 64)? };
        let mut view = tensor.try_as_plain_ram_mut()?;
        let output = view.as_slice_mut::<f32>()?;
        match *self {
            Self::Convolve(ref convolution) => {
                convolution.apply(values[0], values.get(1).copied(), output)
            }
            Self::Sum { axis: 0, squared } => cordon_kernels::add_rows(values[0], squared, output),
            Self::Sum { squared, .. } => cordon_kernels::sum_each_row(values[0], squared, output),
            Self::Scale => {
                cordon_kernels::multiply(values[0], values[1], inputs[1].shape()[1] == 1, output)
            }
        }
        Ok(tvec![tensor.into()])
    }

    fn eval_out_of_plan(&self, _: TVec<TValue>) -> TractResult<Option<TVec<TValue>>> {
        Ok(None)
    }
}

impl TypedOp for Kernel {
    fn output_facts(&self, inputs: &[&TypedFact]) -> TractResult<TVec<TypedFact>> {
        let input = inputs[0].shape.as_concrete().context("the shape is not fixed")?;
        Ok(tvec![f32::fact(self.output_shape(input)?)])
    }

    as_op!();
}
