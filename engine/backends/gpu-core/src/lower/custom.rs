//! A plugin's own kernels.

use descant_backend::{Custom, Program};
use plugin_api::kernel::Shader;
use plugin_api::shape::Shape;
use plugin_api::{Error, Result};

use super::Lowering;
use crate::Language;
use crate::kernel::{Constant, Element, twin};
use crate::pack::Matrix;
use crate::plan::{Grid, List, View};

fn shader(custom: &Custom, language: Language) -> Option<&Shader> {
    match language {
        Language::Cuda => custom.kernel.cuda.as_ref(),
        Language::Wgsl => custom.kernel.wgsl.as_ref(),
    }
}

/// The custom ops that can run as their kernels. One cannot if a value inside its body is being dumped.
pub fn usable(program: &Program, language: Language) -> Vec<usize> {
    let is_usable = |&index: &usize| {
        let custom = &program.customs[index];
        let is_dumped = program
            .outputs
            .iter()
            .any(|&value| value != custom.output && custom.body.contains(&value.0));
        shader(custom, language).is_some() && !is_dumped
    };
    (0..program.customs.len()).filter(is_usable).collect()
}

impl Lowering<'_> {
    pub fn custom(&mut self, custom: &Custom, inputs: &[View], out: &View) -> Result<()> {
        let (given, node) = (&custom.kernel, custom.output.0);
        let shader = shader(custom, self.traits.language)
            .ok_or_else(|| Error::failed("the kernel has no source"))?;
        let Shader {
            threads,
            tile_rows,
            tile_channels,
            ..
        } = *shader;
        let matrix = given
            .matrix
            .map(|weight| Matrix::new(self.model, weight, 1, self.format));
        let scratch =
            (given.scratch > 0).then(|| self.temporary(out.class, Shape::floats(given.scratch)));

        let mut kernel = (self
            .kernel(&custom.name)
            .faults()
            .file(twin!("tiles", ".cuh"))
            .output(out))
        .history(given.history, node, &inputs[0], false)
        .list(
            "tiles",
            Some(List::Spans {
                class: out.class,
                tile_rows,
            }),
        )
        .constant("TILE_ROWS", tile_rows)
        .constant("TILE_CHANNELS", tile_channels);
        for (name, input) in given.inputs.iter().zip(inputs) {
            kernel = kernel.input(name, input);
        }
        for (name, value) in &given.constants {
            kernel = kernel.constant(name, Constant::Int((*value).into()));
        }
        for (name, weight) in &given.vectors {
            kernel = kernel.vector(name, *weight);
        }
        if let Some(matrix) = &matrix {
            kernel = kernel.matrix(matrix);
        }
        if let Some(scratch) = &scratch {
            kernel = kernel.value_as("scratch", scratch, Element::Floats, true);
        }
        let units = out.shape.channels.div_ceil(tile_channels);
        kernel.text(&shader.source).launch(
            threads,
            Grid {
                tile_rows,
                by_sequence: true,
                units,
                per_block: 1,
            },
        );
        self.remember(given.history, node, &inputs[0]);
        Ok(())
    }
}
