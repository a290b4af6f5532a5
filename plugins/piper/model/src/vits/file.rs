//! Finds a VITS network's weights in its ONNX file, and declares them.
//!
//! Exporters name nodes in different ways, and rename each weight that they have folded a weight
//! norm into. A bias always keeps its PyTorch name, so a convolution is found as the node that
//! reads its bias.

use std::collections::{BTreeMap, HashSet};

use plugin_api::op::Norm;
use plugin_api::weights::OnnxNode;
use plugin_api::{Blueprint, Error, Host, Result, Scope, WeightId, require};

use super::conv::{Conv, TransposedConv};

/// The operators that hold a network's matrices.
const MATRIX_OPS: [&str; 5] = ["Conv", "ConvTranspose", "Gather", "Gemm", "MatMul"];
const LAYER_NORM_EPSILON: f32 = 1e-5;
/// No voice comes near this dilation or stride. The bound keeps a damaged file from asking for
/// gigabytes of padding.
const MAX_ATTRIBUTE: usize = 1024;

/// The index of a voice's ONNX file.
pub struct VoiceFile {
    scope: Scope,
    shapes: BTreeMap<String, Vec<usize>>,
    nodes: Vec<OnnxNode>,
}

impl VoiceFile {
    /// Fails if the file is missing, cut short or not ONNX.
    pub fn open(host: &Host, path: &str) -> Result<Self> {
        let mut nodes = host.onnx_nodes(path)?;
        nodes.retain(|node| node.op != "Identity");
        Ok(Self {
            scope: Scope::file(path),
            shapes: host.tensors(path)?,
            nodes,
        })
    }

    fn node_that_reads(&self, weight: &str) -> Option<&OnnxNode> {
        self.nodes
            .iter()
            .find(|node| node.weights.iter().any(|name| name == weight))
    }

    /// The name and the shape under which the host has one of a node's weights.
    fn tensor(&self, node: &OnnxNode, index: usize) -> Result<(String, &[usize])> {
        let name = format!("{}.{index}", node.name);
        let shape = self
            .shapes
            .get(&name)
            .ok_or_else(|| Error::failed(format!("it has no tensor {name}")))?;
        Ok((name, shape))
    }
}

/// Declares a file's weights in a blueprint, and remembers which it has declared.
pub struct Reader<'a> {
    /// Where the weights are declared. Callers use it to derive further weights.
    pub blueprint: &'a mut Blueprint,
    file: &'a VoiceFile,
    used: HashSet<&'a str>,
}

impl<'a> Reader<'a> {
    /// Starts with none of the file's weights declared.
    pub fn new(file: &'a VoiceFile, blueprint: &'a mut Blueprint) -> Self {
        Self {
            blueprint,
            file,
            used: HashSet::new(),
        }
    }

    /// Whether the file has a weight of this PyTorch name.
    pub fn has(&self, weight: &str) -> bool {
        self.file.node_that_reads(weight).is_some()
    }

    /// How many modules in a row, counted from 0, have the weight that `weight_of` names.
    pub fn count(&self, weight_of: impl Fn(usize) -> String) -> usize {
        (0..)
            .take_while(|&index| self.has(&weight_of(index)))
            .count()
    }

    /// Declares a weight by its PyTorch name, and gives its shape too.
    pub fn weight<const RANK: usize>(&mut self, name: &str) -> Result<(WeightId, [usize; RANK])> {
        let node = self.node_that_reads(name)?;
        let index = node
            .weights
            .iter()
            .take_while(|weight| *weight != name)
            .count();
        self.declare_weight(node, index)
    }

    /// The weight of the one node of this operator that has a weight.
    pub fn weight_of_op<const RANK: usize>(
        &mut self,
        op: &str,
    ) -> Result<(WeightId, [usize; RANK])> {
        let nodes: Vec<_> = self
            .file
            .nodes
            .iter()
            .filter(|node| node.op == op)
            .collect();
        require!(
            nodes.len() == 1,
            "it does not have exactly one {op} node with a weight"
        );
        self.declare_weight(nodes[0], 0)
    }

    /// Reads a layer norm, whose weights VITS names `gamma` and `beta`.
    pub fn layer_norm(&mut self, module: &str) -> Result<Norm> {
        let (weight, [width]) = self.weight(&format!("{module}.gamma"))?;
        let (bias, [_]) = self.weight(&format!("{module}.beta"))?;
        Ok(Norm {
            centred: true,
            width,
            eps: LAYER_NORM_EPSILON,
            weight: Some(weight),
            bias: Some(bias),
        })
    }

    /// Reads a convolution, and fails unless its padding keeps the input's length.
    pub fn conv(&mut self, module: &str) -> Result<Conv> {
        let (node, conv) = self.unchecked_conv(module)?;
        require!(
            pads(node) == [conv.reach(); 2],
            "{module} is not padded to its input's length"
        );
        Ok(conv)
    }

    /// A convolution whose padding is a node of its own, which has no weight to find it by.
    pub fn conv_after_padding(&mut self, module: &str) -> Result<Conv> {
        let (_, conv) = self.unchecked_conv(module)?;
        Ok(conv)
    }

    /// As [`Self::conv`], but gives `None` if the file has no such module.
    pub fn optional_conv(&mut self, module: &str) -> Result<Option<Conv>> {
        if !self.has(&format!("{module}.bias")) {
            return Ok(None);
        }
        self.conv(module).map(Some)
    }

    /// Reads a transposed convolution, and fails unless it upsamples by exactly its stride.
    pub fn transposed_conv(&mut self, module: &str) -> Result<TransposedConv> {
        let node = self.node_of(module, "ConvTranspose")?;
        let (weight, [_, _, taps]) = self.declare_weight(node, 0)?;
        let (bias, [_]) = self.declare_weight(node, 1)?;
        let stride = positive_attribute(node, "strides")?;
        let is_plain =
            positive_attribute(node, "dilations")? == 1 && positive_attribute(node, "group")? == 1;
        let has_whole_phases = taps.is_multiple_of(stride) && (taps - stride).is_multiple_of(2);
        let fits = is_plain && has_whole_phases && pads(node) == [(taps - stride) / 2; 2];
        require!(fits, "{module} does not upsample by its stride of {stride}");
        Ok(TransposedConv {
            weight,
            bias,
            taps,
            stride,
        })
    }

    /// Fails if the file has a matrix that was never asked for, since its network then computes
    /// something else.
    pub fn finish(self) -> Result<()> {
        for node in &self.file.nodes {
            if !MATRIX_OPS.contains(&node.op.as_str()) {
                continue;
            }
            for (index, name) in node.weights.iter().enumerate() {
                let (_, shape) = self.file.tensor(node, index)?;
                let is_matrix = shape.len() > 1;
                require!(
                    !is_matrix || self.used.contains(name.as_str()),
                    "its weight {name} is no part of Piper's VITS"
                );
            }
        }
        Ok(())
    }

    fn node_that_reads(&self, weight: &str) -> Result<&'a OnnxNode> {
        self.file
            .node_that_reads(weight)
            .ok_or_else(|| Error::failed(format!("it has no weight named {weight}")))
    }

    fn node_of(&self, module: &str, op: &str) -> Result<&'a OnnxNode> {
        let node = match self.file.node_that_reads(&format!("{module}.weight")) {
            Some(node) => node,
            None => self.node_that_reads(&format!("{module}.bias"))?,
        };
        require!(node.op == op, "{module} is a {}, not a {op}", node.op);
        Ok(node)
    }

    fn declare_weight<const RANK: usize>(
        &mut self,
        node: &'a OnnxNode,
        index: usize,
    ) -> Result<(WeightId, [usize; RANK])> {
        let (name, shape) = self.file.tensor(node, index)?;
        let sizes = match <[usize; RANK]>::try_from(shape) {
            Ok(sizes) if !sizes.contains(&0) => sizes,
            _ => {
                let problem = format!("its tensor {name} has the shape {shape:?}");
                return Err(Error::failed(problem));
            }
        };
        if let Some(weight) = node.weights.get(index) {
            self.used.insert(weight);
        }
        let weight = self.blueprint.stored(&self.file.scope, &name, shape);
        Ok((weight, sizes))
    }

    /// Reads a convolution without checking its padding.
    fn unchecked_conv(&mut self, module: &str) -> Result<(&'a OnnxNode, Conv)> {
        let node = self.node_of(module, "Conv")?;
        let (weight, [outputs, _, taps]) = self.declare_weight(node, 0)?;
        let bias = if node.weights.len() > 1 {
            let (bias, [_]) = self.declare_weight(node, 1)?;
            Some(bias)
        } else {
            None
        };
        require!(
            taps % 2 == 1 && positive_attribute(node, "strides")? == 1,
            "{module} has a stride, or an even number of taps"
        );
        let conv = Conv {
            weight,
            bias,
            outputs,
            taps,
            dilation: positive_attribute(node, "dilations")?,
            groups: positive_attribute(node, "group")?,
        };
        Ok((node, conv))
    }
}

/// A stride, a dilation or a number of groups. ONNX takes an absent one to be 1.
fn positive_attribute(node: &OnnxNode, attribute: &str) -> Result<usize> {
    let value = node
        .attributes
        .get(attribute)
        .and_then(|values| values.first().copied())
        .unwrap_or(1);
    match usize::try_from(value) {
        Ok(value @ 1..=MAX_ATTRIBUTE) => Ok(value),
        _ => Err(Error::failed(format!(
            "the {attribute} of {} is {value}",
            node.name
        ))),
    }
}

/// The rows of padding before and after a convolution's input.
fn pads(node: &OnnxNode) -> Vec<usize> {
    match node.attributes.get("pads") {
        Some(pads) => pads.iter().map(|&pad| pad as usize).collect(),
        None => vec![0, 0],
    }
}
