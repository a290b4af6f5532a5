//! What decides how a text is prepared.

use crate::lexicon::Lexicon;
use crate::spoken::Language;

/// The deepest that elements, lists and quotations may be nested.
pub const MAX_NESTING: usize = 256;

/// How a text is written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TextFormat {
    /// HTML or SSML if the text starts as such a document, and otherwise Markdown.
    #[default]
    Auto,
    /// Markdown, which may hold HTML and SSML tags.
    Markdown,
    /// HTML or XHTML.
    Html,
    /// The Speech Synthesis Markup Language.
    Ssml,
    /// Text with paragraphs and lists, and with no markup.
    Plain,
    /// Text that goes to the model as it is, apart from its `[pause]` tags.
    Verbatim,
}

impl TextFormat {
    /// Each format, under the name that requests use.
    pub const NAMES: [(&str, Self); 6] = [
        ("auto", Self::Auto),
        ("markdown", Self::Markdown),
        ("html", Self::Html),
        ("ssml", Self::Ssml),
        ("plain", Self::Plain),
        ("verbatim", Self::Verbatim),
    ];

    /// The format with this name, in any case.
    pub fn named(name: &str) -> Option<Self> {
        let mut formats = Self::NAMES.into_iter();
        let found = formats.find(|(known, _)| known.eq_ignore_ascii_case(name));
        found.map(|(_, format)| format)
    }
}

/// The settings of a [`Preparer`](super::Preparer) and of a [`Respeller`](crate::Respeller).
#[derive(Clone, Default)]
pub struct PreparerSettings {
    /// How the text is written.
    pub format: TextFormat,
    /// The text may not ask for pauses, voices or rates, since a chat model wrote it.
    pub ignores_commands: bool,
    /// Decides how numerals, units and `say-as` are read.
    pub language: Language,
    /// The model cannot tell a telephone number, a unit or a sign from its context.
    pub expands_written_forms: bool,
    /// The model's own tags, which stay in the text.
    pub own_markup: Vec<String>,
    /// The user's own pronunciations. An emoji that is in one of its keys stays in the text.
    pub lexicon: Lexicon,
}

/// The fault of a text that passes [`MAX_NESTING`].
pub fn too_deep() -> String {
    format!("has markup that is nested more than {MAX_NESTING} levels deep")
}
