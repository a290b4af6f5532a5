//! The precision that a deployment asks for, and the weight format that follows from it.

use plugin_api::WeightFormat;

/// The format that a stage's matrices should have, where its programs tolerate that format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Precision {
    /// The backend's choice.
    #[default]
    Auto,
    /// 32-bit floats, in the KV caches too.
    F32,
    /// 16-bit floats with the range of f32.
    Bf16,
    /// 8-bit integers, with a scale for each block.
    Q8,
    /// 4-bit integers, with a scale for each block.
    Q4,
}

impl Precision {
    /// What users call each of [`Self::ALL`], in the same order.
    pub const NAMES: [&str; 5] = ["auto", "f32", "bf16", "q8", "q4"];
    /// Every precision, in the order of declaration.
    pub const ALL: [Self; 5] = [Self::Auto, Self::F32, Self::Bf16, Self::Q8, Self::Q4];

    /// Parses one of [`Self::NAMES`].
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL
            .into_iter()
            .find(|precision| precision.name() == name)
    }

    /// What users call this precision.
    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }

    /// The format of a program's matrices, on a backend whose own choice is `auto`.
    pub fn format(self, auto: WeightFormat, lowest_tolerated: WeightFormat) -> WeightFormat {
        let asked = match self {
            Self::Auto => auto,
            Self::F32 => WeightFormat::F32,
            Self::Bf16 => WeightFormat::Bf16,
            Self::Q8 => WeightFormat::Q8,
            Self::Q4 => WeightFormat::Q4,
        };
        asked.max(lowest_tolerated)
    }
}
