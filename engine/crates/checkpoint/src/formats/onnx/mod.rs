//! An ONNX model as a container of weights. Exporters give initializers meaningless names, so each is named by the
//! node that uses it: `{node}.{k}` is the node's k-th input among those that are initializers.

mod initializer;
#[cfg(test)]
mod tests;
mod wire;

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use anyhow::{Context, Result};
use plugin_api::weights::OnnxNode;

use self::initializer::Initializers;
use self::wire::{DAMAGED, Field, fields, repeated, single, text, varint};
use crate::formats::Entry;
use crate::formats::index::Index;
use crate::formats::source::Source;

// Field numbers in `onnx.proto`.
const MODEL_GRAPH: u64 = 7;
const MODEL_OPSET: u64 = 8;
const GRAPH_NODE: u64 = 1;
const GRAPH_INITIALIZER: u64 = 5;
const NODE_INPUT: u64 = 1;
const NODE_OUTPUT: u64 = 2;
const NODE_NAME: u64 = 3;
const NODE_OP: u64 = 4;
const NODE_ATTRIBUTE: u64 = 5;
const ATTRIBUTE_NAME: u64 = 1;
const ATTRIBUTE_INT: u64 = 3;
const ATTRIBUTE_INTS: u64 = 8;

/// The weights of a model, and the nodes that read them.
pub struct Contents {
    pub entries: HashMap<String, Entry>,
    pub nodes: Vec<OnnxNode>,
}

pub fn read(source: &Source, model: &[u8], path: &Path) -> Result<Contents> {
    // The opset is required and follows the graph, so its absence shows a cut between fields.
    let (graph, _) = single(model, MODEL_GRAPH)?
        .zip(single(model, MODEL_OPSET)?)
        .context(DAMAGED)?;
    let mut initializers = Initializers::new(source, model, path);
    for tensor in repeated(graph, GRAPH_INITIALIZER) {
        initializers.add(tensor?)?;
    }
    let mut weights: HashMap<_, _> = initializers
        .index
        .entries
        .iter()
        .map(|(name, entry)| (name.as_bytes(), entry))
        .collect();
    let mut index = Index::default();
    let mut nodes = Vec::new();
    for node in repeated(graph, GRAPH_NODE) {
        let node = node?;
        let name = text(node, NODE_NAME)?;
        let op = text(node, NODE_OP)?;
        let mut weight_names = Vec::new();
        let mut last = None;
        for input in repeated(node, NODE_INPUT) {
            let input = input?;
            let Some(&weight) = weights.get(input) else {
                continue;
            };
            if !name.is_empty() {
                index.insert(format!("{name}.{}", weight_names.len()), weight.clone())?;
                weight_names.push(String::from_utf8_lossy(input).into_owned());
            }
            last = Some(weight);
        }
        // Exporters store equal weights once. Nodes are in topological order, so one pass follows any chain.
        if let (Some(weight), "Identity", Some(output)) = (last, op, single(node, NODE_OUTPUT)?) {
            weights.insert(output, weight);
        }
        if !weight_names.is_empty() {
            let attributes = integer_attributes(node)?;
            nodes.push(OnnxNode {
                name: name.into(),
                op: op.into(),
                weights: weight_names,
                attributes,
            });
        }
    }
    Ok(Contents {
        entries: index.entries,
        nodes,
    })
}

fn integer_attributes(node: &[u8]) -> Result<BTreeMap<String, Vec<i64>>> {
    let mut attributes = BTreeMap::new();
    for attribute in repeated(node, NODE_ATTRIBUTE) {
        let attribute = attribute?;
        let mut values = Vec::new();
        for field in fields(attribute) {
            match field? {
                (ATTRIBUTE_INT | ATTRIBUTE_INTS, Field::Int(value)) => {
                    values.push(value.cast_signed())
                }
                (ATTRIBUTE_INTS, Field::Bytes(mut packed)) => {
                    while !packed.is_empty() {
                        values.push(varint(&mut packed)?.cast_signed());
                    }
                }
                _ => {}
            }
        }
        if !values.is_empty() {
            attributes.insert(text(attribute, ATTRIBUTE_NAME)?.into(), values);
        }
    }
    Ok(attributes)
}
