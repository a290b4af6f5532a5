//! Completes a kernel's source. Its constants, buffers and integers are declared from the same description that
//! gives their values, so a name that the two sides disagree on does not compile.

use std::fmt::Write;

use plugin_api::WeightFormat;
use plugin_api::op::{Binary, Unary};

use crate::plan::{Number, Store};
use crate::table::FAULTS;
use crate::{Language, Source};

/// The CUDA and the WGSL version of one file.
pub type Twin = [&'static str; 2];

macro_rules! twin {
    ($name:literal, $extension:literal) => {
        [
            include_str!(concat!(
                env!("CARGO_MANIFEST_DIR"),
                "/kernels/cuda/",
                $name,
                $extension
            )),
            include_str!(concat!(
                env!("CARGO_MANIFEST_DIR"),
                "/kernels/wgsl/",
                $name,
                ".wgsl"
            )),
        ]
    };
}
pub(crate) use twin;

/// The type as which a buffer is bound.
#[derive(Clone, Copy)]
pub enum Element {
    Floats,
    Ids,
    Bits,
    FourFloats,
    FourWords,
}

impl Element {
    fn name(self, language: Language) -> &'static str {
        let names = match self {
            Self::Floats => ["float", "f32"],
            Self::Ids => ["int", "i32"],
            Self::Bits => ["unsigned", "u32"],
            Self::FourFloats => ["float4", "vec4f"],
            Self::FourWords => ["uint4", "vec4u"],
        };
        names[language as usize]
    }
}

#[derive(Clone, Copy)]
pub enum Constant {
    Int(i64),
    Flag(bool),
    Float(f32),
}

impl From<usize> for Constant {
    fn from(value: usize) -> Self {
        Self::Int(value as i64)
    }
}

impl From<bool> for Constant {
    fn from(value: bool) -> Self {
        Self::Flag(value)
    }
}

impl From<f32> for Constant {
    fn from(value: f32) -> Self {
        Self::Float(value)
    }
}

impl From<WeightFormat> for Constant {
    fn from(format: WeightFormat) -> Self {
        Self::Int(format as i64)
    }
}

#[derive(Clone, Default)]
pub struct Kernel {
    pub name: String,
    /// In order. Each may use what is declared here, and the files before it.
    pub files: Vec<String>,
    pub constants: Vec<(String, Constant)>,
    /// The name, the type, whether it is written, and what is bound.
    pub buffers: Vec<(String, Element, bool, Store)>,
    /// Structs of four integers: the name, the type, and the fields.
    pub structs: Vec<(String, &'static str, [Number; 4])>,
    pub integers: Vec<(String, Number)>,
    /// What `formula(x, y)` gives: an expression that means the same in both languages.
    pub formula: Option<String>,
}

impl Kernel {
    /// In the order in which the source declares them.
    pub fn numbers(&self) -> Vec<Number> {
        let structs = self.structs.iter().flat_map(|(_, _, fields)| *fields);
        structs
            .chain(self.integers.iter().map(|(_, number)| *number))
            .collect()
    }

    pub fn source(&self, language: Language, threads: usize, more: &[(&str, Constant)]) -> Source {
        use WeightFormat::*;
        let formats = [
            ("Q4", Q4),
            ("Q8", Q8),
            ("BF16", Bf16),
            ("F16", F16),
            ("F32", F32),
        ]
        .map(|(name, format)| (name, format.into()));
        let faults = FAULTS
            .iter()
            .zip(1..)
            .map(|((name, _), code)| (*name, Constant::Int(code)));
        let own = self
            .constants
            .iter()
            .map(|(name, value)| (name.as_str(), *value));
        let mut text = String::new();
        for (name, value) in own
            .chain(more.iter().copied())
            .chain([("THREADS", threads.into())])
            .chain(formats)
            .chain(faults)
        {
            let _ = match (language, value) {
                (Language::Cuda, Constant::Int(value)) => {
                    writeln!(text, "constexpr int {name} = {value};")
                }
                (Language::Cuda, Constant::Flag(value)) => writeln!(text, "#define {name} {value}"),
                (Language::Cuda, Constant::Float(value)) => {
                    writeln!(text, "constexpr float {name} = {value:e}f;")
                }
                (Language::Wgsl, Constant::Int(value)) => {
                    writeln!(text, "const {name}: i32 = {value};")
                }
                (Language::Wgsl, Constant::Flag(value)) => {
                    writeln!(text, "const {name} = {value};")
                }
                (Language::Wgsl, Constant::Float(value)) => {
                    writeln!(text, "const {name} = {value:e}f;")
                }
            };
        }
        text += twin!("prelude", ".cuh")[language as usize];
        text += &match language {
            Language::Cuda => self.cuda_declarations(),
            Language::Wgsl => self.wgsl_declarations(),
        };
        text += &self.files.join("\n");
        let writes = self
            .buffers
            .iter()
            .map(|(_, _, writes, _)| *writes)
            .collect();
        Source {
            name: self.name.clone(),
            text,
            threads,
            writes,
        }
    }

    fn cuda_declarations(&self) -> String {
        let buffers = self.buffers.iter().map(|(name, element, writes, _)| {
            format!(
                "    {}{}* {name};\n",
                if *writes { "" } else { "const " },
                element.name(Language::Cuda)
            )
        });
        let structs = self
            .structs
            .iter()
            .map(|(name, kind, _)| format!("    {kind} {name};\n"));
        let integers = self
            .integers
            .iter()
            .map(|(name, _)| format!("    int {name};\n"));
        let formula = self
            .formula
            .iter()
            .map(|body| format!("DEVICE float formula(float x, float y) {{ return {body}; }}\n"));
        let fields: String = buffers.chain(structs).chain(integers).collect();
        format!(
            "struct Args {{\n{fields}}};\n{}",
            formula.collect::<String>()
        )
    }

    fn wgsl_declarations(&self) -> String {
        let structs = self
            .structs
            .iter()
            .map(|(name, kind, _)| format!("    {name}: {kind},\n"));
        let fields: String = structs
            .chain(
                self.integers
                    .iter()
                    .map(|(name, _)| format!("    {name}: i32,\n")),
            )
            .collect();
        let mut text =
            format!("struct Args {{\n{fields}}}\n@group(0) @binding(0) var<uniform> a: Args;\n");
        for ((name, element, writes, _), binding) in self.buffers.iter().zip(1..) {
            let (access, element) = (
                if *writes { "read_write" } else { "read" },
                element.name(Language::Wgsl),
            );
            let _ = writeln!(
                text,
                "@group(0) @binding({binding}) var<storage, {access}> {name}: array<{element}>;"
            );
        }
        if let Some(body) = &self.formula {
            let _ = writeln!(
                text,
                "fn formula(x: f32, y: f32) -> f32 {{ return {body}; }}"
            );
        }
        text
    }
}

/// Of `x`.
pub fn unary_formula(function: Unary) -> String {
    match function {
        Unary::Silu => "silu(x)".into(),
        Unary::Gelu => "gelu(x)".into(),
        Unary::GeluTanh => "gelu_tanh(x)".into(),
        Unary::LeakyRelu(slope) => format!("leaky_relu(x, {slope:e}f)"),
        Unary::Elu => "elu(x)".into(),
        Unary::Mish => "mish(x)".into(),
        Unary::Tanh => "hyperbolic_tangent(x)".into(),
        Unary::Sigmoid => "sigmoid(x)".into(),
        Unary::Exp => "exponential(x)".into(),
        Unary::Sin => "sine(x)".into(),
        Unary::Sqrt => "square_root(x)".into(),
        Unary::Affine { scale, shift } => format!("(x * ({scale:e}f) + ({shift:e}f))"),
        Unary::Clamp { min, max } => format!("bounded(x, {min:e}f, {max:e}f)"),
    }
}

pub fn binary_formula(function: Binary) -> &'static str {
    match function {
        Binary::Add => "x + y",
        Binary::Sub => "x - y",
        Binary::Mul => "x * y",
        Binary::Div => "x / y",
    }
}
