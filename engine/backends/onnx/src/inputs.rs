//! The checks of a call that are the same on both runtimes.

use descant_backend::onnx::Array;
use plugin_api::{Data, Result, require};

/// Checks that there is one input for each name, and that each input's values fill its shape.
pub(crate) fn check(names: &[String], inputs: &[Array]) -> Result<()> {
    let wanted = names.len();
    let given = inputs.len();
    require!(
        given == wanted,
        "the file takes {wanted} inputs ({}), not {given}",
        names.join(", ")
    );
    for (name, Array { shape, data }) in names.iter().zip(inputs) {
        let values = match data {
            Data::Floats(values) => values.len(),
            Data::Ids(values) => values.len(),
        };
        let size = shape
            .iter()
            .try_fold(1_usize, |size, &axis| size.checked_mul(axis));
        require!(
            size == Some(values),
            "input `{name}` has {values} values, but the shape {shape:?}"
        );
    }
    Ok(())
}
