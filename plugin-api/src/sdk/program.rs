//! Handles through which a task runs the model's maths: graphs, and ONNX files.

use super::io::{CallOptions, Io, Lane};
use crate::blueprint::Traits;
use crate::operands::{CallInputs, CallOutputs, InputSlot, Operands};
use crate::{Blueprint, Error, Graph, NetworkId, ProgramId, Result, Rows, StageId};

/// A graph that takes `I` and gives `O`. [`operands`](mod@crate::operands) lists their types.
///
/// The host batches each call with other requests' calls. If the graph fails, the host ends the
/// request. The methods here fail only when the data does not fit `I` or `O`.
pub struct Program<I: Operands, O: Operands> {
    id: ProgramId,
    name: String,
    slots: Vec<InputSlot>,
    inputs: I::Values,
    outputs: O::Values,
}

impl<I: Operands, O: Operands> Program<I, O> {
    /// Adds a program to a stage. `build` makes the graph, and returns its inputs and its outputs.
    /// The order in which it declares the inputs does not matter.
    ///
    /// Panics, which refuses the model, unless `build` returns each of the graph's inputs once.
    pub fn declare(
        blueprint: &mut Blueprint,
        stage: StageId,
        name: &str,
        traits: Traits,
        build: impl FnOnce(&mut Graph) -> (I::Values, O::Values),
    ) -> Self {
        let mut graph = Graph::new(blueprint);
        let (inputs, outputs) = build(&mut graph);
        let mut output_values = Vec::new();
        O::list(&outputs, &mut output_values);
        let graph = graph.into_subgraph(output_values);

        let slots = InputSlot::all_of(&graph);
        let mut named = Vec::new();
        I::list(&inputs, &mut named);
        named.sort_by_key(|value| value.0);
        let declared: Vec<_> = slots.iter().map(|slot| slot.value).collect();
        assert!(
            named == declared,
            "program `{name}` has inputs {declared:?}, but names {named:?}"
        );

        let id = blueprint.add_program(stage, name, traits, graph);
        Self {
            id,
            name: name.into(),
            slots,
            inputs,
            outputs,
        }
    }

    /// The program's index in [`Blueprint::programs`].
    pub fn id(&self) -> ProgramId {
        self.id
    }

    /// The graph's inputs, which show whether it has an optional one.
    pub fn inputs(&self) -> &I::Values {
        &self.inputs
    }

    /// Runs the program on one sequence, whose state is in `lane`.
    pub async fn call(&self, io: &Io, lane: &Lane, inputs: I) -> Result<O> {
        let mut outputs = self
            .call_one(io, lane, inputs, CallOptions::default())
            .await?;
        self.unpack(&mut outputs)
    }

    /// Feeds the first steps of a longer call into `lane`. What follows
    /// [`Graph::last_row`] does not run.
    pub async fn call_prefix(&self, io: &Io, lane: &Lane, inputs: I) -> Result<()> {
        self.call_one(io, lane, inputs, CallOptions::PREFIX).await?;
        Ok(())
    }

    /// As [`Self::call_prefix`], and gives the outputs. An output that follows
    /// [`Graph::last_row`] has no rows, so its type must be a `Vec` or [`Rows`].
    pub async fn call_prefix_with_outputs(&self, io: &Io, lane: &Lane, inputs: I) -> Result<O> {
        let mut outputs = self.call_one(io, lane, inputs, CallOptions::PREFIX).await?;
        self.unpack(&mut outputs)
    }

    /// Runs the program on several sequences, each in its own lane, and gives each one's outputs.
    pub async fn call_each(&self, io: &Io, sequences: Vec<(&Lane, I)>) -> Result<Vec<O>> {
        self.call_ahead(io, sequences, 0).await
    }

    /// As [`Self::call_each`], where the last `provisional` rows only look ahead: the caches forget
    /// them afterwards. The program must have no history, and must not be sliceable.
    pub async fn call_ahead(
        &self,
        io: &Io,
        sequences: Vec<(&Lane, I)>,
        provisional: usize,
    ) -> Result<Vec<O>> {
        let count = sequences.len();
        let mut lanes = Vec::with_capacity(count);
        let mut rows = Vec::with_capacity(count * self.slots.len());
        for (lane, inputs) in sequences {
            lanes.push(lane.id());
            rows.extend(self.pack(inputs)?);
        }
        let options = CallOptions {
            is_prefix: false,
            provisional,
        };
        let mut outputs = CallOutputs::new(io.call_rows(self.id, lanes, rows, options).await);
        (0..count).map(|_| self.unpack(&mut outputs)).collect()
    }

    async fn call_one(
        &self,
        io: &Io,
        lane: &Lane,
        inputs: I,
        options: CallOptions,
    ) -> Result<CallOutputs> {
        let rows = self.pack(inputs)?;
        let outputs = io.call_rows(self.id, vec![lane.id()], rows, options).await;
        Ok(CallOutputs::new(outputs))
    }

    fn pack(&self, inputs: I) -> Result<Vec<Rows>> {
        let mut packed = CallInputs::new(&self.slots);
        inputs
            .pack(&self.inputs, &mut packed)
            .map_err(|error| error.within(format!("the inputs of `{}`", self.name)))?;
        Ok(packed.into_rows())
    }

    fn unpack(&self, outputs: &mut CallOutputs) -> Result<O> {
        O::unpack(&self.outputs, outputs)
            .map_err(|error| error.within(format!("the outputs of `{}`", self.name)))
    }
}

impl<I: Operands, O: Operands> Clone for Program<I, O> {
    fn clone(&self) -> Self {
        Self {
            id: self.id,
            name: self.name.clone(),
            slots: self.slots.clone(),
            inputs: self.inputs.clone(),
            outputs: self.outputs.clone(),
        }
    }
}

/// An ONNX file that a stage's tasks run, on one of the host's workers.
#[derive(Clone, Copy, Debug)]
pub struct Network(NetworkId);

/// One input tensor of a [`Network`].
#[derive(Clone, Debug)]
pub struct NetworkInput {
    /// The tensor's axes, as the ONNX file expects them.
    pub shape: Vec<usize>,
    /// The tensor's elements, row-major.
    pub rows: Rows,
}

impl NetworkInput {
    /// Gives the elements of `rows` a shape.
    pub fn new(shape: &[usize], rows: Rows) -> Self {
        Self {
            shape: shape.into(),
            rows,
        }
    }
}

impl Network {
    /// Adds an ONNX file to a stage. `file` is a key of
    /// [`Description::weight_files`](crate::Description::weight_files), or a path in the
    /// checkpoint.
    pub fn declare(blueprint: &mut Blueprint, stage: StageId, file: &str) -> Self {
        Self(blueprint.network(stage, file))
    }

    /// Gives the file's first output, whose channels are its last axis. The file fixes the order
    /// of the inputs.
    pub async fn run(self, io: &Io, inputs: Vec<NetworkInput>) -> Result<Rows> {
        let first = self.run_all(io, inputs).await.into_iter().next();
        first.ok_or_else(|| Error::failed("the network gave no output"))
    }

    /// As [`Self::run`], and gives every output in the file's order.
    pub async fn run_all(self, io: &Io, inputs: Vec<NetworkInput>) -> Vec<Rows> {
        let inputs = inputs
            .into_iter()
            .map(|input| (input.shape, input.rows))
            .collect();
        io.run(self.0, inputs).await
    }
}
