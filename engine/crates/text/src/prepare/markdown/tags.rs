//! Reads what a `<` starts within Markdown: a tag, a comment, an address, or nothing but text.

use super::render::render;
use crate::lookahead::{Decided, Lookahead};
use crate::prepare::elements::{Elements, Tag, is_known};
use crate::words::{is_listed, last_word};

/// The most that is held back of a tag, a comment or a script. A longer one is read as text.
const MAX_BYTES: usize = 4096;
/// An attribute with more words is taken to lack its closing quote.
const MAX_ATTRIBUTE_WORDS: usize = 48;
/// Any other attribute without a value shows that the brackets hold prose, as in `a<b and c>d`.
const FLAGS: &str = "hidden open controls checked disabled selected async defer allowfullscreen";
/// Elements that are left out together with their content.
const UNSPOKEN: &str = "script style head title template";

/// Reads the `<` that comes next, with whatever it starts.
pub fn read_angle_bracket(
    ahead: &mut Lookahead,
    is_after_word: bool,
    elements: &mut Elements,
) -> Decided<()> {
    let mut comment = ahead.within(MAX_BYTES);
    if comment.eat("<!--")? && comment.skip_past("-->")? {
        ahead.skip(comment.taken());
        return Ok(());
    }
    if let Some(autolink) = find_autolink(ahead)? {
        ahead.skip(autolink);
        render(autolink, elements);
        return Ok(());
    }

    let mut after = ahead.within(MAX_BYTES);
    if take_tag(&mut after)?
        && let Some(tag) = as_markup(after.taken(), elements)
        && !is_mention(&tag, &after, is_after_word, elements)?
    {
        let has_content = !tag.is_end && !tag.is_self_closing;
        if !has_content || !is_listed(UNSPOKEN, &tag.name) {
            ahead.skip(after.taken());
            elements.tag(&tag);
            return Ok(());
        }
        if after.skip_past(&format!("</{}>", tag.name))? {
            ahead.skip(after.taken());
            return Ok(());
        }
    }
    ahead.take()?;
    elements.text("<");
    Ok(())
}

/// The tag that `source` is, unless it is the model's own or only a word in angle brackets.
fn as_markup(source: &str, elements: &Elements) -> Option<Tag> {
    let tag = Tag::parse(source).filter(|_| !elements.is_own_markup(source))?;
    let is_markup = is_known(&tag.name) || tag.has_attributes() || elements.is_open(&tag.name);
    is_markup.then_some(tag)
}

/// Whether the text speaks of a tag, as in "the <div> element", or has a type such as `List<B>`.
fn is_mention(
    tag: &Tag,
    after: &Lookahead,
    is_after_word: bool,
    elements: &Elements,
) -> Decided<bool> {
    if tag.is_end || tag.is_self_closing || tag.has_attributes() {
        return Ok(false);
    }
    if is_after_word {
        return Ok(tag.name.len() == 1 && after.taken().contains(char::is_uppercase));
    }
    let word_before = last_word(elements.output.line().tail.as_str().trim_end());
    Ok(is_listed("the a an The A An", word_before) && after.is_at(|c| c == ' ')?)
}

/// Finds `<https://example.org>` or `<ann@example.org>`.
fn find_autolink<'a>(ahead: &Lookahead<'a>) -> Decided<Option<&'a str>> {
    let mut link = ahead.within(MAX_BYTES);
    link.take()?;
    let address = link.take_while(|c| c.is_ascii_graphic() && c != '<' && c != '>')?;
    let is_address = address.contains("://") || address.contains('@');
    Ok((is_address && link.eat(">")?).then(|| link.taken()))
}

/// Passes a tag, and gives up at the first sign that there is none.
fn take_tag(tag: &mut Lookahead) -> Decided<bool> {
    let is_in_name = |c: char| c.is_ascii_alphanumeric() || "-:_".contains(c);
    tag.take()?;
    tag.eat("/")?;
    if !tag.is_at(|c| c.is_ascii_alphabetic())? {
        return Ok(false);
    }
    tag.take_while(is_in_name)?;
    loop {
        tag.take_while(char::is_whitespace)?;
        if tag.eat(">")? || tag.eat("/>")? {
            return Ok(true);
        }
        let name = tag.take_while(is_in_name)?;
        let has_value = !name.is_empty() && tag.eat("=")?;
        let is_valid = if has_value {
            take_value(tag)?
        } else {
            is_listed(FLAGS, name)
        };
        if !is_valid {
            return Ok(false);
        }
    }
}

fn take_value(tag: &mut Lookahead) -> Decided<bool> {
    let Some(quote @ ('"' | '\'')) = tag.peek()? else {
        let value = tag.take_while(|c| !c.is_whitespace() && c != '>' && c != '<')?;
        return Ok(!value.is_empty());
    };
    tag.take()?;
    let mut spaces = 0;
    tag.take_while(|c| {
        spaces += usize::from(c.is_whitespace());
        c != quote && spaces < MAX_ATTRIBUTE_WORDS
    })?;
    Ok(tag.take()? == Some(quote))
}
