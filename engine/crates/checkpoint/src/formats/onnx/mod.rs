//! Reads an ONNX model as a container of weights.
//!
//! Exporters give initializers meaningless names, so each weight is named after the node that uses
//! it: `{node}.{k}` is the node's k-th input among those that are initializers.

mod initializer;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use anyhow::Result;
use descant_backend::protobuf::{DecodeError, Field, Message, Value};
use plugin_api::weights::OnnxNode;

use self::initializer::InitializerReader;
use super::entry::Entry;
use super::index::Index;
use super::source::Source;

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
pub(super) struct Contents {
    pub entries: HashMap<String, Entry>,
    pub nodes: Vec<OnnxNode>,
}

/// `bytes` are the contents of `source`. External data is looked for beside `path`.
pub(super) fn read(source: &Source, bytes: &[u8], path: &Path) -> Result<Contents> {
    let model = Message::new(bytes);
    let graph = Message::new(model.bytes(MODEL_GRAPH)?.ok_or(DecodeError)?);
    // The opset is required and follows the graph, so its absence shows a cut between fields.
    if model.bytes(MODEL_OPSET)?.is_none() {
        return Err(DecodeError.into());
    }
    let mut reader = InitializerReader::new(source, bytes, path);
    for tensor in graph.messages(GRAPH_INITIALIZER) {
        reader.add(tensor?)?;
    }
    name_by_nodes(graph, &reader.index.entries)
}

fn name_by_nodes(graph: Message, initializers: &HashMap<String, Entry>) -> Result<Contents> {
    // The values of the graph that are weights: initializers, and `Identity` copies of them.
    let mut weights: HashMap<&[u8], &Entry> = initializers
        .iter()
        .map(|(name, entry)| (name.as_bytes(), entry))
        .collect();
    let mut index = Index::default();
    let mut nodes = Vec::new();
    for node in graph.messages(GRAPH_NODE) {
        let node = node?;
        let name = node.string(NODE_NAME)?;
        let op = node.string(NODE_OP)?;
        let mut weight_names = Vec::new();
        let mut last_weight = None;
        for input in node.repeated(NODE_INPUT) {
            let input = input?;
            let Some(&weight) = weights.get(input) else {
                continue;
            };
            if !name.is_empty() {
                index.insert(format!("{name}.{}", weight_names.len()), weight.clone())?;
                weight_names.push(String::from_utf8_lossy(input).into_owned());
            }
            last_weight = Some(weight);
        }
        // Exporters store equal weights once, and copy them with `Identity`. Nodes are in
        // topological order, so one pass follows any chain of copies.
        if let Some(output) = node.bytes(NODE_OUTPUT)?
            && op == "Identity"
            && let Some(weight) = last_weight
        {
            weights.insert(output, weight);
        }
        if !weight_names.is_empty() {
            nodes.push(OnnxNode {
                name: name.into(),
                op: op.into(),
                weights: weight_names,
                attributes: integer_attributes(node)?,
            });
        }
    }
    Ok(Contents {
        entries: index.entries,
        nodes,
    })
}

/// The attributes of a node that hold an integer or a list of integers.
fn integer_attributes(node: Message) -> Result<BTreeMap<String, Vec<i64>>> {
    let mut attributes = BTreeMap::new();
    for attribute in node.messages(NODE_ATTRIBUTE) {
        let attribute = attribute?;
        let mut integers = Vec::new();
        for field in attribute.fields() {
            let Field { number, value } = field?;
            if let (ATTRIBUTE_INT, Value::Varint { .. }) | (ATTRIBUTE_INTS, _) = (number, value) {
                for integer in value.varints() {
                    integers.push(integer?.cast_signed());
                }
            }
        }
        if !integers.is_empty() {
            attributes.insert(attribute.string(ATTRIBUTE_NAME)?.into(), integers);
        }
    }
    Ok(attributes)
}
