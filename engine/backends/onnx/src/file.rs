//! Checks an ONNX file before a runtime sees it, and patches it around a bug in older versions of
//! ONNX Runtime. The pages that hold weights are never read.

use std::fs::File;
use std::path::Path;

use descant_backend::protobuf::{DecodeError, Field, Message, Value, offset_in};
use memmap2::{MmapMut, MmapOptions};
use plugin_api::{Error, Result, require};

// Field numbers in `onnx.proto`.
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

/// An ONNX file that has been checked.
pub(crate) struct OnnxFile<'a> {
    pub path: &'a Path,
    /// The bytes that ONNX Runtime must load in place of the file. `None` if no patch was needed.
    pub patched: Option<MmapMut>,
}

impl<'a> OnnxFile<'a> {
    pub fn open(path: &'a Path) -> Result<Self> {
        let mut bytes = map_private_copy(path)?;
        require!(
            !bytes.starts_with(b"version https://git-lfs"),
            "it is a Git LFS pointer; run `git lfs pull`"
        );
        let flag_offsets = check(&bytes).map_err(Refusal::into_error)?;
        for &offset in &flag_offsets {
            bytes[offset] = 0;
        }
        Ok(Self {
            path,
            patched: (!flag_offsets.is_empty()).then_some(bytes),
        })
    }
}

/// Maps a file copy-on-write.
#[allow(unsafe_code)]
fn map_private_copy(path: &Path) -> Result<MmapMut> {
    let metadata = path.metadata().map_err(Error::failed)?;
    require!(metadata.is_file(), "it is not a file");
    let file = File::open(path).map_err(Error::failed)?;
    // SAFETY: writes stay private to the mapping. As with any checkpoint, the file must not change
    // while it loads.
    unsafe { MmapOptions::new().map_copy(&file) }.map_err(Error::failed)
}

/// Why a file is not given to a runtime.
enum Refusal {
    Damaged,
    Incomplete,
    CompiledCode,
}

impl From<DecodeError> for Refusal {
    fn from(_: DecodeError) -> Self {
        Self::Damaged
    }
}

impl Refusal {
    fn into_error(self) -> Error {
        Error::failed(match self {
            Self::Damaged => "it is cut short, damaged, or not an ONNX file",
            Self::Incomplete => "it is cut short, or not an ONNX file",
            Self::CompiledCode => {
                "it holds compiled code (an EPContext node); use the file it was made from"
            }
        })
    }
}

/// Checks every node of a model, and returns the offsets of the flags that must be cleared.
fn check(bytes: &[u8]) -> Result<Vec<usize>, Refusal> {
    let model = Message::new(bytes);
    let has_graph = !model.bytes(MODEL_GRAPH)?.unwrap_or_default().is_empty();
    let has_opset = model.bytes(MODEL_OPSETS)?.is_some();
    if !has_graph || !has_opset {
        return Err(Refusal::Incomplete);
    }
    let mut flag_offsets = Vec::new();
    for_each_node(model, |node| {
        match node.bytes(NODE_OP)? {
            Some(b"EPContext") => return Err(Refusal::CompiledCode),
            Some(b"AveragePool") => {
                if let Some(flag) = needless_count_include_pad(node)? {
                    flag_offsets.push(offset_in(bytes, flag));
                }
            }
            _ => {}
        }
        Ok(())
    })?;
    Ok(flag_offsets)
}

/// A graph or a function.
struct Body<'a> {
    message: Message<'a>,
    /// The number of the field that holds the nodes.
    nodes_field: u64,
}

impl<'a> Body<'a> {
    fn graph(message: Message<'a>) -> Self {
        Self {
            message,
            nodes_field: GRAPH_NODES,
        }
    }

    fn function(message: Message<'a>) -> Self {
        Self {
            message,
            nodes_field: FUNCTION_NODES,
        }
    }
}

/// Visits every node, including those in functions and subgraphs. It does not recurse, so deep
/// nesting cannot overflow the stack.
fn for_each_node<'a>(
    model: Message<'a>,
    mut visit: impl FnMut(Message<'a>) -> Result<(), Refusal>,
) -> Result<(), Refusal> {
    let mut pending = Vec::new();
    for graph in model.messages(MODEL_GRAPH) {
        pending.push(Body::graph(graph?));
    }
    for function in model.messages(MODEL_FUNCTIONS) {
        let function = function?;
        pending.push(Body::function(function));
        for default in function.messages(FUNCTION_DEFAULTS) {
            push_subgraphs(default?, &mut pending)?;
        }
    }
    while let Some(body) = pending.pop() {
        for node in body.message.messages(body.nodes_field) {
            let node = node?;
            visit(node)?;
            for attribute in node.messages(NODE_ATTRIBUTES) {
                push_subgraphs(attribute?, &mut pending)?;
            }
        }
    }
    Ok(())
}

fn push_subgraphs<'a>(
    attribute: Message<'a>,
    pending: &mut Vec<Body<'a>>,
) -> Result<(), DecodeError> {
    for field in [ATTRIBUTE_GRAPH, ATTRIBUTE_GRAPHS] {
        for graph in attribute.messages(field) {
            pending.push(Body::graph(graph?));
        }
    }
    Ok(())
}

/// The byte that sets `count_include_pad` on an `AveragePool` node which has no padding.
///
/// With no padding the flag should change nothing. But with `ceil_mode`, older versions of ONNX
/// Runtime take it to mean that a short last window is divided by the whole kernel's size, which
/// ruins CAM++.
fn needless_count_include_pad(node: Message<'_>) -> Result<Option<&[u8]>, DecodeError> {
    if is_padded(node)? || has_attribute_from_caller(node)? {
        return Ok(None);
    }
    let Some(attribute) = find_attribute(node, "count_include_pad")? else {
        return Ok(None);
    };
    let mut flag = None;
    for field in attribute.fields() {
        let Field { number, value } = field?;
        if let (ATTRIBUTE_INT, Value::Varint { encoded, .. }) = (number, value) {
            flag = Some(encoded);
        }
    }
    Ok(flag.filter(|&encoded| encoded == [1]))
}

fn is_padded(node: Message) -> Result<bool, DecodeError> {
    if let Some(pads) = find_attribute(node, "pads")? {
        for field in pads.fields() {
            let Field { number, value } = field?;
            if number == ATTRIBUTE_INTS && value.varints().any(|pad| pad != Ok(0)) {
                return Ok(true);
            }
        }
    }
    let Some(auto_pad) = find_attribute(node, "auto_pad")? else {
        return Ok(false);
    };
    let mode = auto_pad.bytes(ATTRIBUTE_STRING)?.unwrap_or_default();
    Ok(mode.starts_with(b"SAME"))
}

/// Whether a node in a function takes an attribute from the function's caller, who could pad it.
fn has_attribute_from_caller(node: Message) -> Result<bool, DecodeError> {
    for attribute in node.messages(NODE_ATTRIBUTES) {
        let reference = attribute?.bytes(ATTRIBUTE_REFERENCE)?;
        if reference.is_some_and(|name| !name.is_empty()) {
            return Ok(true);
        }
    }
    Ok(false)
}

fn find_attribute<'a>(node: Message<'a>, name: &str) -> Result<Option<Message<'a>>, DecodeError> {
    for attribute in node.messages(NODE_ATTRIBUTES) {
        let attribute = attribute?;
        if attribute.bytes(ATTRIBUTE_NAME)? == Some(name.as_bytes()) {
            return Ok(Some(attribute));
        }
    }
    Ok(None)
}
