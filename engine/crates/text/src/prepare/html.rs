//! Reads an HTML, XHTML or SSML document: separates its tags, comments and declarations from its
//! text.

use super::elements::{Elements, Tag, decode_references};
use crate::lookahead::{Decided, Lookahead};

/// The longest name of a character reference has 31 letters.
const MAX_REFERENCE_BYTES: usize = 40;
const MAX_DECLARATION_BYTES: usize = 1024;

#[derive(Default)]
pub struct HtmlReader {
    state: State,
    /// The reader is between the square brackets of a doctype.
    is_in_doctype: bool,
}

#[derive(Default)]
enum State {
    #[default]
    Text,
    /// A tag may be long, as the path of a drawing is, so it is read a character at a time.
    Tag {
        source: String,
        quote: Option<char>,
    },
    Comment,
    /// The content of a `script` or a `style`, in which `<` starts no tag.
    Code {
        end_tag: String,
    },
    CharacterData,
}

impl HtmlReader {
    /// Reads the next bit of the document.
    pub fn step(&mut self, ahead: &mut Lookahead, elements: &mut Elements) -> Decided<()> {
        elements.collapses_whitespace = true;
        match &self.state {
            State::Text => self.read_text(ahead, elements)?,
            State::Tag { .. } => self.read_tag(ahead, elements)?,
            State::Comment if ahead.eat("-->")? => self.state = State::Text,
            State::CharacterData if ahead.eat("]]>")? => self.state = State::Text,
            State::Code { end_tag } if ahead.eat_in_any_case(end_tag)? => {
                self.start_tag(ahead.taken());
            }
            State::Comment | State::Code { .. } => {
                ahead.take()?;
            }
            State::CharacterData => {
                ahead.take()?;
                elements.text(ahead.taken());
            }
        }
        Ok(())
    }

    /// Ends the document. What was left open is spoken or refused, so that no words are lost.
    pub fn finish(&mut self, elements: &mut Elements) {
        let missing = match std::mem::take(&mut self.state) {
            State::Text | State::CharacterData => return,
            State::Tag { source, .. } => return elements.text(&source),
            State::Comment => "-->".into(),
            State::Code { end_tag } => end_tag + ">",
        };
        let fault = format!("lacks a closing `{missing}`, which would hide the rest of the text");
        elements.output.fail(fault);
    }

    fn read_text(&mut self, ahead: &mut Lookahead, elements: &mut Elements) -> Decided<()> {
        if ahead.eat("<")? {
            return self.read_after_bracket(ahead, elements);
        }
        if self.is_in_doctype {
            self.is_in_doctype = ahead.take()? != Some('>');
        } else if ahead.is_at(|c| c == '&')? {
            let reference = character_reference(ahead)?;
            ahead.skip(reference);
            elements.text(&decode_references(reference));
        } else {
            elements.text(ahead.take_available(|c| c != '<' && c != '&'));
        }
        Ok(())
    }

    fn read_after_bracket(
        &mut self,
        ahead: &mut Lookahead,
        elements: &mut Elements,
    ) -> Decided<()> {
        if ahead.eat("!--")? {
            self.state = State::Comment;
        } else if ahead.eat("![CDATA[")? {
            self.state = State::CharacterData;
        } else if ahead.is_at(|c| c == '!' || c == '?')? {
            self.read_declaration(ahead, elements)?;
        } else {
            self.is_in_doctype &= !ahead.is_at(|c| c.is_ascii_alphabetic())?;
            if ahead.is_at(|c| c.is_ascii_alphabetic() || c == '/')? {
                self.start_tag("<");
            } else {
                elements.text("<");
            }
        }
        Ok(())
    }

    /// Passes a doctype, a declaration within one, or a processing instruction.
    fn read_declaration(&mut self, ahead: &mut Lookahead, elements: &mut Elements) -> Decided<()> {
        let mut declaration = ahead.within(MAX_DECLARATION_BYTES);
        let is_doctype = declaration.eat_in_any_case("!doctype")?;
        let is_entity = declaration.eat_in_any_case("!entity")?;
        let content = declaration.take_while(|c| c != '>' && !(is_doctype && c == '['))?;
        let end = declaration.take()?;

        if is_entity && !repeats_html_entity(content) {
            let name = content.split_whitespace().next().unwrap_or_default();
            let fault =
                format!("declares the XML entity `{name:.40}`, and entities are not expanded");
            elements.output.fail(fault);
        }
        match end {
            Some(end) => {
                self.is_in_doctype |= end == '[';
                ahead.skip(declaration.taken());
            }
            None => elements.text("<"),
        }
        Ok(())
    }

    fn start_tag(&mut self, start: &str) {
        self.state = State::Tag {
            source: start.into(),
            quote: None,
        };
    }

    fn read_tag(&mut self, ahead: &mut Lookahead, elements: &mut Elements) -> Decided<()> {
        let (State::Tag { source, quote }, Some(c)) = (&mut self.state, ahead.peek()?) else {
            return Ok(());
        };
        if c == '<' && quote.is_none() {
            // What looked like the start of a tag was text, as in `a<b`.
            elements.text(source);
            self.state = State::Text;
            return Ok(());
        }
        ahead.take()?;
        if *quote == Some(c) {
            *quote = None;
        } else if quote.is_none() && matches!(c, '"' | '\'') && source.trim_end().ends_with('=') {
            *quote = Some(c);
        }
        source.push(c);
        if c == '>' && quote.is_none() {
            let source = std::mem::take(source);
            self.end_tag(&source, elements);
        }
        Ok(())
    }

    fn end_tag(&mut self, source: &str, elements: &mut Elements) {
        self.state = State::Text;
        let tag = Tag::parse(source).filter(|_| !elements.is_own_markup(source));
        let Some(tag) = tag else {
            return elements.text(source);
        };
        if matches!(tag.name.as_str(), "script" | "style") && !tag.is_end && !tag.is_self_closing {
            self.state = State::Code {
                end_tag: format!("</{}", tag.name),
            };
        }
        elements.tag(&tag);
    }
}

/// The `&` that comes next, with the name and the semicolon after it if it has them.
pub fn character_reference<'a>(ahead: &Lookahead<'a>) -> Decided<&'a str> {
    let mut reference = ahead.within(MAX_REFERENCE_BYTES);
    reference.take()?;
    reference.take_while(|c| c.is_ascii_alphanumeric() || c == '#')?;
    Ok(if reference.eat(";")? {
        reference.taken()
    } else {
        "&"
    })
}

/// Whether a declaration such as `nbsp "&#160;"` gives an entity the meaning that HTML gives it.
fn repeats_html_entity(declaration: &str) -> bool {
    let Some((name, value)) = declaration.trim().split_once(char::is_whitespace) else {
        return false;
    };
    let value = decode_references(value.trim_start().trim_matches(['"', '\'']));
    value.chars().count() == 1 && value == decode_references(&format!("&{name};"))
}
