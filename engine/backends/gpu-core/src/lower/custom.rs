//! Launches a plugin's own kernels. `docs/kernels.md` lists the names that they may use.

use descant_backend::{Custom, Program};
use plugin_api::kernel::Shader;
use plugin_api::shape::Shape;
use plugin_api::{Error, Result};

use super::lowering::Lowering;
use crate::device::Language;
use crate::kernel::{Access, Constant, Element, kernel_file};
use crate::pack::Matrix;
use crate::plan::{Grid, List, View};

fn shader(custom: &Custom, language: Language) -> Option<&Shader> {
    match language {
        Language::Cuda => custom.kernel.cuda.as_ref(),
        Language::Wgsl => custom.kernel.wgsl.as_ref(),
    }
}

/// The indices of the custom ops that run as their kernels. A kernel replaces those inside its body.
pub(super) fn ops_with_usable_kernels(program: &Program, language: Language) -> Vec<usize> {
    let mut usable = Vec::new();
    for (index, custom) in program.customs.iter().enumerate() {
        // A kernel does not compute the values inside the op's body, so it cannot dump one.
        let dumps_inner_value = program
            .outputs
            .iter()
            .any(|&value| value != custom.output && custom.body.contains(&value.0));
        if shader(custom, language).is_some() && !dumps_inner_value {
            usable
                .retain(|&earlier: &usize| program.customs[earlier].body.start < custom.body.start);
            usable.push(index);
        }
    }
    usable
}

impl Lowering<'_> {
    pub fn custom(&mut self, custom: &Custom, inputs: &[View], out: &View) -> Result<()> {
        let declared = &custom.kernel;
        let node = custom.output.0;
        let Some(shader) = shader(custom, self.device.language) else {
            return Err(Error::failed("the kernel has no source"));
        };
        let matrix = declared
            .matrix
            .map(|weight| Matrix::new(self.model, weight, 1, self.format));
        let mut scratch = None;
        if declared.scratch > 0 {
            scratch = Some(self.temporary(out.class, Shape::floats(declared.scratch)));
        }
        let tiles = List::Spans {
            class: out.class,
            tile_rows: shader.tile_rows,
        };

        let mut kernel = self
            .kernel(&custom.name)
            .faults()
            .file(kernel_file!(header "tiles"))
            .output(out)
            .history(declared.history, node, &inputs[0], Access::Read)
            .list("tiles", Some(tiles))
            .constant("TILE_ROWS", shader.tile_rows)
            .constant("TILE_CHANNELS", shader.tile_channels);
        for (name, input) in declared.inputs.iter().zip(inputs) {
            kernel = kernel.input(name, input);
        }
        for (name, value) in &declared.constants {
            kernel = kernel.constant(name, Constant::Int((*value).into()));
        }
        for (name, weight) in &declared.vectors {
            kernel = kernel.vector(name, *weight);
        }
        if let Some(matrix) = &matrix {
            kernel = kernel.matrix(matrix);
        }
        if let Some(scratch) = &scratch {
            kernel = kernel.value("scratch", scratch, Element::F32, Access::ReadWrite);
        }
        let grid = Grid {
            tile_rows: shader.tile_rows,
            by_sequence: true,
            units_per_tile: out.shape.channels.div_ceil(shader.tile_channels),
            units_per_block: 1,
        };
        kernel.code(&shader.source).launch(shader.threads, grid);
        self.update_history(declared.history, node, &inputs[0]);
        Ok(())
    }
}
