//! The only Python names that a pickle may mention.

use anyhow::{Result, bail};
use descant_backend::Dtype;

use crate::formats::entry::unsupported;

/// A Python class or function that a pickle may name.
#[derive(Clone, Copy)]
pub(super) enum Global {
    OrderedDict,
    /// Makes a view with the type of its storage.
    RebuildTensor,
    /// Makes a view of plain bytes, for the types too new to have a class of storage.
    RebuildTypedTensor,
    /// Wraps a tensor in a `torch.nn.Parameter`.
    RebuildParameter,
    /// A class of storage, or a dtype.
    ElementType(&'static ElementType),
}

/// The type of a tensor's elements.
pub(super) struct ElementType {
    /// The name of the storage class or the dtype in the module `torch`.
    torch_name: &'static str,
    /// The name that safetensors would use, for error messages.
    name: &'static str,
    /// The size of one element.
    pub bytes: usize,
}

const fn element(torch_name: &'static str, name: &'static str, bytes: usize) -> ElementType {
    ElementType {
        torch_name,
        name,
        bytes,
    }
}

const BYTE: ElementType = element("ByteStorage", "U8", 1);
static ELEMENT_TYPES: &[ElementType] = &[
    element("FloatStorage", "F32", 4),
    element("HalfStorage", "F16", 2),
    element("BFloat16Storage", "BF16", 2),
    element("DoubleStorage", "F64", 8),
    element("LongStorage", "I64", 8),
    element("IntStorage", "I32", 4),
    element("ShortStorage", "I16", 2),
    element("CharStorage", "I8", 1),
    BYTE,
    element("BoolStorage", "BOOL", 1),
    element("ComplexFloatStorage", "C64", 8),
    element("ComplexDoubleStorage", "C128", 16),
    element("complex32", "C32", 4),
    element("uint16", "U16", 2),
    element("uint32", "U32", 4),
    element("uint64", "U64", 8),
    element("float8_e4m3fn", "F8_E4M3", 1),
    element("float8_e4m3fnuz", "F8_E4M3FNUZ", 1),
    element("float8_e5m2", "F8_E5M2", 1),
    element("float8_e5m2fnuz", "F8_E5M2FNUZ", 1),
    element("float8_e8m0fnu", "F8_E8M0", 1),
    element("float4_e2m1fn_x2", "F4", 1),
];

impl ElementType {
    /// The engine's type, or why a tensor of this type cannot be a weight.
    pub fn dtype(&self) -> Result<Dtype, String> {
        match self.name {
            "F32" => Ok(Dtype::F32),
            "F16" => Ok(Dtype::F16),
            "BF16" => Ok(Dtype::Bf16),
            name => Err(unsupported(name)),
        }
    }
}

impl Global {
    /// Fails for every name that a dict of tensors does not need.
    pub fn named(module: &str, name: &str) -> Result<Self> {
        if let Some(global) = Self::find(module, name) {
            return Ok(global);
        }
        let shown = format!("{module:.100}.{name:.100}");
        bail!(
            "it needs Python's {shown:?}, but only dicts of tensors are read; save the \
             `state_dict()` alone"
        )
    }

    fn find(module: &str, name: &str) -> Option<Self> {
        match (module, name) {
            ("collections", "OrderedDict") => Some(Self::OrderedDict),
            ("torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2") => Some(Self::RebuildTensor),
            ("torch._utils", "_rebuild_tensor_v3") => Some(Self::RebuildTypedTensor),
            ("torch._utils", "_rebuild_parameter" | "_rebuild_parameter_with_state") => {
                Some(Self::RebuildParameter)
            }
            ("torch.storage", "UntypedStorage") => Some(Self::ElementType(&BYTE)),
            ("torch", _) => ELEMENT_TYPES
                .iter()
                .find(|element| element.torch_name == name)
                .map(Self::ElementType),
            _ => None,
        }
    }
}
