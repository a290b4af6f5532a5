//! Finds a VITS network's weights in its ONNX file, and declares them.
//!
//! Exporters name nodes in different ways, and rename each weight that they have folded a weight norm into. A bias always
//! keeps its PyTorch name, so a convolution is found as the node that reads its bias.

use std::collections::{BTreeMap, HashSet};

use plugin_api::op::{Conv1d, Norm, Op};
use plugin_api::weights::OnnxNode;
use plugin_api::{Blueprint, Error, Graph, Host, Result, Scope, Value, WeightId, require};

/// The operators that hold a network's matrices.
const MATRIX_OPS: [&str; 5] = ["Conv", "ConvTranspose", "Gather", "Gemm", "MatMul"];
const LAYER_NORM_EPSILON: f32 = 1e-5;
/// No voice comes near this dilation or stride. The bound keeps a damaged file from asking for gigabytes of padding.
const LARGEST_STEP: usize = 1024;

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
    pub blueprint: &'a mut Blueprint,
    file: &'a VoiceFile,
    used: HashSet<&'a str>,
}

/// A convolution that pads its input with zeros, so that it gives as many rows as it takes.
#[derive(Clone, Copy)]
pub struct Conv {
    pub weight: WeightId,
    pub bias: Option<WeightId>,
    pub outputs: usize,
    pub taps: usize,
    dilation: usize,
    groups: usize,
}

/// A transposed convolution that makes `stride` rows of each row.
pub struct TransposedConv {
    /// `[in, out, taps]`, where `taps` is a multiple of `stride`.
    pub weight: WeightId,
    pub bias: WeightId,
    pub taps: usize,
    pub stride: usize,
}

impl<'a> Reader<'a> {
    pub fn new(file: &'a VoiceFile, blueprint: &'a mut Blueprint) -> Self {
        Self {
            blueprint,
            file,
            used: HashSet::new(),
        }
    }

    pub fn has(&self, weight: &str) -> bool {
        self.file.node_that_reads(weight).is_some()
    }

    /// How many modules in a row, counted from 0, have the weight that `weight_of` names.
    pub fn count(&self, weight_of: impl Fn(usize) -> String) -> usize {
        (0..)
            .take_while(|&index| self.has(&weight_of(index)))
            .count()
    }

    /// A weight by its PyTorch name.
    pub fn weight<const RANK: usize>(&mut self, name: &str) -> Result<(WeightId, [usize; RANK])> {
        let node = self.node_that_reads(name)?;
        let index = node
            .weights
            .iter()
            .take_while(|weight| *weight != name)
            .count();
        self.weight_of(node, index)
    }

    /// The weight of the one node of this operator that has a weight.
    pub fn weight_of_op<const RANK: usize>(
        &mut self,
        op: &str,
    ) -> Result<(WeightId, [usize; RANK])> {
        match self
            .file
            .nodes
            .iter()
            .filter(|node| node.op == op)
            .collect::<Vec<_>>()[..]
        {
            [node] => self.weight_of(node, 0),
            _ => Err(Error::failed(format!(
                "it does not have exactly one {op} node with a weight"
            ))),
        }
    }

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
        Ok(self.unchecked_conv(module)?.1)
    }

    pub fn optional_conv(&mut self, module: &str) -> Result<Option<Conv>> {
        self.has(&format!("{module}.bias"))
            .then(|| self.conv(module))
            .transpose()
    }

    pub fn transposed_conv(&mut self, module: &str) -> Result<TransposedConv> {
        let node = self.node_of(module, "ConvTranspose")?;
        let (weight, [_, _, taps]) = self.weight_of(node, 0)?;
        let (bias, [_]) = self.weight_of(node, 1)?;
        let stride = step(node, "strides")?;
        let is_plain = step(node, "dilations")? == 1 && step(node, "group")? == 1;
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

    /// Fails if the file has a matrix that was never asked for, since its network then computes something else.
    pub fn finish(self) -> Result<()> {
        for node in self
            .file
            .nodes
            .iter()
            .filter(|node| MATRIX_OPS.contains(&&*node.op))
        {
            for (index, name) in node.weights.iter().enumerate() {
                let is_matrix = self.file.tensor(node, index)?.1.len() > 1;
                require!(
                    !is_matrix || self.used.contains(&**name),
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
        let by_weight = self.file.node_that_reads(&format!("{module}.weight"));
        let node = by_weight.map_or_else(|| self.node_that_reads(&format!("{module}.bias")), Ok)?;
        require!(node.op == op, "{module} is a {}, not a {op}", node.op);
        Ok(node)
    }

    fn weight_of<const RANK: usize>(
        &mut self,
        node: &'a OnnxNode,
        index: usize,
    ) -> Result<(WeightId, [usize; RANK])> {
        let (name, shape) = self.file.tensor(node, index)?;
        let sizes = <[usize; RANK]>::try_from(shape)
            .ok()
            .filter(|sizes| !sizes.contains(&0));
        let sizes = sizes
            .ok_or_else(|| Error::failed(format!("its tensor {name} has the shape {shape:?}")))?;
        self.used
            .extend(node.weights.get(index).map(String::as_str));
        Ok((self.blueprint.stored(&self.file.scope, &name, shape), sizes))
    }

    fn unchecked_conv(&mut self, module: &str) -> Result<(&'a OnnxNode, Conv)> {
        let node = self.node_of(module, "Conv")?;
        let (weight, [outputs, _, taps]) = self.weight_of(node, 0)?;
        let bias = if node.weights.len() > 1 {
            Some(self.weight_of::<1>(node, 1)?.0)
        } else {
            None
        };
        require!(
            taps % 2 == 1 && step(node, "strides")? == 1,
            "{module} has a stride, or an even number of taps"
        );
        Ok((
            node,
            Conv {
                weight,
                bias,
                outputs,
                taps,
                dilation: step(node, "dilations")?,
                groups: step(node, "group")?,
            },
        ))
    }
}

/// A stride, a dilation or a number of groups. ONNX takes an absent one to be 1.
fn step(node: &OnnxNode, attribute: &str) -> Result<usize> {
    let value = node
        .attributes
        .get(attribute)
        .and_then(|values| values.first().copied())
        .unwrap_or(1);
    let step = usize::try_from(value)
        .ok()
        .filter(|step| (1..=LARGEST_STEP).contains(step));
    step.ok_or_else(|| Error::failed(format!("the {attribute} of {} is {value}", node.name)))
}

fn pads(node: &OnnxNode) -> Vec<usize> {
    node.attributes.get("pads").map_or(vec![0, 0], |pads| {
        pads.iter().map(|&pad| pad as usize).collect()
    })
}

impl Conv {
    /// How many rows it reads on each side of an output row.
    pub fn reach(&self) -> usize {
        self.taps / 2 * self.dilation
    }

    pub fn apply(&self, g: &mut Graph, x: Value) -> Value {
        let Self {
            weight,
            bias,
            dilation,
            groups,
            ..
        } = *self;
        let padded = if self.taps > 1 {
            g.pad_rows(x, self.reach(), self.reach())
        } else {
            x
        };
        g.op(
            Op::Conv1d(Conv1d {
                weight,
                bias,
                stride: 1,
                dilation,
                groups,
                history: None,
            }),
            &[padded],
        )
    }

    /// As [`Self::apply`], for a convolution with one output, and an input of a multiple of `count` rows. Backends compute
    /// many outputs at once, so this gives `count` rows side by side, each from its own shifted copy of the weights.
    pub fn apply_side_by_side(&self, g: &mut Graph, x: Value, count: usize) -> Value {
        if count == 1 || self.dilation > 1 {
            return self.apply(g, x);
        }
        let width = g.channels(x);
        let zeros = g.model.literal(vec![0.0; width * (count - 1)]);
        let zeros = g.model.reshaped(zeros, &[1, width, count - 1]);
        let between_zeros = g.model.joined(&[zeros, self.weight, zeros], 2);
        let taps = self.taps + count - 1;
        let copies = Vec::from_iter(
            (0..count)
                .rev()
                .map(|start| g.model.narrowed(between_zeros, 2, start..start + taps)),
        );
        let weight = g.model.joined(&copies, 0);
        let bias = self.bias.map(|bias| g.model.joined(&vec![bias; count], 0));
        let padded = g.pad_rows(x, self.reach(), self.reach());
        let conv = Conv1d {
            weight,
            bias,
            stride: count,
            dilation: 1,
            groups: 1,
            history: None,
        };
        let side_by_side = g.op(Op::Conv1d(conv), &[padded]);
        g.split_rows(side_by_side, count)
    }

    /// The convolution that gives only the first half of the outputs, and the one that gives the second half.
    pub fn halves(&self, blueprint: &mut Blueprint) -> [Self; 2] {
        let half = self.outputs / 2;
        [0..half, half..self.outputs].map(|outputs| Self {
            weight: blueprint.narrowed(self.weight, 0, outputs.clone()),
            bias: self
                .bias
                .map(|bias| blueprint.narrowed(bias, 0, outputs.clone())),
            outputs: outputs.len(),
            ..*self
        })
    }
}

/// Adds a projection of the speaker's embedding to every row. A voice with one speaker has neither.
pub fn add_speaker(
    g: &mut Graph,
    x: Value,
    projection: Option<Conv>,
    speaker: Option<Value>,
) -> Value {
    let Some((projection, speaker)) = projection.zip(speaker) else {
        return x;
    };
    let projected = projection.apply(g, speaker);
    g.add(x, projected)
}
