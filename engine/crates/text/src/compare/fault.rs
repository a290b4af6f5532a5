//! The kinds of fault that speech can have.

/// What is wrong with a piece of speech.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    /// Some of the text is not spoken.
    Skip,
    /// Some of the text is spoken again.
    Repeat,
    /// There is speech, or other sound, that is not in the text.
    Invention,
    /// Other words are heard in place of the text's.
    Garbled,
    /// There is no sound, or a long gap in it.
    Silence,
}

impl FaultKind {
    /// The kind's name in the API.
    pub fn name(self) -> &'static str {
        match self {
            Self::Skip => "skip",
            Self::Repeat => "repeat",
            Self::Invention => "invention",
            Self::Garbled => "garbled",
            Self::Silence => "silence",
        }
    }
}
