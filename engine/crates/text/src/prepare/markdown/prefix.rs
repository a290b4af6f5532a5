//! The marks before a line's content, which make it a heading, an item of a list or a quotation.

use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag};

use crate::lookahead::{Decided, Lookahead};

/// A larger number with a full stop is a year that ends a sentence, and numbers no item.
const MAX_ITEM_NUMBER: u64 = 999;

#[derive(Default)]
pub struct Prefix {
    /// The heading's level, from 1.
    pub heading: Option<u8>,
    pub is_item: bool,
    /// The number of a numbered item, with its punctuation and a space. It is spoken.
    pub numbers: String,
    /// How many lists and quotations the marks open.
    pub depth: usize,
    /// The bytes that the marks take.
    length: usize,
    has_quotation: bool,
}

impl Prefix {
    /// Passes the marks that `line` starts with. Plain text has only those of lists.
    ///
    /// Without `may_start_numbered_list`, only the number 1 starts a list, because any other number
    /// may end a sentence that was wrapped before it.
    pub fn take(
        line: &mut Lookahead,
        is_markdown: bool,
        may_start_numbered_list: bool,
    ) -> Decided<Self> {
        let mut after = *line;
        let marks = after.take_while(|c| c.is_ascii_digit() || "#>-+*.) \t".contains(c))?;
        let prefix = Self::parse(marks, may_start_numbered_list);
        if !is_markdown && (prefix.heading.is_some() || prefix.has_quotation) {
            return Ok(Self::default());
        }
        line.skip(&marks[..prefix.length]);
        Ok(prefix)
    }

    /// Has the parser read the marks before a stand-in for the content, which has not all arrived.
    fn parse(marks: &str, may_start_numbered_list: bool) -> Self {
        let mut prefix = Self::default();
        if marks.is_empty() {
            return prefix;
        }
        // People leave out the space in `##Title`. A single `#` may be a number sign or a hashtag.
        let lacks_space = marks.len() > 1 && marks.bytes().all(|mark| mark == b'#');
        let source = format!("{marks}{}x", if lacks_space { " " } else { "" });

        for (event, place) in Parser::new(&source).into_offset_iter() {
            prefix.length = place.start.min(marks.len());
            match event {
                Event::Start(Tag::Heading { level, .. }) => prefix.heading = Some(level as u8),
                Event::Start(Tag::BlockQuote(_)) => {
                    prefix.has_quotation = true;
                    prefix.depth += 1;
                }
                Event::Start(Tag::List(Some(number))) => {
                    if number > MAX_ITEM_NUMBER || (number != 1 && !may_start_numbered_list) {
                        break;
                    }
                    prefix
                        .numbers
                        .extend(source[place].split_whitespace().next());
                    prefix.numbers.push(' ');
                }
                Event::Start(Tag::Item) => {
                    prefix.is_item = true;
                    prefix.depth += 1;
                }
                Event::Start(
                    Tag::List(None) | Tag::Paragraph | Tag::CodeBlock(CodeBlockKind::Indented),
                ) => {}
                _ => break,
            }
        }
        prefix
    }
}
