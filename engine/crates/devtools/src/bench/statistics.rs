//! Percentiles of measured values.

/// The percentile by nearest rank. NaN if there are no values.
pub(super) fn percentile(values: impl IntoIterator<Item = f64>, percent: usize) -> f64 {
    let mut sorted: Vec<f64> = values.into_iter().collect();
    sorted.sort_by(f64::total_cmp);
    let rank = (sorted.len() * percent).div_ceil(100);
    let index = rank.saturating_sub(1);
    sorted.get(index).copied().unwrap_or(f64::NAN)
}

/// The median of one figure of each item.
pub(super) fn median<T>(items: &[T], figure: impl Fn(&T) -> f64) -> f64 {
    percentile(items.iter().map(figure), 50)
}
