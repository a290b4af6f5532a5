//! The kernels' multiplications with nothing around them, to measure the most that a core can do.

use std::hint::black_box;

use super::vectors::Vectors;
use crate::matmul::kernel::Arithmetic;
use crate::matmul::layout::PANEL;

/// Multiplies for `steps` rounds, and returns the number of operations. `CHAINS` independent sums
/// must hide the instructions' latency, and fit in the registers.
///
/// # Safety
/// The CPU must have the set's instructions.
#[inline(always)]
pub(crate) unsafe fn spin<V: Vectors, const CHAINS: usize>(
    arithmetic: Arithmetic,
    steps: usize,
) -> usize {
    // SAFETY: the caller's promise, and the array holds a pair of weights for each output.
    unsafe {
        if arithmetic == Arithmetic::F32 {
            let mut sums = black_box([V::splat(1.0); CHAINS]);
            let factor = V::splat(black_box(0.5));
            for _ in 0..steps {
                for chain in 0..CHAINS {
                    sums[chain] = V::multiply_add(factor, factor, sums[chain]);
                }
            }
            black_box(sums);
            return 2 * steps * CHAINS * PANEL;
        }
        let mut sums = black_box([V::zeros(); CHAINS]);
        let inputs = black_box(1);
        let weights = V::pairs::<16>(black_box([1u32; PANEL]).as_ptr().cast(), 0);
        for _ in 0..steps {
            for chain in 0..CHAINS {
                sums[chain] = V::add_dot(sums[chain], weights, inputs);
            }
        }
        black_box(sums);
        4 * steps * CHAINS * PANEL
    }
}
