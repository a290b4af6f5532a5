//! Describes one launch, operand by operand.

use plugin_api::blueprint::HistoryId;
use plugin_api::{Kind, WeightId};

use super::Lowering;
use crate::Language;
use crate::kernel::{Constant, Element, Kernel, Twin, twin};
use crate::pack::{Matrix, Packed};
use crate::plan::{Base, Dispatch, Grid, List, Number, Store, Variant, View, Work};

/// A kernel with one thread for each element has this many in a block.
const ELEMENT_THREADS: usize = 128;

pub struct Builder<'a, 'b> {
    lowering: &'a mut Lowering<'b>,
    kernel: Kernel,
    class: Option<usize>,
}

/// One way to launch a kernel.
pub struct Shaping<'a> {
    pub threads: usize,
    pub grid: Grid,
    pub constants: Vec<(&'a str, Constant)>,
}

impl Grid {
    /// Each row makes `units` units of work, and a block takes `per_block` of them.
    pub fn of_rows(units: usize, per_block: usize) -> Self {
        Self {
            tile_rows: 1,
            by_sequence: false,
            units,
            per_block,
        }
    }
}

impl<'a, 'b> Builder<'a, 'b> {
    pub fn new(lowering: &'a mut Lowering<'b>, name: &str) -> Self {
        let builder = Self {
            lowering,
            kernel: Kernel {
                name: name.into(),
                ..Kernel::default()
            },
            class: None,
        };
        builder
            .buffer("table", Element::Ids, false, Store::Table)
            .integer("sequences", Number(Base::Sequences, 0))
    }

    pub fn file(self, twin: Twin) -> Self {
        let language = self.lowering.traits.language;
        self.text(twin[language as usize])
    }

    pub fn text(mut self, source: &str) -> Self {
        // So that the compiler's errors count lines as the file does.
        let restart = if self.lowering.traits.language == Language::Cuda {
            "#line 1\n"
        } else {
            ""
        };
        self.kernel.files.push(format!("{restart}{source}"));
        self
    }

    pub fn constant(mut self, name: &str, value: impl Into<Constant>) -> Self {
        self.kernel.constants.push((name.into(), value.into()));
        self
    }

    pub fn formula(mut self, formula: impl Into<String>) -> Self {
        self.kernel.formula = Some(formula.into());
        self
    }

    pub fn buffer(mut self, name: &str, element: Element, writes: bool, store: Store) -> Self {
        self.kernel
            .buffers
            .push((name.into(), element, writes, store));
        self
    }

    pub fn integer(mut self, name: &str, number: impl Into<Number>) -> Self {
        self.kernel.integers.push((name.into(), number.into()));
        self
    }

    pub fn fields(mut self, name: &str, kind: &'static str, fields: [Number; 4]) -> Self {
        self.kernel.structs.push((name.into(), kind, fields));
        self
    }

    /// Where the table holds the list.
    pub fn list(self, name: &str, list: Option<List>) -> Self {
        let number = list.map_or(0.into(), |list| self.lowering.list(list));
        self.integer(name, number)
    }

    /// The buffer `name`, and the view `name_view`.
    pub fn value_as(self, name: &str, view: &View, element: Element, writes: bool) -> Self {
        let spans = self.lowering.list(List::Spans {
            class: view.class,
            tile_rows: 1,
        });
        let fields = [
            view.start,
            view.stride.into(),
            spans,
            view.shape.channels.into(),
        ];
        self.buffer(name, element, writes, view.store.clone())
            .fields(&format!("{name}_view"), "View", fields)
    }

    pub fn input(self, name: &str, view: &View) -> Self {
        self.value_as(name, view, element_of(view), false)
    }

    /// With `HAS_NAME`. WGSL has no preprocessor, so what is absent is still declared, and bound to the table.
    pub fn optional_input(self, name: &str, view: Option<&View>, element: Element) -> Self {
        let builder = self.constant(&format!("HAS_{}", name.to_uppercase()), view.is_some());
        match view {
            Some(view) => builder.value_as(name, view, element, false),
            None => builder.buffer(name, element, false, Store::Table).fields(
                &format!("{name}_view"),
                "View",
                [0.into(); 4],
            ),
        }
    }

    /// `out`, with its `CHANNELS`. Its rows size the grid.
    pub fn output_as(mut self, view: &View, element: Element) -> Self {
        self.class = Some(view.class);
        self.value_as("out", view, element, true)
            .constant("CHANNELS", view.shape.channels)
    }

    pub fn output(self, view: &View) -> Self {
        self.output_as(view, element_of(view))
    }

    /// `name` is an index into `vectors`, with `HAS_NAME`.
    pub fn vector_at(self, name: &str, start: Option<usize>) -> Self {
        let is_bound = self
            .kernel
            .buffers
            .iter()
            .any(|(name, ..)| name == "vectors");
        let builder = if is_bound {
            self
        } else {
            self.buffer("vectors", Element::Floats, false, Store::Vectors)
        };
        builder
            .constant(&format!("HAS_{}", name.to_uppercase()), start.is_some())
            .integer(name, start.unwrap_or(0))
    }

    /// From its element `skip` on.
    pub fn vector_from(self, name: &str, weight: Option<WeightId>, skip: usize) -> Self {
        let start = weight.map(|weight| self.lowering.vector(weight) + skip);
        self.vector_at(name, start)
    }

    pub fn vector(self, name: &str, weight: impl Into<Option<WeightId>>) -> Self {
        self.vector_from(name, weight.into(), 0)
    }

    pub fn matrix(self, matrix: &Matrix) -> Self {
        let tensor_cores = self.lowering.uses_tensor_cores(matrix);
        self.buffer(
            "matrix",
            Element::FourWords,
            false,
            Store::Weight(Packed::Matrix(matrix.clone())),
        )
        .constant("FORMAT", matrix.format)
        .constant("WIDTH", matrix.width)
        .constant("TAPS", matrix.taps)
        .constant("OUTPUTS", matrix.outputs.len())
        .constant("MATRIX_PANELS", matrix.panels())
        .constant("TENSOR_CORES", tensor_cores)
        .file(twin!("matrix", ".cuh"))
    }

    /// `history`, with `history_ring` and its rows as `HISTORY`, as they are before `node` adds the rows of `x`.
    pub fn history(self, history: Option<HistoryId>, node: usize, x: &View, writes: bool) -> Self {
        let rows = history.map_or(0, |history| self.lowering.model.histories[history.0].rows);
        let (store, fields) = match history.filter(|_| rows > 0) {
            Some(history) => {
                let lists = [
                    List::Bases(history),
                    List::Heads {
                        history,
                        node,
                        class: x.class,
                    },
                ];
                let [bases, heads] = lists.map(|list| self.lowering.list(list));
                (
                    Store::Histories,
                    [bases, heads, rows.into(), x.shape.channels.into()],
                )
            }
            None => (Store::Table, [0.into(); 4]),
        };
        self.buffer("history", Element::Floats, writes, store)
            .fields("history_ring", "Ring", fields)
            .constant("HISTORY", rows)
    }

    /// Lets it call `fail`.
    pub fn faults(self) -> Self {
        let wgsl = include_str!("../../kernels/wgsl/faults.wgsl");
        self.buffer("faults", Element::Ids, true, Store::Reply)
            .file(["", wgsl])
    }

    /// With a thread for each of a row's `elements`.
    pub fn launch_threads(self, elements: usize) {
        self.launch(ELEMENT_THREADS, Grid::of_rows(elements, ELEMENT_THREADS));
    }

    /// With a team for each of a row's `parts`: a warp in CUDA, and in WGSL, which has none, a workgroup.
    pub fn launch_teams(self, parts: usize) {
        match self.lowering.traits.language {
            Language::Cuda => {
                self.launch(ELEMENT_THREADS, Grid::of_rows(parts, ELEMENT_THREADS / 32))
            }
            Language::Wgsl => self.launch(64, Grid::of_rows(parts, 1)),
        }
    }

    pub fn launch(self, threads: usize, grid: Grid) {
        self.launch_one_of(vec![Shaping {
            threads,
            grid,
            constants: Vec::new(),
        }]);
    }

    /// By ascending tile height.
    pub fn launch_one_of(self, mut shapings: Vec<Shaping>) {
        let Self {
            lowering,
            kernel,
            class,
        } = self;
        let fewest_rows = class.map_or(1, |class| lowering.fewest_rows[class]);
        let too_low = shapings
            .iter()
            .take_while(|shaping| shaping.grid.tile_rows < fewest_rows)
            .count();
        shapings.drain(..too_low.min(shapings.len() - 1));
        let variant = |Shaping {
                           threads,
                           grid,
                           constants,
                       }| {
            let (source, count) = (
                kernel.source(lowering.traits.language, threads, &constants),
                lowering.sources.len(),
            );
            Variant {
                source: *lowering.sources.entry(source).or_insert(count),
                grid,
            }
        };
        let (variants, numbers) = (
            shapings.into_iter().map(variant).collect(),
            kernel.numbers(),
        );
        let buffers = kernel
            .buffers
            .into_iter()
            .map(|(.., store)| store)
            .collect();
        lowering.works.push(Work::Launch(Dispatch {
            variants,
            class,
            buffers,
            numbers,
        }));
    }
}

fn element_of(view: &View) -> Element {
    if view.shape.kind == Kind::Ids {
        Element::Ids
    } else {
        Element::Floats
    }
}
