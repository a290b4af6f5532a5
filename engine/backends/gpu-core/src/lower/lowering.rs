//! A plan while it is being built.

use std::collections::HashMap;
use std::sync::Arc;

use descant_backend::{Program, Setup, Slots, Weights, fuse};
use plugin_api::op::Op;
use plugin_api::shape::Shape;
use plugin_api::{Blueprint, Result, Value, WeightFormat, WeightId};

use crate::bucket::Bucket;
use crate::device::{DeviceProperties, Source, VECTOR_WORDS};
use crate::pack::Matrix;
use crate::plan::{Base, Command, IntArg, List, Plan, Storage, Temporary, View};

/// The weight format that `precision = "auto"` means on a GPU.
pub(crate) const AUTO_FORMAT: WeightFormat = WeightFormat::Bf16;

/// A program that cannot be sliced, and asks for batches of this many steps, gets long calls.
const MANY_ROWS: usize = 200;

pub(super) struct Lowering<'a> {
    pub device: &'a DeviceProperties,
    pub setup: &'a Setup,
    pub model: &'a Blueprint,
    pub program: &'a Arc<Program>,
    pub weights: &'a dyn Weights,
    /// The format of the program's matrices, unless a weight asks for another.
    pub format: WeightFormat,
    /// The row class of each value.
    pub classes: Vec<usize>,
    /// The rows of each value in the smallest call: one step of one sequence.
    pub min_rows: Vec<usize>,
    /// Where each value that has been lowered is.
    pub views: HashMap<Value, View>,
    pub commands: Vec<Command>,
    position_classes: Vec<usize>,
    /// Each distinct source, with its index in the plan.
    sources: HashMap<Source, usize>,
    lists: Vec<List>,
    temporaries: Vec<Temporary>,
    vectors: Vec<f32>,
    vector_starts: HashMap<WeightId, usize>,
}

impl<'a> Lowering<'a> {
    pub fn new(
        device: &'a DeviceProperties,
        setup: &'a Setup,
        program: &'a Arc<Program>,
        weights: &'a dyn Weights,
    ) -> Self {
        let model = &*setup.model;
        let classes = fuse::row_classes(model, program);
        let smallest_bucket = Bucket::for_batch(program, &[], 1, |_| 1);
        Self {
            device,
            setup,
            model,
            program,
            weights,
            format: setup
                .precision
                .format(AUTO_FORMAT, program.traits.lowest_format),
            min_rows: smallest_bucket.capacities(model, program, &classes),
            position_classes: position_classes(program, &classes),
            classes,
            views: HashMap::new(),
            commands: Vec::new(),
            sources: HashMap::new(),
            lists: Vec::new(),
            temporaries: Vec::new(),
            vectors: Vec::new(),
            vector_starts: HashMap::new(),
        }
    }

    /// Reads the vectors' values, and assigns a buffer to each temporary.
    pub fn finish(mut self) -> Result<Plan> {
        for (weight, start) in self.vector_starts {
            let tensor = self.weights.get(weight)?;
            let length = tensor.shape.iter().product();
            tensor.read(0, &mut self.vectors[start..][..length]);
        }
        let mut sources: Vec<_> = self.sources.into_iter().collect();
        sources.sort_by_key(|(_, index)| *index);
        let uses: Vec<_> = self.commands.iter().map(temporaries_of).collect();
        Ok(Plan {
            program: self.program.clone(),
            classes: self.classes,
            commands: self.commands,
            sources: sources.into_iter().map(|(source, _)| source).collect(),
            lists: self.lists,
            slots: Slots::assign(self.temporaries.len(), &uses, []),
            temporaries: self.temporaries,
            vectors: self.vectors,
        })
    }

    pub fn view(&self, value: Value) -> View {
        self.views[&value].clone()
    }

    pub fn temporary(&mut self, class: usize, shape: Shape) -> View {
        let storage = Storage::Temporary(self.temporaries.len());
        self.temporaries.push(Temporary {
            class,
            channels: shape.channels,
        });
        View {
            storage,
            start: 0.into(),
            stride: shape.channels,
            class,
            shape,
        }
    }

    /// The index of a source in the plan. Equal sources share one.
    pub fn source_index(&mut self, source: Source) -> usize {
        let next = self.sources.len();
        *self.sources.entry(source).or_insert(next)
    }

    /// Where the table holds a list, which is added if it is new.
    pub fn list_start(&mut self, list: List) -> IntArg {
        if let Some(index) = self.lists.iter().position(|known| *known == list) {
            return Base::List(index).into();
        }
        self.lists.push(list);
        Base::List(self.lists.len() - 1).into()
    }

    /// The list of each sequence's first position at a node.
    pub fn first_positions(&self, node: usize) -> List {
        List::Starts {
            node: self.position_classes[node],
        }
    }

    /// Appends values to the vectors, and returns where they start.
    pub fn add_vector(&mut self, values: impl IntoIterator<Item = f32>) -> usize {
        let start = self.vectors.len();
        self.vectors.extend(values);
        let padded = self.vectors.len().next_multiple_of(VECTOR_WORDS);
        self.vectors.resize(padded, 0.0);
        start
    }

    /// Where the vectors hold a weight. Its values are not read until [`Self::finish`].
    pub fn vector_start(&mut self, weight: WeightId) -> usize {
        if let Some(&start) = self.vector_starts.get(&weight) {
            return start;
        }
        let length = self.model.shape_of(weight).iter().product();
        let start = self.add_vector(std::iter::repeat_n(0.0, length));
        self.vector_starts.insert(weight, start);
        start
    }

    /// Whether the program's calls are usually of many rows, as an encoder's or a diffusion
    /// transformer's are. What follows from this may change a sum, since no batch has a say in it.
    pub fn has_many_rows(&self) -> bool {
        let traits = self.program.traits;
        !traits.sliceable && traits.batch_rows >= MANY_ROWS
    }

    /// An f32 matrix stays off the tensor cores: f32 is for parity, and they would round it.
    pub fn uses_tensor_cores(&self, matrix: &Matrix) -> bool {
        self.device.tensor_cores && matrix.format != WeightFormat::F32
    }
}

fn temporaries_of(command: &Command) -> Vec<usize> {
    let mut indices = Vec::new();
    for storage in command.storages() {
        if let Storage::Temporary(index) = storage {
            indices.push(*index);
        }
    }
    indices
}

/// For each node that has a position, the first node that always has the same one. The layers of a
/// stack then share one list.
fn position_classes(program: &Program, row_classes: &[usize]) -> Vec<usize> {
    // The row classes that have been appended to each layer of each KV cache so far.
    let mut appended_by_layer = HashMap::<_, Vec<usize>>::new();
    let mut first_nodes = HashMap::new();
    let mut classes = Vec::with_capacity(program.nodes.len());
    for (index, node) in program.nodes.iter().enumerate() {
        let (cache_layer, appends) = match node.op {
            Op::Positions { cache } => (cache.map(|cache| (cache, 0)), false),
            Op::Attention(attention) => (attention.cache, attention.cache.is_some()),
            Op::WriteCache { cache, layer } => (Some((cache, layer)), true),
            Op::CrossAttention(attention) => (Some((attention.cache, attention.layer)), false),
            _ => {
                classes.push(index);
                continue;
            }
        };
        let appended = appended_by_layer.entry(cache_layer).or_default();
        let cache = cache_layer.map(|(cache, _)| cache);
        let first_node = first_nodes
            .entry((cache, appended.clone()))
            .or_insert(index);
        classes.push(*first_node);
        if appends {
            appended.push(row_classes[index]);
        }
    }
    classes
}
