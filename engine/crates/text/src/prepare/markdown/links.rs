//! Finds where a link, an image or a footnote's mark ends, and tells them from other brackets.

use crate::lookahead::{Decided, Lookahead};
use crate::markup::is_command;
use crate::prepare::elements::Elements;
use crate::segmenter::speaker_tag;
use crate::words::last_word;

const MAX_LABEL_BYTES: usize = 300;
const MAX_ADDRESS_BYTES: usize = 4096;
const MAX_REFERENCE_BYTES: usize = 64;
const MAX_TITLE_BYTES: usize = 200;
/// The deepest that brackets are nested in a link's text, or parentheses in its address. Giving up
/// there keeps a long run of them from being searched again for each one.
const MAX_BRACKET_DEPTH: i32 = 4;
/// A shorter word before a full stop may be an abbreviation.
const MIN_LAST_WORD_BYTES: usize = 3;

/// What a `[` or a `![` starts.
pub enum Bracket<'a> {
    /// A span for the parser.
    Markdown(String),
    /// Text that stays as it is: a model's tag, a command, or only the opening marks.
    Text(&'a str),
}

/// What follows the `(` after a link's text.
struct Address<'a> {
    target: &'a str,
    is_closed: bool,
}

/// Passes text up to one of the characters of `stops`, and says whether one came before the end of
/// the sentence or the paragraph. Speech waits for no more than that.
pub fn take_within_sentence(ahead: &mut Lookahead, stops: &str) -> Decided<bool> {
    loop {
        if ahead.is_at(|c| stops.contains(c))? {
            return Ok(true);
        }
        let before = ahead.taken();
        let has_ended = match ahead.take()? {
            None => true,
            Some('。' | '！' | '？') => !ahead.is_at(|c| stops.contains(c))?,
            Some('\n') => before.ends_with(['\n', '.', '!', '?']),
            Some('.' | '!' | '?') => {
                last_word(before).len() >= MIN_LAST_WORD_BYTES && ahead.is_at(|c| c == ' ')?
            }
            Some(_) => false,
        };
        if has_ended {
            return Ok(false);
        }
    }
}

/// Passes what the `[` or `![` that comes next starts.
pub fn take_bracket<'a>(
    ahead: &mut Lookahead<'a>,
    is_after_word: bool,
    elements: &Elements,
) -> Decided<Bracket<'a>> {
    let is_image = ahead.within(1).eat("!")?;
    let only_opening = if is_image { "!" } else { "[" };
    let Some(label) = find_label(ahead)? else {
        ahead.skip(only_opening);
        return Ok(Bracket::Text(only_opening));
    };
    if is_command(label) || speaker_tag(label).is_some() || elements.is_own_markup(label) {
        ahead.skip(label);
        return Ok(Bracket::Text(label));
    }
    let text = &label[1 + usize::from(is_image)..label.len() - 1];
    let mut after = *ahead;
    after.skip(label);

    let is_one_word = !text.contains(char::is_whitespace);
    let source = if text.starts_with('^') && is_one_word {
        Some(label.into())
    } else if let Some(alert) = text.strip_prefix('!').filter(|_| is_alert(text)) {
        Some(format!("{}:", alert.to_lowercase()))
    } else if let Some(address) = take_address(&mut after, is_image)? {
        // `items[0](x)` is a call, and a half-finished link is one only if its address shows it.
        let is_link = is_web_or_file(address.target)
            || address.target.is_empty()
            || (address.is_closed && !is_after_word);
        is_link.then(|| format!("{label}()"))
    } else if let Some(reference) = take_reference(&mut after)? {
        (!is_after_word && is_reference_link(text, reference)).then(|| format!("{label}()"))
    } else {
        None
    };
    match source {
        Some(source) => {
            *ahead = after;
            Ok(Bracket::Markdown(source))
        }
        None => {
            ahead.skip(only_opening);
            Ok(Bracket::Text(only_opening))
        }
    }
}

/// Passes a footnote's mark such as `[12]`, with its address if it is a link.
pub fn skip_note_number(ahead: &mut Lookahead) -> Decided<bool> {
    let mut mark = ahead.within(MAX_REFERENCE_BYTES);
    let is_mark =
        mark.eat("[")? && !mark.take_while(|c| c.is_ascii_digit())?.is_empty() && mark.eat("]")?;
    if is_mark {
        let mut after = *ahead;
        after.skip(mark.taken());
        skip_late_address(&mut after)?;
        *ahead = after;
    }
    Ok(is_mark)
}

/// Passes the address of a link whose text was too long to wait for, and has been spoken.
pub fn skip_late_address(ahead: &mut Lookahead) -> Decided<()> {
    let mut after = *ahead;
    if take_address(&mut after, false)?.is_some_and(|address| is_web_or_file(address.target)) {
        *ahead = after;
    }
    Ok(())
}

/// At the start of a line, passes the `[^1]:` before a footnote's text, or the whole definition of
/// a link's address.
pub fn skip_definition_label(ahead: &mut Lookahead) -> Decided<bool> {
    let mut line = ahead.within(MAX_ADDRESS_BYTES);
    if !line.is_at(|c| c == '[')? {
        return Ok(false);
    }
    let Some(label) = find_label(&line)? else {
        return Ok(false);
    };
    line.skip(label);
    if is_command(label) || speaker_tag(label).is_some() || !line.eat(":")? {
        return Ok(false);
    }
    if !label.starts_with("[^") {
        line.take_spaces()?;
        if !is_web_or_file(line.take_while(|c| !c.is_whitespace())?) {
            return Ok(false);
        }
        skip_title(&mut line)?;
        if !line.is_at_line_end()? {
            return Ok(false);
        }
    }
    ahead.skip(line.taken());
    Ok(true)
}

/// The text from the next `[` or `![` up to and including the matching `]`.
fn find_label<'a>(ahead: &Lookahead<'a>) -> Decided<Option<&'a str>> {
    let mut label = ahead.within(MAX_LABEL_BYTES);
    let mut depth = 0;
    while take_within_sentence(&mut label, "[]\\")? {
        match label.take()? {
            Some('[') if depth == MAX_BRACKET_DEPTH => return Ok(None),
            Some('[') => depth += 1,
            Some(']') if depth == 1 => return Ok(Some(label.taken())),
            Some(']') => depth -= 1,
            _ => {
                label.take()?;
            }
        }
    }
    Ok(None)
}

/// Passes `(address "title")`, or as much of it as there is.
fn take_address<'a>(ahead: &mut Lookahead<'a>, is_image: bool) -> Decided<Option<Address<'a>>> {
    let mut address = ahead.within(MAX_ADDRESS_BYTES);
    if !address.eat("(")? {
        return Ok(None);
    }
    let is_bracketed = address.is_at(|c| c == '<')?;
    let mut depth = 0;
    let target = address.take_while(|c| {
        match c {
            '(' => depth += 1,
            ')' => depth -= 1,
            _ => {}
        }
        (0..=MAX_BRACKET_DEPTH).contains(&depth)
            && (!c.is_whitespace() || (is_bracketed && c == ' '))
    })?;

    let mut closed = address;
    skip_title(&mut closed)?;
    if is_image && !closed.is_at(|c| c == ')')? {
        // Editors write the names of image files with their spaces.
        let mut rest_of_name = closed.within(MAX_REFERENCE_BYTES);
        take_within_sentence(&mut rest_of_name, ")\n")?;
        closed.skip(rest_of_name.taken());
    }
    let is_closed = closed.eat(")")?;
    ahead.skip(if is_closed { closed } else { address }.taken());
    Ok(Some(Address { target, is_closed }))
}

/// Passes the spaces after an address, and a title in quotes if there is one.
fn skip_title(ahead: &mut Lookahead) -> Decided<()> {
    ahead.take_spaces()?;
    let mut title = ahead.within(MAX_TITLE_BYTES);
    let Some(quote @ ('"' | '\'')) = title.take()? else {
        return Ok(());
    };
    title.take_while(|c| c != quote && c != '\n')?;
    if title.take()? == Some(quote) {
        title.take_spaces()?;
        ahead.skip(title.taken());
    }
    Ok(())
}

/// Passes the `[name]` of a link whose address is defined elsewhere, and returns the name.
fn take_reference<'a>(ahead: &mut Lookahead<'a>) -> Decided<Option<&'a str>> {
    let mut reference = ahead.within(MAX_REFERENCE_BYTES);
    if !reference.eat("[")? {
        return Ok(None);
    }
    let name = reference.take_while(|c| c.is_alphanumeric() || "-_ ".contains(c))?;
    if !reference.eat("]")? || is_command(reference.taken()) {
        return Ok(None);
    }
    ahead.skip(reference.taken());
    Ok(Some(name))
}

/// The definition may come later or never, so two pairs of brackets are a link unless they look
/// like two tags or citations, as `[laughs][sighs]` and `[1][2]` do.
fn is_reference_link(text: &str, reference: &str) -> bool {
    let is_number = |text: &str| text.chars().all(|c| c.is_ascii_digit());
    let is_tag = !text.contains(char::is_whitespace) && !text.contains(char::is_uppercase);
    let is_phoneme = text.len() <= 3 && !text.contains(char::is_lowercase);
    if text.starts_with('[') || is_number(text) {
        return false;
    }
    is_number(reference) || text == reference || !(is_tag || is_phoneme)
}

/// Whether `text` is the label of one of GitHub's alerts.
fn is_alert(text: &str) -> bool {
    ["!NOTE", "!TIP", "!IMPORTANT", "!WARNING", "!CAUTION"].contains(&text)
}

fn is_web_or_file(target: &str) -> bool {
    let has_extension = target
        .rsplit_once('.')
        .is_some_and(|(_, end)| end.len() > 1 && end.starts_with(|c: char| c.is_ascii_lowercase()));
    has_extension
        || target.starts_with(['/', '#', '<', '.'])
        || ["http", "mailto:", "data:", "www"]
            .iter()
            .any(|start| target.starts_with(start))
}
