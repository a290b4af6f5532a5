//! The only Python names that a pickle may mention.

use anyhow::{Context, Result};
use descant_backend::Dtype;

use crate::formats::entry::unsupported;

#[derive(Clone, Copy)]
pub enum Global {
    OrderedDict,
    /// Makes a view with the type of its storage.
    RebuildTensor,
    /// Makes a view of plain bytes, for the types too new to have a class of storage.
    RebuildTypedTensor,
    RebuildParameter,
    /// A class of storage, or a dtype.
    Element(&'static Element),
}

pub struct Element {
    in_torch: &'static str,
    /// As safetensors would call it.
    name: &'static str,
    pub bytes: usize,
}

const fn element(in_torch: &'static str, name: &'static str, bytes: usize) -> Element {
    Element {
        in_torch,
        name,
        bytes,
    }
}

const BYTE: Element = element("ByteStorage", "U8", 1);
static ELEMENTS: &[Element] = &[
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

impl Element {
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
    pub fn named(module: &str, name: &str) -> Result<Self> {
        let global = match (module, name) {
            ("collections", "OrderedDict") => Some(Self::OrderedDict),
            ("torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2") => Some(Self::RebuildTensor),
            ("torch._utils", "_rebuild_tensor_v3") => Some(Self::RebuildTypedTensor),
            ("torch._utils", "_rebuild_parameter" | "_rebuild_parameter_with_state") => {
                Some(Self::RebuildParameter)
            }
            ("torch.storage", "UntypedStorage") => Some(Self::Element(&BYTE)),
            ("torch", _) => ELEMENTS
                .iter()
                .find(|element| element.in_torch == name)
                .map(Self::Element),
            _ => None,
        };
        global.with_context(|| {
            let shown = format!("{module:.100}.{name:.100}");
            format!("it needs Python's {shown:?}, but only dicts of tensors are read; save the `state_dict()` alone")
        })
    }
}
