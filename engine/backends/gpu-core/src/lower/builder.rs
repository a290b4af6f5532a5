//! Describes one launch, argument by argument. Each method declares names that the kernel uses.

use plugin_api::blueprint::HistoryId;
use plugin_api::{Kind, WeightId};

use super::lowering::Lowering;
use crate::device::Language;
use crate::kernel::{
    Access, BufferArg, Constant, Element, KernelFile, KernelSpec, StructArg, kernel_file,
};
use crate::pack::{Matrix, PackedWeight};
use crate::plan::{Base, Command, Dispatch, Grid, IntArg, List, Storage, Variant, View};

pub(super) const WARP_THREADS: usize = 32;
/// The size of a workgroup in WGSL kernels whose threads work together.
pub(super) const WORKGROUP_THREADS: usize = 64;
/// The size of a block whose threads, or whose warps, each work alone.
const BLOCK_THREADS: usize = 128;

pub(super) struct LaunchBuilder<'a, 'b> {
    lowering: &'a mut Lowering<'b>,
    kernel: KernelSpec,
    /// The row class of the output, once there is one.
    class: Option<usize>,
}

/// One way to launch a kernel.
pub(super) struct LaunchConfig {
    pub threads: usize,
    pub grid: Grid,
    /// A bucket with more rows than these takes the next configuration, if there is one.
    pub max_rows: usize,
    pub constants: Vec<(&'static str, Constant)>,
    /// What ends the code, where a launch's configurations are different kernels.
    pub entry: Option<Entry>,
}

/// The part of a kernel that has its entry point.
pub(super) struct Entry {
    pub name: &'static str,
    pub files: Vec<KernelFile>,
    pub shared_bytes: usize,
}

impl<'b> Lowering<'b> {
    /// Starts a launch. Every kernel gets `table` and `sequences`.
    pub fn kernel(&mut self, name: &str) -> LaunchBuilder<'_, 'b> {
        let kernel = KernelSpec {
            name: name.into(),
            ..KernelSpec::default()
        };
        let builder = LaunchBuilder {
            lowering: self,
            kernel,
            class: None,
        };
        builder
            .buffer("table", Element::I32, Access::Read, Storage::Table)
            .integer("sequences", Base::Sequences)
    }
}

impl LaunchBuilder<'_, '_> {
    /// Appends one of the host's files to the kernel's code.
    pub fn file(self, file: KernelFile) -> Self {
        let language = self.lowering.device.language;
        self.code(file.text(language))
    }

    pub fn code(mut self, code: &str) -> Self {
        self.kernel.add_code(self.lowering.device.language, code);
        self
    }

    pub fn constant(mut self, name: &str, value: impl Into<Constant>) -> Self {
        self.kernel.constants.push((name.into(), value.into()));
        self
    }

    /// Declares `HAS_NAME`, which says whether the optional argument `name` is given.
    fn presence(self, name: &str, is_given: bool) -> Self {
        self.constant(&format!("HAS_{}", name.to_uppercase()), is_given)
    }

    /// Defines the function `formula(x, y)`.
    pub fn formula(mut self, formula: String) -> Self {
        self.kernel.formula = Some(formula);
        self
    }

    pub fn buffer(
        mut self,
        name: &str,
        element: Element,
        access: Access,
        storage: Storage,
    ) -> Self {
        self.kernel.buffers.push(BufferArg {
            name: name.into(),
            element,
            access,
            storage,
        });
        self
    }

    fn integer(mut self, name: &str, value: impl Into<IntArg>) -> Self {
        self.kernel.integers.push((name.into(), value.into()));
        self
    }

    pub fn structure(mut self, name: &str, type_name: &'static str, fields: [IntArg; 4]) -> Self {
        self.kernel.structs.push(StructArg {
            name: name.into(),
            type_name,
            fields,
        });
        self
    }

    /// Declares the integer `name`: where the table holds the list, or 0 if there is none.
    pub fn list(self, name: &str, list: Option<List>) -> Self {
        let start = match list {
            Some(list) => self.lowering.list_start(list),
            None => 0.into(),
        };
        self.integer(name, start)
    }

    /// Declares the buffer `name`, and the view `name_view`.
    pub fn value(self, name: &str, view: &View, element: Element, access: Access) -> Self {
        let spans = self.lowering.list_start(List::Spans {
            class: view.class,
            tile_rows: 1,
        });
        let fields = [
            view.start,
            view.stride.into(),
            spans,
            view.shape.channels.into(),
        ];
        self.buffer(name, element, access, view.storage.clone())
            .structure(&format!("{name}_view"), "View", fields)
    }

    pub fn input(self, name: &str, view: &View) -> Self {
        self.value(name, view, element_of(view), Access::Read)
    }

    /// Declares an input with `HAS_NAME`. WGSL has no preprocessor, so an absent input is still
    /// declared, and is bound to the table.
    pub fn optional_input(self, name: &str, view: Option<&View>, element: Element) -> Self {
        let builder = self.presence(name, view.is_some());
        match view {
            Some(view) => builder.value(name, view, element, Access::Read),
            None => builder
                .buffer(name, element, Access::Read, Storage::Table)
                .structure(&format!("{name}_view"), "View", [0.into(); 4]),
        }
    }

    /// Declares `out` and its `CHANNELS`. The output's rows size the grid.
    pub fn output_as(mut self, view: &View, element: Element) -> Self {
        self.class = Some(view.class);
        self.value("out", view, element, Access::ReadWrite)
            .constant("CHANNELS", view.shape.channels)
    }

    pub fn output(self, view: &View) -> Self {
        self.output_as(view, element_of(view))
    }

    /// Declares `name` as an index into the buffer `vectors`, with `HAS_NAME`.
    pub fn vector_at(mut self, name: &str, start: Option<usize>) -> Self {
        let is_bound = self
            .kernel
            .buffers
            .iter()
            .any(|buffer| buffer.name == "vectors");
        if !is_bound {
            self = self.buffer("vectors", Element::F32, Access::Read, Storage::Vectors);
        }
        self.presence(name, start.is_some())
            .integer(name, start.unwrap_or(0))
    }

    /// Declares a vector that starts at element number `first` of a weight.
    pub fn vector_from(self, name: &str, weight: Option<WeightId>, first: usize) -> Self {
        let start = weight.map(|weight| self.lowering.vector_start(weight) + first);
        self.vector_at(name, start)
    }

    pub fn vector(self, name: &str, weight: impl Into<Option<WeightId>>) -> Self {
        self.vector_from(name, weight.into(), 0)
    }

    /// Declares `matrix` with its sizes, and the helpers that multiply by it.
    pub fn matrix(self, matrix: &Matrix) -> Self {
        let tensor_cores = self.lowering.uses_tensor_cores(matrix);
        let storage = Storage::Weight(PackedWeight::Matrix(matrix.clone()));
        self.buffer("matrix", Element::U32x4, Access::Read, storage)
            .constant("FORMAT", matrix.format)
            .constant("WIDTH", matrix.width)
            .constant("TAPS", matrix.taps)
            .constant("OUTPUTS", matrix.outputs.len())
            .constant("MATRIX_PANELS", matrix.panels())
            .constant("TENSOR_CORES", tensor_cores)
            .file(kernel_file!(cuda_header "tensor_cores"))
            .file(kernel_file!(header "matrix"))
    }

    /// Declares `history`, its rows as `HISTORY`, and `history_ring` as the ring is before `node`
    /// adds the rows of `x`.
    pub fn history(
        self,
        history: Option<HistoryId>,
        node: usize,
        x: &View,
        access: Access,
    ) -> Self {
        let rows = history.map_or(0, |history| self.lowering.model.histories[history.0].rows);
        let mut storage = Storage::Table;
        let mut ring = [0.into(); 4];
        if let Some(history) = history
            && rows > 0
        {
            let bases = self.lowering.list_start(List::HistoryBases(history));
            let heads = self.lowering.list_start(List::HistoryHeads {
                history,
                node,
                class: x.class,
            });
            storage = Storage::Histories;
            ring = [bases, heads, rows.into(), x.shape.channels.into()];
        }
        self.buffer("history", Element::F32, access, storage)
            .structure("history_ring", "Ring", ring)
            .constant("HISTORY", rows)
    }

    /// Lets the kernel call `fail`.
    pub fn faults(self) -> Self {
        // In CUDA, `fail` is a template in the prelude.
        let file = KernelFile {
            cuda: "",
            wgsl: include_str!("../../kernels/wgsl/faults.wgsl"),
        };
        self.buffer("faults", Element::I32, Access::ReadWrite, Storage::Readback)
            .file(file)
    }

    /// Launches a thread for each of a row's `elements`.
    pub fn launch_threads(self, elements: usize) {
        self.launch(BLOCK_THREADS, Grid::per_row(elements, BLOCK_THREADS));
    }

    /// Launches a warp for each of a row's `parts`. WGSL has no warps, and uses a workgroup.
    pub fn launch_warps(self, parts: usize) {
        match self.lowering.device.language {
            Language::Cuda => {
                let warps = BLOCK_THREADS / WARP_THREADS;
                self.launch(BLOCK_THREADS, Grid::per_row(parts, warps));
            }
            Language::Wgsl => self.launch(WORKGROUP_THREADS, Grid::per_row(parts, 1)),
        }
    }

    pub fn launch(self, threads: usize, grid: Grid) {
        self.launch_one_of(&[LaunchConfig {
            threads,
            grid,
            max_rows: usize::MAX,
            constants: Vec::new(),
            entry: None,
        }]);
    }

    /// Lets each bucket choose among `configs`, which are in order of ascending tile height.
    pub fn launch_one_of(self, mut configs: &[LaunchConfig]) {
        let Self {
            lowering,
            kernel,
            class,
        } = self;
        // No bucket would choose a tile that is lower than the smallest call, so none is compiled.
        let min_rows = class.map_or(1, |class| lowering.min_rows[class]);
        while configs.len() > 1 && configs[0].max_rows < min_rows {
            configs = &configs[1..];
        }
        let mut variants = Vec::new();
        let language = lowering.device.language;
        for config in configs {
            let mut kernel = kernel.clone();
            if let Some(entry) = &config.entry {
                kernel.name = entry.name.into();
                kernel.shared_bytes = entry.shared_bytes;
                for file in &entry.files {
                    kernel.add_code(language, file.text(language));
                }
            }
            let source = kernel.source(language, config.threads, &config.constants);
            variants.push(Variant {
                source: lowering.source_index(source),
                grid: config.grid,
                max_rows: config.max_rows,
            });
        }
        let integers = kernel.integer_args();
        let buffers = kernel
            .buffers
            .into_iter()
            .map(|buffer| buffer.storage)
            .collect();
        lowering.commands.push(Command::Dispatch(Dispatch {
            variants,
            class,
            buffers,
            integers,
        }));
    }
}

fn element_of(view: &View) -> Element {
    match view.shape.kind {
        Kind::Ids => Element::I32,
        Kind::Floats => Element::F32,
    }
}
