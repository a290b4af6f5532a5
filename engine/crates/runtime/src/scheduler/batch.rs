//! Shares a batch's rows among the calls that wait for one program.

#[derive(Clone, Copy, Debug)]
pub struct Demand {
    pub steps: usize,
    pub sliceable: bool,
}

/// The steps that each demand gets, or `None` if it must wait. Demands come most urgent first.
///
/// The first always moves. Single steps come next, so that no prefill keeps a playing stream from its frame. Long calls
/// get the rest, but only a quarter of the budget beside an urgent single step, which they would otherwise slow down.
pub fn pack(demands: &[Demand], budget: usize) -> Vec<Option<usize>> {
    let Some((first, others)) = demands.split_first() else {
        return Vec::new();
    };
    let is_single = |demand: &Demand| demand.steps <= 1;
    let reserved = others
        .iter()
        .filter(|demand| is_single(demand))
        .count()
        .min(budget / 2);
    let head = if first.sliceable {
        first.steps.min(budget - reserved)
    } else {
        first.steps
    };
    let mut granted = vec![None; demands.len()];
    granted[0] = Some(head);

    let mut left = budget.saturating_sub(head);
    for singles in [true, false] {
        if !singles && is_single(first) {
            left = left.min(budget / 4);
        }
        for (demand, granted) in others
            .iter()
            .zip(&mut granted[1..])
            .filter(|(demand, _)| is_single(demand) == singles)
        {
            if left > 0 && (demand.sliceable || demand.steps <= left) {
                *granted = Some(demand.steps.min(left));
                left -= demand.steps.min(left);
            }
        }
    }
    granted
}

#[cfg(test)]
mod tests {
    use super::*;

    fn packed(steps: &[usize], sliceable: bool, budget: usize) -> Vec<usize> {
        let demands: Vec<_> = steps
            .iter()
            .map(|&steps| Demand { steps, sliceable })
            .collect();
        pack(&demands, budget)
            .into_iter()
            .map(Option::unwrap_or_default)
            .collect()
    }

    #[test]
    fn a_long_prefill_never_crowds_out_a_frame() {
        assert_eq!(packed(&[500, 1, 40, 1], true, 64), [62, 1, 0, 1]);
        assert_eq!(packed(&[1, 500, 1], true, 64), [1, 16, 1]);
        assert_eq!(packed(&[10, 10, 100], true, 64), [10, 10, 44]);
    }

    #[test]
    fn the_most_urgent_call_always_moves() {
        assert_eq!(packed(&[5, 1], true, 1), [1, 0]);
        assert_eq!(packed(&[100, 2], false, 8), [100, 0]);
        assert_eq!(packed(&[3, 6, 5], false, 8), [3, 0, 5]);
        assert_eq!(packed(&[1; 5], true, 3), [1, 1, 1, 0, 0]);
    }
}
