//! Reads Markdown or plain text line by line, and turns its structure into breaks.
//!
//! Indentation never makes a code block, since plain text has indented paragraphs.

mod inline;
mod line_end;
mod line_start;
mod links;
mod prefix;
mod render;
mod tags;

use inline::InlineReader;
use line_end::{EndedLine, LineKind};
use line_start::Ornament;
use prefix::Prefix;

use super::elements::Elements;
use super::settings::{MAX_NESTING, PreparerSettings, TextFormat, too_deep};
use super::tidy::is_emoji;
use crate::lookahead::{Decided, Lookahead};
use crate::piece::{Break, Piece};

/// The most that is read of a line's indentation and marks. It is enough to see [`MAX_NESTING`].
const MAX_PREFIX_BYTES: usize = 8 * MAX_NESTING;
const BULLETS: &str = "•◦▪‣⁃●○■・";

pub struct LineReader {
    format: TextFormat,
    is_at_text_start: bool,
    /// The kind of the line that is being read. `None` at the start of a line.
    kind: Option<LineKind>,
    /// The line above, unless that was blank.
    above: Option<EndedLine>,
    /// The line is in a list whose items have no marks, which a colon has introduced.
    is_in_bare_list: bool,
    /// The line does not go on with a sentence from the line above.
    starts_anew: bool,
    is_in_table: bool,
    /// The marks that opened the present block of code.
    fence: Option<String>,
    /// The indentation of each list that is open.
    list_indents: Vec<usize>,
    inline: InlineReader,
}

/// All that the start of a line with content shows.
struct LineStart<'a> {
    indent: &'a str,
    prefix: Prefix,
    is_chapter_title: bool,
    is_bare_numeral: bool,
    is_row: bool,
    starts_in_bold: bool,
    first: char,
}

impl LineReader {
    pub fn new(settings: &PreparerSettings) -> Self {
        Self {
            format: settings.format,
            is_at_text_start: true,
            kind: None,
            above: None,
            is_in_bare_list: false,
            starts_anew: true,
            is_in_table: false,
            fence: None,
            list_indents: Vec::new(),
            inline: InlineReader::default(),
        }
    }

    /// Reads the next bit of the text.
    pub fn step(&mut self, ahead: &mut Lookahead, elements: &mut Elements) -> Decided<()> {
        let Some(kind) = self.kind else {
            self.read_line_start(ahead, elements)?;
            self.is_at_text_start = false;
            return Ok(());
        };
        if ahead.eat("\n")? {
            self.end_line(kind, elements);
        } else if kind == LineKind::Code || !self.is_markdown() {
            let text = ahead.take_available(|c| c != '\n');
            match kind {
                LineKind::Code => elements.literal(text),
                _ => elements.text(text),
            }
        } else if kind == LineKind::Row && ahead.eat("|")? {
            elements.start_cell();
        } else if kind == LineKind::Heading && line_end::skip_heading_end(ahead)? {
            return Ok(());
        } else {
            self.inline.step(ahead, elements)?;
        }
        Ok(())
    }

    fn is_markdown(&self) -> bool {
        self.format != TextFormat::Plain
    }

    fn read_line_start(&mut self, ahead: &mut Lookahead, elements: &mut Elements) -> Decided<()> {
        if self.fence.is_some() {
            return self.read_start_of_code_line(ahead, elements);
        }
        if self.is_at_text_start && self.is_markdown() && line_start::skip_front_matter(ahead)? {
            self.end_block(elements);
            return Ok(());
        }
        let mut line = ahead.within(MAX_PREFIX_BYTES);
        let indent = line.take_spaces()?;
        if line.is_at_line_end()? {
            line.take()?;
            ahead.skip(line.taken());
            self.read_blank_line(line.taken(), elements);
            return Ok(());
        }
        if let Some(ornament) = line_start::take_ornament(&mut line)? {
            ahead.skip(line.taken());
            self.read_ornament(ornament, elements);
            return Ok(());
        }

        let may_start_numbered_list = self.above.as_ref().is_none_or(EndedLine::may_precede_item);
        let prefix = Prefix::take(&mut line, self.is_markdown(), may_start_numbered_list)?;
        ahead.skip(line.taken());
        if self.is_markdown() {
            if let Some(fence) = line_start::take_opening_fence(ahead)? {
                self.end_block(elements);
                self.fence = Some(fence.into());
                return Ok(());
            }
            if links::skip_definition_label(ahead)? {
                self.end_block(elements);
                return Ok(());
            }
        }
        let start = self.examine_content(ahead, indent, prefix)?;
        self.start_line(&start, elements);
        Ok(())
    }

    /// Looks at what follows a line's prefix, and passes a bullet or a checkbox.
    fn examine_content<'a>(
        &self,
        ahead: &mut Lookahead,
        indent: &'a str,
        mut prefix: Prefix,
    ) -> Decided<LineStart<'a>> {
        if ahead.is_at(|c| BULLETS.contains(c))? {
            ahead.take()?;
            prefix.is_item = true;
        }
        if prefix.is_item && self.is_markdown() {
            line_start::skip_checkbox(ahead)?;
        }
        prefix.is_item |= self.above.is_some() && line_start::is_lettered_item(ahead)?;
        let first = ahead.peek()?.unwrap_or('\n');
        prefix.is_item |= is_emoji(first) && self.above.is_some();
        let may_be_title = !prefix.is_item && (self.above.is_none() || prefix.heading.is_some());
        Ok(LineStart {
            indent,
            prefix,
            is_chapter_title: may_be_title && line_start::is_chapter_title(ahead)?,
            is_bare_numeral: may_be_title && line_start::is_bare_numeral(ahead)?,
            is_row: self.is_markdown() && (self.is_in_table || line_start::is_row(ahead)?),
            starts_in_bold: ahead.within(2).eat("**")?,
            first,
        })
    }

    fn start_line(&mut self, start: &LineStart, elements: &mut Elements) {
        if start.prefix.depth + self.list_depth(start) > MAX_NESTING {
            elements.output.fail(too_deep());
        }
        if start.is_chapter_title || start.is_bare_numeral {
            elements.add_break(Break::Chapter);
        }
        let kind = if let Some(level) = start.prefix.heading {
            elements.start_heading(level);
            LineKind::Heading
        } else if start.is_bare_numeral {
            elements.output.put(Piece::Heading);
            LineKind::Heading
        } else if start.is_chapter_title {
            LineKind::Title
        } else if start.prefix.is_item {
            elements.add_break(Break::Line);
            LineKind::Item
        } else if start.is_row {
            elements.add_break(Break::Line);
            LineKind::Row
        } else {
            self.start_prose(start, elements)
        };
        if kind != LineKind::Prose {
            self.starts_anew = true;
            self.is_in_bare_list = false;
        }
        self.is_in_table &= kind == LineKind::Row;
        elements.collapses_whitespace = kind == LineKind::Row;
        elements.text(&start.prefix.numbers);
        self.inline.start_line();
        self.kind = Some(kind);
    }

    /// How many lists the line's indentation puts around it.
    fn list_depth(&mut self, start: &LineStart) -> usize {
        let indent = start.indent.len();
        while self.list_indents.pop_if(|open| *open >= indent).is_some() {}
        let depth = self.list_indents.len();
        if start.prefix.is_item {
            self.list_indents.push(indent);
        }
        depth
    }

    /// Decides whether the line end above a line of prose is heard, and returns the line's kind.
    fn start_prose(&mut self, start: &LineStart, elements: &mut Elements) -> LineKind {
        let Some(above) = &self.above else {
            elements.text(start.indent);
            self.starts_anew = true;
            return LineKind::Prose;
        };
        let is_heard = match above.kind {
            _ if elements.is_in_block() => false,
            LineKind::Item if above.runs_on_into(start.indent, start.first) => {
                return LineKind::Item;
            }
            LineKind::Prose | LineKind::Title => {
                let is_marked = above.has_markup || self.format == TextFormat::Markdown;
                (is_marked && above.ends_with_two_spaces())
                    || (start.starts_in_bold && (above.has_markup || above.ends_sentence()))
                    || above.is_bare_item_before(start.first, self.is_in_bare_list)
            }
            _ => true,
        };
        self.is_in_bare_list = is_heard && (self.is_in_bare_list || above.ends_with_colon());
        self.starts_anew = is_heard || above.ends_sentence();
        if is_heard {
            elements.add_break(Break::Line);
        } else {
            elements.text(start.indent);
        }
        LineKind::Prose
    }

    fn end_line(&mut self, mut kind: LineKind, elements: &mut Elements) {
        let line = elements.output.line().clone();
        if kind == LineKind::Title && line.char_count <= line_end::MAX_TITLE_CHARS {
            kind = LineKind::Heading;
        }
        match kind {
            LineKind::Heading => elements.add_break(Break::Heading),
            LineKind::Row | LineKind::Code => elements.add_break(Break::Line),
            LineKind::Prose | LineKind::Title | LineKind::Item => elements.text("\n"),
        }
        if !elements.is_in_block() {
            elements.output.take_line();
        }
        elements.collapses_whitespace = false;
        self.kind = None;
        let ended = EndedLine {
            kind,
            line,
            is_first_of_block: self.above.is_none(),
            starts_anew: self.starts_anew,
            has_markup: self.inline.has_markup(),
        };
        // The line after a heading starts a block, even with no blank line between them.
        self.above = (kind != LineKind::Heading).then_some(ended);
    }

    fn read_blank_line(&mut self, spaces: &str, elements: &mut Elements) {
        if self.above.is_some() {
            self.end_block(elements);
        } else {
            // Only the spaces at the very start of the text get past the last stage.
            elements.text(spaces);
        }
    }

    fn end_block(&mut self, elements: &mut Elements) {
        elements.end_hidden_elements();
        let above = self.above.take();
        let is_title = above.is_some_and(|above| above.looks_like_title());
        elements.add_break(if is_title && !elements.is_in_block() {
            Break::Heading
        } else {
            Break::Paragraph
        });
        self.is_in_bare_list = false;
        self.is_in_table = false;
        self.inline = InlineReader::default();
    }

    fn read_ornament(&mut self, ornament: Ornament, elements: &mut Elements) {
        let is_below_prose = self
            .above
            .as_ref()
            .is_some_and(|above| above.kind == LineKind::Prose);
        let strength = match ornament {
            Ornament::TableRule => {
                self.is_in_table = self.is_markdown();
                return elements.add_break(Break::Line);
            }
            Ornament::EmptyQuotation => Break::Paragraph,
            Ornament::Underline if is_below_prose => Break::Heading,
            Ornament::Underline | Ornament::Rule => Break::Section,
        };
        self.end_block(elements);
        elements.add_break(strength);
    }

    fn read_start_of_code_line(
        &mut self,
        ahead: &mut Lookahead,
        elements: &mut Elements,
    ) -> Decided<()> {
        let fence = self.fence.as_deref().unwrap_or_default();
        if line_start::skip_closing_fence(ahead, fence)? {
            self.fence = None;
            self.end_block(elements);
        } else {
            self.kind = Some(LineKind::Code);
        }
        Ok(())
    }
}
