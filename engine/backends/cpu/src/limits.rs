//! Measures what the machine can do at best, on the backend's own threads, for benchmarks to
//! compare against.

use std::hint::black_box;
use std::time::Instant;

use plugin_api::Result;

use crate::arena::Arena;
use crate::backend::Cpu;
use crate::isa::{CACHE_LINE, prefetch_into};
pub use crate::matmul::Arithmetic;
use crate::read_pattern::ReadPattern;

const ROUNDS: usize = 25;
/// The bytes of all the streams, which are far more than a CPU's caches hold.
const TOTAL_BYTES: usize = 512 << 20;
const PAGE_BYTES: usize = 4096;
/// Added to a stream's length, so that the streams begin at different places in a page.
const STAGGER_BYTES: usize = 17 * CACHE_LINE;
/// The lines that are read from one stream before the next, as a kernel reads a block.
const LINES_IN_TURN: usize = 8;

type Line = [u64; CACHE_LINE / size_of::<u64>()];

impl Cpu {
    /// The bytes that all the threads together read from main memory in a second.
    pub fn measure_bandwidth(&self) -> Result<f64> {
        let ReadPattern {
            runs,
            lead_bytes,
            level,
        } = ReadPattern::of(self.workers.isa);
        let stream_count = runs * self.workers.pool.threads();
        let stream_bytes =
            (TOTAL_BYTES / stream_count).next_multiple_of(PAGE_BYTES) + STAGGER_BYTES;
        let memory =
            Arena::default().allocate(stream_bytes * stream_count, |bytes| bytes.fill(1))?;
        let streams: Vec<&[Line]> = memory
            .bytes()
            .chunks(stream_bytes)
            .map(bytemuck::cast_slice)
            .collect();
        let seconds = self.fastest_round(|thread| {
            let mut sum = 0;
            for turn in 0..stream_bytes / CACHE_LINE / LINES_IN_TURN {
                for stream in &streams[thread * runs..][..runs] {
                    for line in &stream[turn * LINES_IN_TURN..][..LINES_IN_TURN] {
                        prefetch_into(level, line.as_ptr().wrapping_byte_add(lead_bytes));
                        // Reading one word of a cache line brings in the whole line.
                        sum ^= line[0];
                    }
                }
            }
            black_box(sum);
        });
        Ok(memory.bytes().len() as f64 / seconds)
    }

    /// The operations that all the threads together do in a second, in multiply-adds on registers.
    /// `None` with the portable kernels.
    pub fn measure_peak(&self, arithmetic: Arithmetic) -> Option<f64> {
        const STEPS: usize = 4_000_000;
        let isa = self.workers.isa;
        let operations_per_step = isa.spin(arithmetic, 1)?;
        let operations = operations_per_step * STEPS * self.workers.pool.threads();
        let seconds = self.fastest_round(|_| {
            isa.spin(arithmetic, STEPS);
        });
        Some(operations as f64 / seconds)
    }

    /// The seconds of the best of several rounds, in each of which every thread does `work` once.
    fn fastest_round(&self, work: impl Fn(usize) + Sync) -> f64 {
        let pool = &self.workers.pool;
        let mut fastest = f64::INFINITY;
        for _ in 0..ROUNDS {
            let start = Instant::now();
            pool.run(pool.threads(), &work);
            fastest = fastest.min(start.elapsed().as_secs_f64());
        }
        fastest
    }
}
