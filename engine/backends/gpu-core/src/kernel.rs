//! Completes a kernel's source.
//!
//! A kernel's constants, buffers and integers are declared from the same description that gives
//! their values, so a name that the host and the kernel disagree on does not compile.

use plugin_api::WeightFormat;

use crate::device::{Language, Source};
use crate::fault::FAULTS;
use crate::plan::{IntArg, Storage};

/// The CUDA and the WGSL version of one file under `kernels/`.
#[derive(Clone, Copy)]
pub(crate) struct KernelFile {
    pub cuda: &'static str,
    pub wgsl: &'static str,
}

impl KernelFile {
    pub fn text(self, language: Language) -> &'static str {
        match language {
            Language::Cuda => self.cuda,
            Language::Wgsl => self.wgsl,
        }
    }
}

/// Embeds the [`KernelFile`] of a kernel, or with `header`, of code that several kernels share.
/// A `cuda_kernel` or a `cuda_header` has no WGSL version.
macro_rules! kernel_file {
    ($name:literal) => {
        $crate::kernel::kernel_file!($name, ".cu")
    };
    (cuda_kernel $name:literal) => {
        $crate::kernel::kernel_file!(cuda_only $name, ".cu")
    };
    (cuda_header $name:literal) => {
        $crate::kernel::kernel_file!(cuda_only $name, ".cuh")
    };
    (cuda_only $name:literal, $extension:literal) => {
        $crate::kernel::KernelFile {
            cuda: include_str!(concat!(
                env!("CARGO_MANIFEST_DIR"),
                "/kernels/cuda/",
                $name,
                $extension
            )),
            wgsl: "",
        }
    };
    (header $name:literal) => {
        $crate::kernel::kernel_file!($name, ".cuh")
    };
    ($name:literal, $cuda_extension:literal) => {
        $crate::kernel::KernelFile {
            cuda: include_str!(concat!(
                env!("CARGO_MANIFEST_DIR"),
                "/kernels/cuda/",
                $name,
                $cuda_extension
            )),
            wgsl: include_str!(concat!(
                env!("CARGO_MANIFEST_DIR"),
                "/kernels/wgsl/",
                $name,
                ".wgsl"
            )),
        }
    };
}
pub(crate) use kernel_file;

/// The constants by which kernels know the weight formats.
const FORMATS: [(&str, WeightFormat); 5] = [
    ("Q4", WeightFormat::Q4),
    ("Q8", WeightFormat::Q8),
    ("BF16", WeightFormat::Bf16),
    ("F16", WeightFormat::F16),
    ("F32", WeightFormat::F32),
];

/// The type as which a buffer is bound.
#[derive(Clone, Copy)]
pub(crate) enum Element {
    F32,
    I32,
    /// Raw bits, for kernels that move floats and ids alike.
    U32,
    F32x4,
    U32x4,
}

impl Element {
    fn cuda_type(self) -> &'static str {
        match self {
            Self::F32 => "float",
            Self::I32 => "int",
            Self::U32 => "unsigned",
            Self::F32x4 => "float4",
            Self::U32x4 => "uint4",
        }
    }

    fn wgsl_type(self) -> &'static str {
        match self {
            Self::F32 => "f32",
            Self::I32 => "i32",
            Self::U32 => "u32",
            Self::F32x4 => "vec4f",
            Self::U32x4 => "vec4u",
        }
    }
}

/// What a kernel may do with a buffer.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Access {
    Read,
    ReadWrite,
}

/// A value that is compiled into a kernel.
#[derive(Clone, Copy)]
pub(crate) enum Constant {
    Int(i64),
    Flag(bool),
    Float(f32),
}

impl Constant {
    fn declaration(self, name: &str, language: Language) -> String {
        match (language, self) {
            (Language::Cuda, Self::Int(value)) => format!("constexpr int {name} = {value};\n"),
            // A flag is a macro, so that `#if` can test it.
            (Language::Cuda, Self::Flag(value)) => format!("#define {name} {value}\n"),
            (Language::Cuda, Self::Float(value)) => {
                format!("constexpr float {name} = {value:e}f;\n")
            }
            (Language::Wgsl, Self::Int(value)) => format!("const {name}: i32 = {value};\n"),
            (Language::Wgsl, Self::Flag(value)) => format!("const {name} = {value};\n"),
            (Language::Wgsl, Self::Float(value)) => format!("const {name} = {value:e}f;\n"),
        }
    }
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

#[derive(Clone)]
pub(crate) struct BufferArg {
    pub name: String,
    pub element: Element,
    pub access: Access,
    pub storage: Storage,
}

/// An argument of one of the prelude's structs, which all have four integers.
#[derive(Clone)]
pub(crate) struct StructArg {
    pub name: String,
    pub type_name: &'static str,
    pub fields: [IntArg; 4],
}

/// A kernel's code, with the name and the value of everything that the code refers to.
#[derive(Clone, Default)]
pub(crate) struct KernelSpec {
    pub name: String,
    /// The code, in order. Each file may use the declarations and the files before it.
    pub files: Vec<String>,
    pub constants: Vec<(String, Constant)>,
    pub buffers: Vec<BufferArg>,
    pub structs: Vec<StructArg>,
    pub integers: Vec<(String, IntArg)>,
    /// The body of `formula(x, y)`: an expression that means the same in both languages.
    pub formula: Option<String>,
    /// The dynamic shared memory of a block. A kernel that has any knows it as `SHARED_BYTES`.
    pub shared_bytes: usize,
}

impl KernelSpec {
    /// Appends a file to the code.
    pub fn add_code(&mut self, language: Language, code: &str) {
        self.files.push(match language {
            // The directive makes the compiler's errors count lines as the file does.
            Language::Cuda => format!("#line 1\n{code}"),
            Language::Wgsl => code.into(),
        });
    }

    /// The structs' fields and then the integers, in the order in which the source declares them.
    pub fn integer_args(&self) -> Vec<IntArg> {
        let fields = self.structs.iter().flat_map(|arg| arg.fields);
        let integers = self.integers.iter().map(|(_, value)| *value);
        fields.chain(integers).collect()
    }

    /// The translation unit for one block size. `tile_constants` join the kernel's own constants.
    pub fn source(
        &self,
        language: Language,
        threads: usize,
        tile_constants: &[(&str, Constant)],
    ) -> Source {
        let mut text = String::new();
        let mut declare = |name: &str, value: Constant| text += &value.declaration(name, language);
        for (name, value) in &self.constants {
            declare(name, *value);
        }
        for (name, value) in tile_constants {
            declare(name, *value);
        }
        declare("THREADS", threads.into());
        if self.shared_bytes > 0 {
            declare("SHARED_BYTES", self.shared_bytes.into());
        }
        for (name, format) in FORMATS {
            declare(name, format.into());
        }
        for fault in FAULTS {
            declare(fault.name, Constant::Int(fault.code.into()));
        }

        text += kernel_file!(header "prelude").text(language);
        text += &match language {
            Language::Cuda => self.cuda_declarations(),
            Language::Wgsl => self.wgsl_declarations(),
        };
        text += &self.files.join("\n");
        let writes = self
            .buffers
            .iter()
            .map(|buffer| buffer.access == Access::ReadWrite)
            .collect();
        Source {
            name: self.name.clone(),
            text,
            threads,
            shared_bytes: self.shared_bytes,
            writes,
        }
    }

    fn cuda_declarations(&self) -> String {
        let mut text = String::from("struct Args {\n");
        for buffer in &self.buffers {
            let qualifier = match buffer.access {
                Access::Read => "const ",
                Access::ReadWrite => "",
            };
            let element = buffer.element.cuda_type();
            text += &format!("    {qualifier}{element}* {};\n", buffer.name);
        }
        for arg in &self.structs {
            text += &format!("    {} {};\n", arg.type_name, arg.name);
        }
        for (name, _) in &self.integers {
            text += &format!("    int {name};\n");
        }
        text += "};\n";
        if let Some(body) = &self.formula {
            text += &format!("DEVICE float formula(float x, float y) {{ return {body}; }}\n");
        }
        text
    }

    fn wgsl_declarations(&self) -> String {
        let mut text = String::from("struct Args {\n");
        for arg in &self.structs {
            text += &format!("    {}: {},\n", arg.name, arg.type_name);
        }
        for (name, _) in &self.integers {
            text += &format!("    {name}: i32,\n");
        }
        text += "}\n@group(0) @binding(0) var<uniform> a: Args;\n";
        for (binding, buffer) in (1..).zip(&self.buffers) {
            let access = match buffer.access {
                Access::Read => "read",
                Access::ReadWrite => "read_write",
            };
            let element = buffer.element.wgsl_type();
            text += &format!("@group(0) @binding({binding}) var<storage, {access}> ");
            text += &format!("{}: array<{element}>;\n", buffer.name);
        }
        if let Some(body) = &self.formula {
            text += &format!("fn formula(x: f32, y: f32) -> f32 {{ return {body}; }}\n");
        }
        text
    }
}
