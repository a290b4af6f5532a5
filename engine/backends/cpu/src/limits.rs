//! Measures what the machine can do at best, on the backend's own threads, for benchmarks to compare against.

use std::hint::black_box;
use std::time::Instant;

use plugin_api::Result;

use crate::Cpu;
use crate::arena::Arena;

const ROUNDS: usize = 7;

impl Cpu {
    /// The best of several rounds in which every thread does `work` once.
    fn fastest(&self, work: impl Fn(usize) + Sync) -> f64 {
        let round = |_| {
            let start = Instant::now();
            self.pool.run(self.pool.threads(), &work);
            start.elapsed().as_secs_f64()
        };
        (0..ROUNDS).map(round).fold(f64::INFINITY, f64::min)
    }

    /// Bytes read from main memory in a second, with four streams on each thread, as the kernels read weights.
    pub fn measure_bandwidth(&self) -> Result<f64> {
        const STREAMS: usize = 4;
        let stream_bytes = ((512 << 20) / (STREAMS * self.pool.threads())).next_multiple_of(4096) + 1088;
        let mut block = Arena::default().allocate(stream_bytes * STREAMS * self.pool.threads())?;
        block.bytes_mut().fill(1);
        let streams: Vec<&[[u64; 8]]> = block.bytes().chunks(stream_bytes).map(bytemuck::cast_slice).collect();
        let seconds = self.fastest(|thread| {
            let [a, b, c, d] = std::array::from_fn(|stream| streams[thread * STREAMS + stream]);
            // One word of a cache line brings in all of it.
            let lines = a.iter().zip(b).zip(c.iter().zip(d));
            black_box(lines.fold(0, |sum, ((a, b), (c, d))| sum ^ a[0] ^ b[0] ^ c[0] ^ d[0]));
        });
        Ok(block.bytes().len() as f64 / seconds)
    }

    /// f32 operations in a second, in multiply-adds on registers.
    pub fn measure_flops(&self) -> f64 {
        const STEPS: usize = 4_000_000;
        const CHAINS: usize = 96;
        #[inline(always)]
        fn chains(step: impl Fn(f32, f32) -> f32) {
            let (mut values, factor) = (black_box([1.0f32; CHAINS]), black_box(0.5));
            for _ in 0..STEPS {
                for value in &mut values {
                    *value = step(*value, factor);
                }
            }
            black_box(values);
        }
        let seconds = self.fastest(|_| match self.isa == crate::Isa::PORTABLE {
            true => chains(|value, factor| value * factor + factor),
            false => self.isa.vectorised(
                #[inline(always)]
                || chains(|value, factor| value.mul_add(factor, factor)),
            ),
        });
        (2 * STEPS * CHAINS * self.pool.threads()) as f64 / seconds
    }
}
