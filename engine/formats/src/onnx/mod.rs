//! An ONNX model as a container of weights. Exporters give initializers meaningless names, so each is named by the
//! node that uses it: `{node}.{k}` is the node's k-th input among those that are initializers.

mod initializer;
#[cfg(test)]
mod tests;
mod wire;

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result};

use self::initializer::Initializers;
use self::wire::{DAMAGED, repeated, single, text};
use crate::Entry;
use crate::index::Index;
use crate::source::Source;

// Field numbers in `onnx.proto`.
const MODEL_GRAPH: u64 = 7;
const MODEL_OPSET: u64 = 8;
const GRAPH_NODE: u64 = 1;
const GRAPH_INITIALIZER: u64 = 5;
const NODE_INPUT: u64 = 1;
const NODE_OUTPUT: u64 = 2;
const NODE_NAME: u64 = 3;
const NODE_OP: u64 = 4;

pub fn read_index(source: &Source, model: &[u8], path: &Path) -> Result<HashMap<String, Entry>> {
    // The opset is required and follows the graph, so its absence shows a cut between fields.
    let (graph, _) = single(model, MODEL_GRAPH)?.zip(single(model, MODEL_OPSET)?).context(DAMAGED)?;
    let mut initializers = Initializers::new(source, model, path);
    for tensor in repeated(graph, GRAPH_INITIALIZER) {
        initializers.add(tensor?)?;
    }
    let mut weights: HashMap<_, _> =
        initializers.index.entries.iter().map(|(name, entry)| (name.as_bytes(), entry)).collect();
    let mut index = Index::default();
    for node in repeated(graph, GRAPH_NODE) {
        let node = node?;
        let name = text(node, NODE_NAME)?;
        let (mut count, mut last) = (0, None);
        for input in repeated(node, NODE_INPUT) {
            let Some(&weight) = weights.get(input?) else { continue };
            if !name.is_empty() {
                index.insert(format!("{name}.{count}"), weight.clone())?;
            }
            (count, last) = (count + 1, Some(weight));
        }
        // Exporters store equal weights once. Nodes are in topological order, so one pass follows any chain.
        if let (Some(weight), "Identity", Some(output)) = (last, text(node, NODE_OP)?, single(node, NODE_OUTPUT)?) {
            weights.insert(output, weight);
        }
    }
    Ok(index.entries)
}
