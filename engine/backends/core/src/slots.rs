//! Lets values that are not alive at the same time share a buffer.

/// The slot of a value that no step uses.
const UNASSIGNED: usize = usize::MAX;

/// Which buffer each value of a program lives in.
pub struct Slots {
    /// The slot of each value. Only the values that a step uses have one.
    pub of: Vec<usize>,
    /// How many buffers the program needs.
    pub count: usize,
}

impl Slots {
    /// `steps` lists the values that each step uses. A value lives from its first use to its last,
    /// or to the end if it is `kept`. No two values of one step share a slot.
    pub fn assign(
        values: usize,
        steps: &[Vec<usize>],
        kept: impl IntoIterator<Item = usize>,
    ) -> Self {
        let mut last_use = vec![None; values];
        for (step, used) in steps.iter().enumerate() {
            for &value in used {
                last_use[value] = Some(step);
            }
        }
        for value in kept {
            last_use[value] = None;
        }

        let mut slot_of = vec![UNASSIGNED; values];
        let mut count = 0;
        let mut free = Vec::new();
        for (step, used) in steps.iter().enumerate() {
            for &value in used {
                if slot_of[value] != UNASSIGNED {
                    continue;
                }
                // The buffer that was freed last is the most likely to be in the CPU's cache.
                if let Some(slot) = free.pop() {
                    slot_of[value] = slot;
                } else {
                    slot_of[value] = count;
                    count += 1;
                }
            }
            for &value in used {
                if last_use[value] == Some(step) {
                    // A step may list a value twice, and must free its slot only once.
                    last_use[value] = None;
                    free.push(slot_of[value]);
                }
            }
        }
        Self { of: slot_of, count }
    }
}
