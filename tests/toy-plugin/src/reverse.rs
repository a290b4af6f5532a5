//! A custom op with a CPU function and kernels. It reverses each row, the long way round: through
//! scratch memory.

use plugin_api::blueprint::Traits;
use plugin_api::kernel::{Kernel, Shader};
use plugin_api::op::Extent;
use plugin_api::{Blueprint, Kind, Result, Rows, WeightFormat};

pub const NAME: &str = "reverse";
const CHANNELS: usize = 40;

const CUDA: &str = "
KERNEL {
    const Tile tile = find_tile(a);
    if (tile.rows == 0) return;
    const int row = first_row_of(a, a.out_view, tile.sequence) + tile.index, thread = threadIdx.x;
    a.scratch[at(a.scratch_view, row) + thread] = a.x[at(a.x_view, row) + thread];
    __syncthreads();
    a.out[at(a.out_view, row) + thread] = a.scratch[at(a.scratch_view, row) + CHANNELS - 1 - thread * DIRECTION];
}";

const WGSL: &str = "
fn kernel(block: i32, thread: i32) {
    let tile = find_tile(block);
    if tile.rows == 0 { return; }
    let row = first_row_of(a.out_view, tile.sequence) + tile.index;
    scratch[at(a.scratch_view, row) + thread] = x[at(a.x_view, row) + thread];
    storageBarrier();
    out[at(a.out_view, row) + thread] = scratch[at(a.scratch_view, row) + CHANNELS - 1 - thread * DIRECTION];
}";

pub fn function(x: &Rows) -> Result<Rows> {
    Ok(Rows::floats(
        x.channels,
        x.as_floats()?
            .chunks(x.channels)
            .flat_map(|row| row.iter().rev())
            .copied()
            .collect(),
    ))
}

/// `TOY_KERNEL_FLAW` replaces a 1 in the kernels' source.
pub fn examples() -> Blueprint {
    let direction = std::env::var("TOY_KERNEL_FLAW").unwrap_or("1".into());
    let shader = |source: &str| {
        Some(Shader {
            source: source.replace("DIRECTION", &direction),
            threads: CHANNELS,
            tile_rows: 1,
            tile_channels: CHANNELS,
        })
    };
    let kernel = Kernel {
        cuda: shader(CUDA),
        wgsl: shader(WGSL),
        inputs: vec!["x".into()],
        scratch: CHANNELS,
        ..Kernel::default()
    };
    let mut model = Blueprint::default();
    let stage = model.stage("examples", &[], &[]);
    let traits = Traits {
        lowest_format: WeightFormat::F32,
        sliceable: true,
        batch_rows: 1,
    };
    model.program(stage, NAME, traits, |g| {
        let x = g.input(Kind::Floats, CHANNELS, Extent::Steps);
        let reversed = g.function(NAME, &[x], Kind::Floats, CHANNELS);
        vec![g.with_kernel(reversed, kernel)]
    });
    model
}
