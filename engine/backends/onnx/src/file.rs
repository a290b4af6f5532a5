//! Checks and mends an ONNX file before a runtime sees it. The pages that hold weights are never read.
#![allow(unsafe_code)]

use std::fs::File;
use std::path::Path;

use memmap2::{MmapMut, MmapOptions};
use plugin_api::{Error, Result, require};

use crate::protobuf::Message;

// Field numbers in onnx.proto.
const MODEL_GRAPH: u64 = 7;
const MODEL_OPSETS: u64 = 8;
const MODEL_FUNCTIONS: u64 = 25;
const GRAPH_NODES: u64 = 1;
const FUNCTION_NODES: u64 = 7;
const FUNCTION_DEFAULTS: u64 = 11;
const NODE_OP: u64 = 4;
const NODE_ATTRIBUTES: u64 = 5;
const ATTRIBUTE_NAME: u64 = 1;
const ATTRIBUTE_INT: u64 = 3;
const ATTRIBUTE_STRING: u64 = 4;
const ATTRIBUTE_GRAPH: u64 = 6;
const ATTRIBUTE_INTS: u64 = 8;
const ATTRIBUTE_GRAPHS: u64 = 11;
const ATTRIBUTE_REFERENCE: u64 = 21;

pub struct OnnxFile<'a> {
    pub path: &'a Path,
    /// What ONNX Runtime must load in place of the file, if that differs.
    pub mended: Option<MmapMut>,
}

impl<'a> OnnxFile<'a> {
    pub fn open(path: &'a Path) -> Result<Self> {
        require!(
            path.metadata().map_err(Error::failed)?.is_file(),
            "it is not a file"
        );
        let file = File::open(path).map_err(Error::failed)?;
        // SAFETY: writes stay private to the map. As with any checkpoint, the file must not change while it loads.
        let mut bytes = unsafe { MmapOptions::new().map_copy(&file) }.map_err(Error::failed)?;
        require!(
            !bytes.starts_with(b"version https://git-lfs"),
            "it is a Git LFS pointer; run `git lfs pull`"
        );

        let mut flag_offsets = Vec::new();
        for_each_node(&bytes, |op, attributes| {
            require!(
                op != b"EPContext",
                "it holds compiled code (an EPContext node); use the file it was made from"
            );
            if op == b"AveragePool" {
                let flag = needless_count_include_pad(attributes);
                flag_offsets.extend(flag.map(|flag| flag.as_ptr().addr() - bytes.as_ptr().addr()));
            }
            Ok(())
        })?;
        flag_offsets.iter().for_each(|&offset| bytes[offset] = 0);
        Ok(Self {
            path,
            mended: (!flag_offsets.is_empty()).then_some(bytes),
        })
    }
}

/// With no padding this flag should change nothing. But with `ceil_mode`, older ONNX Runtimes take it to mean that a
/// short last window is divided by the whole kernel's size, which ruins CAM++.
fn needless_count_include_pad<'a>(attributes: &[Message<'a>]) -> Option<&'a [u8]> {
    let named = |name: &str| {
        attributes
            .iter()
            .find(|attribute| attribute.get(ATTRIBUTE_NAME) == name.as_bytes())
    };
    let padded = named("pads")
        .is_some_and(|pads| pads.all(ATTRIBUTE_INTS).flatten().any(|&byte| byte != 0))
        || named("auto_pad").is_some_and(|mode| mode.get(ATTRIBUTE_STRING).starts_with(b"SAME"));
    let set_by_caller = attributes
        .iter()
        .any(|attribute| !attribute.get(ATTRIBUTE_REFERENCE).is_empty());
    let flag = named("count_include_pad")?.get(ATTRIBUTE_INT);
    (flag == [1] && !padded && !set_by_caller).then_some(flag)
}

/// Gives each node's op and attributes, in functions and subgraphs too.
fn for_each_node(
    bytes: &[u8],
    mut visit: impl FnMut(&[u8], &[Message]) -> Result<()>,
) -> Result<()> {
    let model = Message::parse(bytes)?;
    let is_whole = !model.get(MODEL_GRAPH).is_empty() && model.all(MODEL_OPSETS).next().is_some();
    require!(is_whole, "it is cut short, or not an ONNX file");

    let graphs = model.all(MODEL_GRAPH).map(|graph| (graph, GRAPH_NODES));
    let mut bodies: Vec<_> = graphs
        .chain(
            model
                .all(MODEL_FUNCTIONS)
                .map(|body| (body, FUNCTION_NODES)),
        )
        .collect();
    while let Some((body, nodes_field)) = bodies.pop() {
        let body = Message::parse(body)?;
        let mut attributes = Vec::new();
        if nodes_field == FUNCTION_NODES {
            attributes = body
                .all(FUNCTION_DEFAULTS)
                .map(Message::parse)
                .collect::<Result<_>>()?;
        }
        for node in body.all(nodes_field) {
            let node = Message::parse(node)?;
            let own = node
                .all(NODE_ATTRIBUTES)
                .map(Message::parse)
                .collect::<Result<Vec<_>>>()?;
            visit(node.get(NODE_OP), &own)?;
            attributes.extend(own);
        }
        for attribute in attributes {
            let subgraphs = attribute
                .all(ATTRIBUTE_GRAPH)
                .chain(attribute.all(ATTRIBUTE_GRAPHS));
            bodies.extend(subgraphs.map(|graph| (graph, GRAPH_NODES)));
        }
    }
    Ok(())
}
