//! [`Op::Sample`](plugin_api::op::Op::Sample), by the code that all backends share.

use plugin_api::{Result, Sampling};

use super::view::View;

/// Picks one id. The last two inputs are optional.
pub(crate) fn sample(inputs: &[View], out: &mut [f32]) -> Result<()> {
    let logits = inputs[0].values;
    let settings = Sampling::from_row(inputs[1].values);
    let draw = inputs[2].values[0];
    let penalised = inputs.get(3).map(View::ids).unwrap_or_default();
    let forbidden = inputs.get(4).map(View::ids).unwrap_or_default();
    let id = descant_backend::sample::sample(logits, settings, draw, penalised, forbidden)?;
    out[0] = bytemuck::cast(id);
    Ok(())
}
