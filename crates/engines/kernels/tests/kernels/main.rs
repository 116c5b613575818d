//! Every instruction set against the plain definitions.

#![allow(clippy::unwrap_used)]

use cordon_kernels::{Activation, Axis, Convolution, Filter, InstructionSet, Window};
use fastrand::Rng;

fn values(random: &mut Rng, count: usize) -> Vec<f32> {
    (0..count).map(|_| random.f32() * 2.0 - 1.0).collect()
}

fn axis(random: &mut Rng) -> Axis {
    let (taps, stride, dilation) = (random.usize(1..4), random.usize(1..3), random.usize(1..3));
    let (reach, padding_before) = ((taps - 1) * dilation + 1, random.usize(0..3));
    let input = reach + random.usize(0..16);
    let output = (input + padding_before + random.usize(0..3) - reach) / stride + 1;
    Axis { input, output, taps, stride, dilation, padding_before }
}

/// x times the normal distribution's integral up to x, by the midpoint rule.
fn gelu(x: f64) -> f64 {
    let (end, steps) = (x.clamp(-8.0, 8.0), 200);
    let density = |step| (-((f64::from(step) + 0.5) * end / f64::from(steps)).powi(2) / 2.0).exp();
    let area = (0..steps).map(density).sum::<f64>() * end / f64::from(steps);
    x * (0.5 + area / std::f64::consts::TAU.sqrt())
}

fn expected(filter: &Filter, [y, x]: [Axis; 2], input: &[f32], row: usize, channel: usize) -> f64 {
    let (taps, input_channels) = (y.taps * x.taps, input.len() / (y.input * x.input));
    let depth = if filter.is_depthwise { 1 } else { input_channels };
    let mut sum = f64::from(filter.bias[channel]);
    for (index, weight) in
        filter.weights[channel * depth * taps..][..depth * taps].iter().enumerate()
    {
        let down = (row / x.output * y.stride + index % taps / x.taps * y.dilation)
            .wrapping_sub(y.padding_before);
        let across = (row % x.output * x.stride + index % x.taps * x.dilation)
            .wrapping_sub(x.padding_before);
        if down < y.input && across < x.input {
            let from = if filter.is_depthwise { channel } else { index / taps };
            sum += f64::from(weight * input[(down * x.input + across) * input_channels + from]);
        }
    }
    match filter.activation {
        Activation::None => sum,
        Activation::Relu => sum.max(0.0),
        Activation::Gelu => gelu(sum),
    }
}

#[test]
fn convolutions_match_their_definition() {
    for (set, seed) in InstructionSet::available()
        .into_iter()
        .flat_map(|set| (0..150).map(move |seed| (set, seed)))
    {
        let random = &mut Rng::with_seed(seed);
        let ([y, x], channels, is_depthwise) =
            ([axis(random), axis(random)], random.usize(1..120), random.bool());
        let depth = if is_depthwise { 1 } else { random.usize(1..20) };
        let activation =
            random.choice([Activation::None, Activation::Relu, Activation::Gelu]).unwrap();
        let (weights, bias) =
            (values(random, channels * depth * y.taps * x.taps), values(random, channels));
        let filter = Filter { weights, bias, is_depthwise, activation };
        let input = values(random, y.input * x.input * if is_depthwise { channels } else { depth });
        let mut output = vec![f32::NAN; y.output * x.output * channels];
        let residual = random.bool().then(|| values(random, output.len()));
        Convolution::new(set, Window::sliding(y, x), &filter).unwrap().apply(
            &input,
            residual.as_deref(),
            &mut output,
        );
        for (index, found) in output.into_iter().enumerate() {
            let added = residual.as_ref().map_or(0.0, |residual| residual[index]);
            let expected = expected(&filter, [y, x], &input, index / channels, index % channels);
            assert!(
                (f64::from(found - added) - expected).abs() < 1e-4,
                "{set:?}, seed {seed}, value {index}"
            );
        }
    }
}

#[test]
fn activations_keep_nan_and_survive_extremes() {
    for set in InstructionSet::available() {
        for activation in [Activation::Relu, Activation::Gelu] {
            let filter =
                Filter { weights: vec![1.0], bias: vec![0.0], is_depthwise: false, activation };
            let mut output = [0.0; 3];
            Convolution::new(set, Window::pointwise(3), &filter).unwrap().apply(
                &[f32::NAN, 1e30, -1e30],
                None,
                &mut output,
            );
            assert!(output[0].is_nan() && output[1..] == [1e30, 0.0], "{set:?}: {output:?}");
        }
    }
}

#[test]
fn sums_and_products_follow_rows_and_columns() {
    let matrix: Vec<f32> = (0..22u8).map(f32::from).collect();
    let (mut by_row, mut by_column, mut product) = ([0.0; 2], [0.0; 2], [0.0; 4]);
    cordon_kernels::sum_each_row(&matrix, false, &mut by_row);
    assert_eq!(by_row, [55.0, 176.0]);
    cordon_kernels::add_rows(&matrix[..6], true, &mut by_column);
    assert_eq!(by_column, [20.0, 35.0]);
    cordon_kernels::multiply(&matrix[..4], &[2.0, 10.0], true, &mut product);
    assert_eq!(product, [0.0, 2.0, 20.0, 30.0]);
    cordon_kernels::multiply(&matrix[..4], &[2.0, 10.0], false, &mut product);
    assert_eq!(product, [0.0, 10.0, 4.0, 30.0]);
}
