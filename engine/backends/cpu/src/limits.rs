//! Measures what the machine can do at best, on the backend's own threads, for benchmarks to compare against.

use std::hint::black_box;
use std::time::Instant;

use plugin_api::Result;

use crate::Cpu;
use crate::arena::Arena;
use crate::isa::prefetch;

const ROUNDS: usize = 25;

#[derive(Clone, Copy, PartialEq)]
pub enum Arithmetic {
    F32,
    /// What every format but f32 and bf16 is multiplied in.
    I16,
}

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
        const LINES_AHEAD: usize = 16;
        let stream_bytes =
            ((512 << 20) / (STREAMS * self.pool.threads())).next_multiple_of(4096) + 1088;
        let block = Arena::default()
            .allocate(stream_bytes * STREAMS * self.pool.threads(), |bytes| {
                bytes.fill(1)
            })?;
        let streams: Vec<&[[u64; 8]]> = block
            .bytes()
            .chunks(stream_bytes)
            .map(bytemuck::cast_slice)
            .collect();
        let seconds = self.fastest(|thread| {
            let streams: [_; STREAMS] =
                std::array::from_fn(|stream| streams[thread * STREAMS + stream]);
            let mut sum = 0;
            for line in 0..stream_bytes / 64 {
                for stream in streams {
                    prefetch(stream.as_ptr().wrapping_add(line + LINES_AHEAD));
                    // One word of a cache line brings in all of it.
                    sum ^= stream[line][0];
                }
            }
            black_box(sum);
        });
        Ok(block.bytes().len() as f64 / seconds)
    }

    /// Operations in a second, in multiply-adds on registers. `None` with the portable kernels.
    pub fn measure_peak(&self, arithmetic: Arithmetic) -> Option<f64> {
        const STEPS: usize = 4_000_000;
        let operations = self.isa.spin(arithmetic, 1)? * STEPS * self.pool.threads();
        Some(operations as f64 / self.fastest(|_| _ = self.isa.spin(arithmetic, STEPS)))
    }
}
