//! Shares a batch's rows among the calls that wait for one program.

/// What one sequence still needs of a program.
#[derive(Clone, Copy, Debug)]
pub struct Demand {
    pub steps: usize,
    /// The steps may be spread over several batches.
    pub sliceable: bool,
}

impl Demand {
    fn is_single_step(&self) -> bool {
        self.steps <= 1
    }

    /// Takes as many steps as fit out of the `rows_left` in a batch.
    fn take_from(&self, rows_left: &mut usize) -> Option<usize> {
        let fits = self.sliceable || self.steps <= *rows_left;
        if *rows_left == 0 || !fits {
            return None;
        }
        let steps = self.steps.min(*rows_left);
        *rows_left -= steps;
        Some(steps)
    }
}

/// The steps that each demand gets, or `None` if it must wait. Demands come most urgent first.
///
/// The first demand always moves. Single steps come next, so that no prefill keeps a playing stream
/// from its frame. Long calls get the rows that are left. Beside an urgent single step, which they
/// would slow down, they get at most a quarter of the budget.
pub fn pack(demands: &[Demand], budget: usize) -> Vec<Option<usize>> {
    let Some((first, others)) = demands.split_first() else {
        return Vec::new();
    };
    let single_steps = others.iter().filter(|demand| demand.is_single_step());
    let reserved = single_steps.count().min(budget / 2);
    let first_steps = if first.sliceable {
        first.steps.min(budget - reserved)
    } else {
        first.steps
    };
    let mut granted = vec![None; demands.len()];
    granted[0] = Some(first_steps);
    let mut rows_left = budget.saturating_sub(first_steps);

    for (demand, grant) in others.iter().zip(&mut granted[1..]) {
        if demand.is_single_step() {
            *grant = demand.take_from(&mut rows_left);
        }
    }
    if first.is_single_step() {
        rows_left = rows_left.min(budget / 4);
    }
    for (demand, grant) in others.iter().zip(&mut granted[1..]) {
        if !demand.is_single_step() {
            *grant = demand.take_from(&mut rows_left);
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
