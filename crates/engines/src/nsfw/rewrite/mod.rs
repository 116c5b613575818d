//! Rebuilds a graph around Cordon's kernels.
//!
//! tract keeps each channel's pixels together, so it repacks the input of every product and makes
//! a pass over memory for every activation. Here a tensor is instead kept as a matrix of pixels by
//! channels for as long as the operators allow. Any other operator gets its usual layout back.

mod layer;
mod ops;

use std::collections::{HashMap, HashSet};

use cordon_kernels::{Convolution, InstructionSet};
use tract_onnx::tract_core::internal::*;
use tract_onnx::tract_core::ops::binary::TypedBinOp;
use tract_onnx::tract_core::ops::element_wise::ElementWiseOp;
use tract_onnx::tract_core::ops::math::{Mul, Square};
use tract_onnx::tract_core::ops::nn::{Reduce, Reducer};

use self::layer::Layer;
use self::ops::Kernel;

/// A tensor of the original graph, seen as a matrix: one axis gives the columns, and the others,
/// in their order, the rows.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct View {
    outlet: OutletId,
    channel_axis: usize,
}

/// Takes a decluttered graph with fixed shapes.
pub(super) fn rewrite(source: &TypedModel, set: InstructionSet) -> TractResult<TypedModel> {
    let (target, plain, matrices, computed_as, absorbed) = Default::default();
    let mut rewriter = Rewriter { source, set, target, plain, matrices, computed_as, absorbed };
    for &input in source.input_outlets()? {
        let fact = source.outlet_fact(input)?.clone();
        rewriter.plain.insert(input, rewriter.target.add_source(rewriter.name(), fact)?);
    }
    for id in source.eval_order()? {
        let node = source.node(id);
        let is_done = rewriter.absorbed.contains(&id) || rewriter.plain.contains_key(&id.into());
        if !is_done && !node.op_is::<tract_onnx::tract_core::ops::konst::Const>() {
            rewriter.translate(node)?;
        }
    }
    let outputs = source.output_outlets()?.iter().map(|&output| rewriter.plain(output));
    rewriter.target.outputs = outputs.collect::<TractResult<_>>()?;
    Ok(rewriter.target)
}

struct Rewriter<'a> {
    source: &'a TypedModel,
    set: InstructionSet,
    target: TypedModel,
    /// Where the target has each tensor in its original layout, and as a matrix.
    plain: HashMap<OutletId, OutletId>,
    matrices: HashMap<View, OutletId>,
    /// The tensors that were computed as matrices.
    computed_as: HashMap<OutletId, View>,
    absorbed: HashSet<usize>,
}

impl Rewriter<'_> {
    fn translate(&mut self, node: &TypedNode) -> TractResult<()> {
        let translated = match self.layer(node)? {
            Some(layer) => Some(layer),
            None => self.on_matrices(node)?,
        };
        if let Some((view, matrix)) = translated {
            self.matrices.insert(view, matrix);
            self.computed_as.insert(view.outlet, view);
            return Ok(());
        }
        let inputs =
            node.inputs.iter().map(|&input| self.plain(input)).collect::<TractResult<Vec<_>>>()?;
        let outputs = self.target.wire_node(self.name(), node.op.clone(), &inputs)?;
        self.plain.extend(
            outputs
                .into_iter()
                .enumerate()
                .map(|(slot, output)| (OutletId::new(node.id, slot), output)),
        );
        Ok(())
    }

    fn layer(&mut self, node: &TypedNode) -> TractResult<Option<(View, OutletId)>> {
        let is_computed =
            |outlet| self.plain.contains_key(&outlet) || self.computed_as.contains_key(&outlet);
        let Some(layer) = Layer::starting_at(self.source, node, is_computed) else {
            return Ok(None);
        };
        let Some(convolution) = Convolution::new(self.set, layer.window, &layer.filter) else {
            return Ok(None);
        };
        let inputs = [layer.input].into_iter().chain(layer.residual).map(|view| self.matrix(view));
        let inputs = inputs.collect::<TractResult<Vec<_>>>()?;
        self.absorbed.extend(layer.absorbed);
        Ok(Some((layer.output, self.wire(Kernel::Convolve(Arc::new(convolution)), &inputs)?)))
    }

    /// Keeps an operator on matrices if one of its inputs is a matrix already.
    fn on_matrices(&mut self, node: &TypedNode) -> TractResult<Option<(View, OutletId)>> {
        let source = self.source;
        let views = node.inputs.iter().filter_map(|input| self.computed_as.get(input).copied());
        let input = views.max_by_key(|view| {
            shape(source, view.outlet).map(|shape| shape.iter().product::<usize>())
        });
        let (Some(input), Some(output_shape)) = (input, shape(source, node.id.into())) else {
            return Ok(None);
        };
        let output = View { outlet: node.id.into(), ..input };
        let matrix = self.matrix(input)?;
        if node.op_is::<AxisOp>() {
            return Ok(reshaped_view(source, node, input).map(|view| (view, matrix)));
        }
        if let Some(axis) = summed_axis(source, node, input) {
            return Ok(Some((output, self.wire(Kernel::Sum { axis, squared: false }, &[matrix])?)));
        }
        if let Some(function) = node.op_as::<ElementWiseOp>() {
            if function.0.is::<Square>()
                && let Some(sum) = sole_reader(source, output.outlet)
                && let Some(axis) = summed_axis(source, sum, output)
            {
                self.absorbed.insert(sum.id);
                let output = View { outlet: sum.id.into(), ..input };
                return Ok(Some((
                    output,
                    self.wire(Kernel::Sum { axis, squared: true }, &[matrix])?,
                )));
            }
            return Ok(Some((output, self.wire(function.clone(), &[matrix])?)));
        }
        // An operand must have either all of the output's rows or a single one.
        let has_fitting_rows = |&operand: &OutletId| {
            shape(source, operand).is_some_and(|shape| {
                let lengths = || row_axes(shape, input.channel_axis);
                lengths().all(|axis| shape[axis] == 1)
                    || lengths().all(|axis| shape[axis] == output_shape[axis])
            })
        };
        match (node.op_as::<TypedBinOp>(), &node.inputs[..]) {
            (Some(operator), &[left, right]) if node.inputs.iter().all(has_fitting_rows) => {
                let operands = [
                    self.matrix(View { outlet: left, ..input })?,
                    self.matrix(View { outlet: right, ..input })?,
                ];
                Ok(Some((output, self.binary(operator, operands)?)))
            }
            _ => Ok(None),
        }
    }

    fn binary(
        &mut self,
        operator: &TypedBinOp,
        [left, right]: [OutletId; 2],
    ) -> TractResult<OutletId> {
        for operands in [[left, right], [right, left]] {
            let [Some(&[rows, columns]), Some(factors)] =
                operands.map(|operand| shape(&self.target, operand))
            else {
                continue;
            };
            if operator.0.is::<Mul>()
                && rows > 1
                && columns > 1
                && (factors == [rows, 1] || factors == [1, columns])
            {
                return self.wire(Kernel::Scale, &operands);
            }
        }
        self.wire(operator.clone(), &[left, right])
    }

    fn matrix(&mut self, view: View) -> TractResult<OutletId> {
        if let Some(&matrix) = self.matrices.get(&view) {
            return Ok(matrix);
        }
        let mut tensor = self.plain(view.outlet)?;
        for change in self.changes_to_matrix(view)? {
            tensor = self.wire(change, &[tensor])?;
        }
        self.matrices.insert(view, tensor);
        Ok(tensor)
    }

    fn plain(&mut self, outlet: OutletId) -> TractResult<OutletId> {
        if let Some(&plain) = self.plain.get(&outlet) {
            return Ok(plain);
        }
        let tensor = if let Some(&view) = self.computed_as.get(&outlet) {
            let (matrix, changes) = (self.matrix(view)?, self.changes_to_matrix(view)?);
            changes
                .iter()
                .rev()
                .try_fold(matrix, |tensor, change| self.wire(change.recip(), &[tensor]))?
        } else {
            let constant = self
                .source
                .outlet_fact(outlet)?
                .konst
                .clone()
                .context("a tensor is read before it is computed")?;
            self.target.add_const(self.name(), constant)?
        };
        self.plain.insert(outlet, tensor);
        Ok(tensor)
    }

    fn changes_to_matrix(&self, view: View) -> TractResult<[AxisOp; 2]> {
        let shape = shape(self.source, view.outlet).context("the tensor cannot be a matrix")?;
        let lengths: TVec<TDim> =
            row_axes(shape, view.channel_axis).map(|axis| shape[axis].to_dim()).collect();
        let rows = lengths.iter().product();
        Ok([
            AxisOp::Move(view.channel_axis, shape.len() - 1),
            AxisOp::Reshape(0, lengths, tvec![rows]),
        ])
    }

    fn wire(
        &mut self,
        op: impl Into<Box<dyn TypedOp>>,
        inputs: &[OutletId],
    ) -> TractResult<OutletId> {
        self.target.wire_node(self.name(), op, inputs)?.pop().context("the operator has no output")
    }

    fn name(&self) -> String {
        format!("node-{}", self.target.nodes().len())
    }
}

/// `None` unless the tensor is of `f32`, with a fixed shape and some content.
fn shape(model: &TypedModel, outlet: OutletId) -> Option<&[usize]> {
    let fact = model.outlet_fact(outlet).ok().filter(|fact| fact.datum_type == DatumType::F32)?;
    fact.shape.as_concrete().filter(|shape| !shape.contains(&0))
}

fn row_axes(shape: &[usize], channel_axis: usize) -> impl Iterator<Item = usize> {
    (0..shape.len()).filter(move |&axis| axis != channel_axis)
}

fn sole_reader(model: &TypedModel, outlet: OutletId) -> Option<&TypedNode> {
    match model.outlet_successors(outlet) {
        [reader] if !model.outputs.contains(&outlet) => Some(model.node(reader.node)),
        _ => None,
    }
}

/// The view of a change of axes' output that is the same matrix as its input, if there is one.
fn reshaped_view(model: &TypedModel, node: &TypedNode, input: View) -> Option<View> {
    let (before, after) = (shape(model, input.outlet)?, shape(model, node.id.into())?);
    let channel_axis = match node.op_as::<AxisOp>()? {
        &AxisOp::Move(from, to) => (from == input.channel_axis).then_some(to)?,
        _ => {
            let place = |shape: &[usize], axis: usize| {
                (shape[..axis].iter().product::<usize>(), shape[axis])
            };
            (0..after.len())
                .find(|&axis| place(after, axis) == place(before, input.channel_axis))?
        }
    };
    Some(View { outlet: node.id.into(), channel_axis })
}

/// The matrix axis along which the node sums, if it sums exactly the rows or the columns.
fn summed_axis(model: &TypedModel, node: &TypedNode, input: View) -> Option<usize> {
    let axes = &node.op_as::<Reduce>().filter(|reduce| reduce.reducer == Reducer::Sum)?.axes;
    let shape = shape(model, input.outlet)?;
    let mut long_row_axes = row_axes(shape, input.channel_axis).filter(|&axis| shape[axis] > 1);
    match axes.contains(&input.channel_axis) {
        true => (!long_row_axes.any(|axis| axes.contains(&axis))).then_some(1),
        false => long_row_axes.all(|axis| axes.contains(&axis)).then_some(0),
    }
}
