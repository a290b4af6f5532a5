//! Parses one complete span of Markdown with `pulldown-cmark`, and passes on its words.

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

use crate::prepare::elements::{self, Elements, is_description, is_known};

/// Goes before a span, so that the parser never takes the span for the start of a block.
const LEAD: &str = "x ";
/// The old kind of footnote needs no definition, which may come later in the text.
const OPTIONS: Options = Options::ENABLE_STRIKETHROUGH.union(Options::ENABLE_OLD_FOOTNOTES);

/// Adds what a person would read aloud of `span`.
pub fn render(span: &str, elements: &mut Elements) {
    let source = format!("{LEAD}{}", span.replace('\n', " "));
    let mut is_in_image = false;
    for (event, place) in Parser::new_ext(&source, OPTIONS).into_offset_iter() {
        match event {
            Event::Start(Tag::Image { .. }) => is_in_image = true,
            Event::End(TagEnd::Image) => is_in_image = false,
            Event::Text(text) if place.start == 0 => {
                elements.literal(text.strip_prefix(LEAD).unwrap_or_default());
            }
            Event::Text(text) if is_in_image && !is_description(&text) => {}
            Event::Text(text) => elements.literal(without_scheme(&text)),
            Event::Code(code) => elements.literal(&code),
            Event::InlineHtml(html) => {
                let is_dropped = elements::Tag::parse(&html).is_none_or(|tag| is_known(&tag.name));
                if !is_dropped || elements.is_own_markup(&html) {
                    elements.literal(&html);
                }
            }
            _ => {}
        }
    }
}

/// Whether the marks in `span`, which starts in the middle of a word, make emphasis.
pub fn has_emphasis(span: &str) -> bool {
    let source = format!("x{span}");
    Parser::new(&source).any(|event| matches!(event, Event::Start(Tag::Emphasis | Tag::Strong)))
}

/// Nobody reads out the `https://` of a link that shows its own address.
fn without_scheme(text: &str) -> &str {
    ["https://", "http://"]
        .iter()
        .find_map(|scheme| text.strip_prefix(scheme))
        .unwrap_or(text)
}
