//! A document, as its chapters and what it says about itself.

/// The longest title of a chapter, in characters.
const MAX_TITLE_CHARACTERS: usize = 200;

/// The markup in which a chapter's text is written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Markup {
    /// Prose, whose lines may still be wrapped.
    Plain,
    /// Markdown.
    Markdown,
    /// HTML. The chapters of an EPUB are HTML too.
    Html,
    /// SSML, which is never split into chapters.
    Ssml,
}

/// What is to be read aloud, without a contents list, page numbers or Project Gutenberg's notices.
#[derive(Debug)]
pub struct Document {
    /// The markup of every chapter.
    pub markup: Markup,
    /// The chapters, in reading order. A document with no headings has one.
    pub chapters: Vec<Chapter>,
    /// What the document says about itself.
    pub metadata: Metadata,
    /// Whether the document is an EPUB.
    pub is_epub: bool,
}

/// One chapter, or the text before the first chapter.
#[derive(Debug, Default, PartialEq)]
pub struct Chapter {
    /// The name in a player's list of chapters. Empty if the document gives none.
    pub title: String,
    /// The heading of a plain text's chapter, which `text` lacks. Other markups keep their headings
    /// in `text`.
    pub heading: Option<String>,
    /// The chapter's source.
    pub text: String,
}

/// What a document says about itself.
#[derive(Debug, Default)]
pub struct Metadata {
    /// The title.
    pub title: Option<String>,
    /// The authors, with commas between them.
    pub author: Option<String>,
    /// The language, as a tag such as `en-GB`.
    pub language: Option<String>,
    /// The file of the cover picture, in any format.
    pub cover: Option<Vec<u8>>,
}

impl Chapter {
    pub(crate) fn new(title: &str, text: String) -> Self {
        Self {
            title: one_line(title).chars().take(MAX_TITLE_CHARACTERS).collect(),
            heading: None,
            text,
        }
    }
}

/// The words of `text`, with single spaces between them and no control characters.
pub(crate) fn one_line(text: &str) -> String {
    let words = text.split(|c: char| c.is_whitespace() || c.is_control());
    Vec::from_iter(words.filter(|word| !word.is_empty())).join(" ")
}

/// As [`one_line`], but `None` if there are no words.
pub(crate) fn non_blank(text: &str) -> Option<String> {
    Some(one_line(text)).filter(|line| !line.is_empty())
}

/// The number of letters and digits in `text`.
pub(crate) fn letter_count(text: &str) -> usize {
    text.chars().filter(|c| c.is_alphanumeric()).count()
}
