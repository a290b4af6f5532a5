//! What the names and attributes of HTML elements mean to a listener.

use super::tag::Tag;
use crate::piece::Break;
use crate::words::is_listed;

const PARAGRAPHS: &str = "p div blockquote section article aside header footer main nav figure \
    figcaption address details summary center fieldset form table caption ul ol dl pre hgroup body";
const LINES: &str = "li dt dd tr option legend";
/// Elements that have no content and no end tag.
const VOID: &str =
    "br hr img wbr meta link input area base col embed source track param break mark";
/// Elements whose content is not shown, or only repeats the text beside it.
const HIDDEN: &str =
    "head title script style template rt rp desc metadata annotation annotation-xml";
/// Elements whose end tag may be left out before the next element of the same name.
const SELF_ENDING: &str = "p li dt dd tr td th option rt rp";
/// The other elements that count as markup within Markdown.
const OTHERS: &str = "html a b i u s em strong span small big sub sup code kbd samp var tt q cite \
    abbr dfn del ins strike font ruby rb bdi bdo thead tbody tfoot td th picture h1 h2 h3 h4 h5 h6 \
    speak voice prosody say-as emphasis phoneme lang audio";

const FOOTNOTE_LABELS: &str = "noteref doc-noteref backlink doc-backlink footnote-ref \
    footnote-reference footnote-back footnote-backref fnanchor footnoteref headerlink";
const PAGE_NUMBER_LABELS: &str =
    "pagebreak doc-pagebreak pagenum pageno page-number pagenumber x-ebookmaker-pageno";
/// What tools write as an image's description when nobody has described it.
const PLACEHOLDERS: &str = "image images img picture photo figure illustration cover logo icon \
    ornament decoration decorative alt graphic illo illus";
const IMAGE_EXTENSIONS: &str = "png jpg jpeg gif svg webp";

/// Whether `name` is that of an HTML or SSML element, and so no word in angle brackets.
pub fn is_known(name: &str) -> bool {
    [PARAGRAPHS, LINES, VOID, HIDDEN, OTHERS]
        .iter()
        .any(|list| is_listed(list, name))
}

/// SSML's `mark` is void, and HTML's has content. Neither is heard, so both count as void.
pub fn is_void(name: &str) -> bool {
    is_listed(VOID, name)
}

pub fn is_self_ending(name: &str) -> bool {
    is_listed(SELF_ENDING, name)
}

/// The level of a heading, from 1.
pub fn heading_level(name: &str) -> Option<u8> {
    match name.as_bytes() {
        [b'h', digit @ b'1'..=b'6'] => Some(digit - b'0'),
        _ => None,
    }
}

/// The break before and after an element that is no heading.
pub fn break_around(name: &str, is_ssml: bool) -> Option<Break> {
    match name {
        "s" if is_ssml => Some(Break::Sentence),
        "br" => Some(Break::Line),
        "hr" => Some(Break::Section),
        _ if is_listed(LINES, name) => Some(Break::Line),
        _ if is_listed(PARAGRAPHS, name) => Some(Break::Paragraph),
        _ => None,
    }
}

/// The number of the first item, if `tag` starts a list whose items show plain numbers.
pub fn first_item_number(tag: &Tag) -> Option<u64> {
    if tag.name != "ol" {
        return None;
    }
    let has_other_marks = tag.attribute("type").is_some_and(|kind| kind != "1")
        || tag.attribute("reversed").is_some()
        || tag
            .attribute("style")
            .is_some_and(|style| style.contains("list-style"));
    let start = tag.attribute("start").and_then(|start| start.parse().ok());
    (!has_other_marks).then(|| start.unwrap_or(1))
}

pub fn is_hidden(tag: &Tag) -> bool {
    let style = tag.attribute("style").unwrap_or_default();
    let style = style.to_ascii_lowercase().replace(' ', "");
    let local_name = tag.name.rsplit(':').next().unwrap_or_default();
    is_listed(HIDDEN, local_name)
        || tag.attribute("hidden").is_some()
        || tag.attribute("aria-hidden") == Some("true")
        || style.contains("display:none")
        || style.contains("visibility:hidden")
}

/// Whether an element says that it is a link to a footnote or back from one, or a page's number.
pub fn is_labelled_as_mark(tag: &Tag) -> bool {
    tag.labels()
        .any(|label| is_listed(FOOTNOTE_LABELS, &label) || is_listed(PAGE_NUMBER_LABELS, &label))
}

/// Whether an image's alternative text describes it, and is no file name or placeholder.
pub fn is_description(alt: &str) -> bool {
    let alt = alt.trim().to_lowercase();
    let is_file_name = alt
        .rsplit_once('.')
        .is_some_and(|(_, extension)| is_listed(IMAGE_EXTENSIONS, extension));
    let word = alt.trim_matches(|c: char| !c.is_alphabetic());
    !alt.is_empty() && !is_file_name && !is_listed(PLACEHOLDERS, word)
}
