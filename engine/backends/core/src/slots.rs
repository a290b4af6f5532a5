//! Lets values that are not alive at the same time share a buffer.

pub struct Slots {
    /// For each value that a step uses.
    pub of: Vec<usize>,
    pub count: usize,
}

impl Slots {
    /// `steps` lists the values that each step uses. A value lives from its first use to its last, or to the end if it
    /// is `kept`. No two values of one step share a slot.
    pub fn assign(
        values: usize,
        steps: &[Vec<usize>],
        kept: impl IntoIterator<Item = usize>,
    ) -> Self {
        let mut last_use = vec![None; values];
        for (at, used) in steps.iter().enumerate() {
            used.iter().for_each(|&value| last_use[value] = Some(at));
        }
        kept.into_iter().for_each(|value| last_use[value] = None);

        let (mut of, mut count, mut free) = (vec![usize::MAX; values], 0, Vec::new());
        for (at, used) in steps.iter().enumerate() {
            for &value in used {
                if of[value] == usize::MAX {
                    // The buffer freed last is the one most likely to be in cache.
                    of[value] = free.pop().unwrap_or_else(|| {
                        count += 1;
                        count - 1
                    });
                }
            }
            for &value in used {
                if last_use[value].take_if(|last| *last == at).is_some() {
                    free.push(of[value]);
                }
            }
        }
        Self { of, count }
    }
}
