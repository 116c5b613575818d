//! Sums and broadcast products, which attention layers need. The compiler vectorises them.

/// Independent partial sums, since the compiler may not reorder a single one.
const PARTIAL_SUMS: usize = 8;

/// Each row's sum, or its sum of squares. There is a row for each of `sums`.
pub fn sum_each_row(matrix: &[f32], squared: bool, sums: &mut [f32]) {
    let term = |value: f32| if squared { value * value } else { value };
    for (row, sum) in matrix.chunks_exact(matrix.len() / sums.len()).zip(sums) {
        let (groups, rest) = row.as_chunks::<PARTIAL_SUMS>();
        let mut partial = [0.0; PARTIAL_SUMS];
        for group in groups {
            partial = std::array::from_fn(|lane| partial[lane] + term(group[lane]));
        }
        *sum = partial.iter().sum::<f32>() + rest.iter().copied().map(term).sum::<f32>();
    }
}

/// Each column's sum, or its sum of squares. There is a column for each of `sums`.
pub fn add_rows(matrix: &[f32], squared: bool, sums: &mut [f32]) {
    if sums.len() == 1 {
        return sum_each_row(matrix, squared, sums);
    }
    sums.fill(0.0);
    for row in matrix.chunks_exact(sums.len()) {
        for (sum, value) in sums.iter_mut().zip(row) {
            *sum += if squared { value * value } else { *value };
        }
    }
}

/// Multiplies by one factor for each row, or else by one for each column.
pub fn multiply(matrix: &[f32], factors: &[f32], is_per_row: bool, product: &mut [f32]) {
    let columns = if is_per_row { matrix.len() / factors.len() } else { factors.len() };
    let rows = matrix.chunks_exact(columns).zip(product.chunks_exact_mut(columns));
    if is_per_row {
        for ((row, product), factor) in rows.zip(factors) {
            product.iter_mut().zip(row).for_each(|(product, value)| *product = value * factor);
        }
    } else {
        for (row, product) in rows {
            let terms = row.iter().zip(factors);
            product
                .iter_mut()
                .zip(terms)
                .for_each(|(product, (value, factor))| *product = value * factor);
        }
    }
}
