//! Removes what a narrator would not read from a page: page numbers, contents lists, and Project
//! Gutenberg's notices.

use std::collections::HashSet;

use super::tree::{Element, Node, Tree};
use crate::document::letter_count;
use crate::gutenberg;
use crate::headings::is_contents_title;

const PAGE_NUMBER_CLASSES: [&str; 8] = [
    "pagenum",
    "pageno",
    "pagenumber",
    "page-number",
    "page_number",
    "pagebreak",
    "x-ebookmaker-pageno",
    // SiSU numbers every paragraph, in place of pages.
    "ocn",
];
/// The most letters in a page number such as "[Page xxxviii]". An element with more holds text.
const MAX_PAGE_NUMBER_LETTERS: usize = 12;
const CONTENTS_NAMES: [&str; 4] = ["toc", "contents", "table-of-contents", "toctree-wrapper"];
/// The most letters in an entry of a contents list that is not a link.
const MAX_ENTRY_LETTERS: usize = 60;
/// The most nodes in the heading of a contents list.
const MAX_TITLE_NODES: usize = 12;
const MIN_LIST_LINKS: usize = 3;

/// Removes what is not a page's text at all, and then its page numbers.
pub fn remove_unspoken(tree: &mut Tree) {
    tree.remove_where(|tree, element| {
        matches!(element.name.as_str(), "head" | "title" | "script" | "style")
            || is_page_number(tree, element)
    });
}

fn is_page_number(tree: &Tree, element: &Element) -> bool {
    let is_marked = element.has_word("epub:type", &["pagebreak"])
        || element.has_word("role", &["doc-pagebreak"]);
    let has_class = element.has_word("class", &PAGE_NUMBER_CLASSES);
    if !is_marked && !has_class {
        return false;
    }
    // A class such as `pagebreak` may also be on a short heading that starts a page.
    let text = tree.text_of(element).to_lowercase();
    let last_word = text.split(|c: char| !c.is_alphanumeric());
    let last_word = last_word.rev().find(|word| !word.is_empty()).unwrap_or("");
    let is_number = last_word.contains(char::is_numeric)
        || last_word.chars().all(|letter| "ivxlc".contains(letter));
    let has_heading = tree
        .elements(element.range.clone())
        .any(|inner| inner.heading_level().is_some());
    is_number && !has_heading && letter_count(&text) <= MAX_PAGE_NUMBER_LETTERS
}

/// Removes Project Gutenberg's header and licence. Returns whether the header ended on this page,
/// in which case all the earlier pages were header too.
pub fn remove_gutenberg_notices(tree: &mut Tree, filter: &mut gutenberg::Filter) -> bool {
    let mut header_end = None;
    for (index, node) in tree.nodes.iter_mut().enumerate() {
        if let Node::Text(text) = node {
            let kept = filter.push(text);
            *text = kept.text;
            if kept.header_end.is_some() {
                header_end = Some(index);
            }
        }
    }
    tree.remove(0..header_end.unwrap_or(0));
    tree.remove_where(|_, element| element.has_word("class", &["pg-boilerplate"]));
    header_end.is_some()
}

/// Removes the contents lists that are marked or headed as such. If `may_be_unmarked`, any list of
/// links counts as one. `chapter_starts` are nodes at which a list surely has ended.
pub fn remove_contents(tree: &mut Tree, may_be_unmarked: bool, chapter_starts: &HashSet<usize>) {
    let is_title = |element: &&Element| {
        (element.heading_level().is_some() || matches!(element.name.as_str(), "p" | "div"))
            && element.range.len() <= MAX_TITLE_NODES
            && is_contents_title(&tree.text_of(element))
    };
    let titles = tree.elements(tree.all()).filter(is_title);
    let titles: Vec<_> = titles.map(|title| title.range.clone()).collect();
    let mut removed_up_to = 0;
    for title in titles {
        if title.end <= removed_up_to {
            continue;
        }
        removed_up_to = end_of_entries(tree, title.end, chapter_starts);
        if tree.has_words(title.end..removed_up_to) {
            tree.remove(title.start..removed_up_to);
        }
    }

    tree.remove_where(|tree, element| {
        let is_named =
            element.has_word("class", &CONTENTS_NAMES) || element.has_word("id", &CONTENTS_NAMES);
        let is_list = matches!(element.name.as_str(), "ul" | "ol" | "dl" | "table");
        let is_suspect = is_named || (is_list && may_be_unmarked);
        is_navigation(element) || (is_suspect && is_list_of_links(tree, element))
    });
}

fn is_navigation(element: &Element) -> bool {
    element.name == "nav"
        || element.has_word("epub:type", &["toc", "toc-brief", "landmarks", "page-list"])
        || element.has_word("role", &["navigation", "doc-toc", "doc-pagelist"])
}

/// The node at which the entries of a contents list end, if they start at `index`.
fn end_of_entries(tree: &Tree, mut index: usize, chapter_starts: &HashSet<usize>) -> usize {
    let mut end = index;
    let mut has_links = false;
    while let Some(node) = tree.nodes.get(index) {
        let Node::Element(element) = node else {
            if letter_count(&tree.text(index..index + 1)) > MAX_ENTRY_LETTERS {
                break;
            }
            index += 1;
            continue;
        };
        if chapter_starts.contains(&index) {
            break;
        }
        let mut inner = tree.elements(element.range.clone()).skip(1);
        let is_list = matches!(element.name.as_str(), "ul" | "ol" | "dl" | "table");
        if !is_list && inner.any(Element::is_block) {
            index += 1;
            continue;
        }
        let links = links_in(tree, element);
        let letters = letter_count(&tree.text_of(element));
        if links.count > 0 && letters - links.letters <= links.count * MAX_ENTRY_LETTERS {
            has_links = true;
            end = element.range.end;
        } else if is_list && !has_links {
            return element.range.end;
        } else if element.heading_level().is_some() || letters > MAX_ENTRY_LETTERS {
            break;
        } else if !has_links {
            end = element.range.end;
        }
        index = element.range.end;
    }
    end
}

/// The links to other places in the document.
#[derive(Default)]
struct Links {
    count: usize,
    letters: usize,
}

fn links_in(tree: &Tree, element: &Element) -> Links {
    let mut links = Links::default();
    let mut counted_up_to = 0;
    for link in tree.elements(element.range.clone()) {
        let is_internal = link.attribute("href").is_some_and(|to| !to.contains("://"));
        if link.name == "a" && is_internal && link.range.start >= counted_up_to {
            links.count += 1;
            links.letters += letter_count(&tree.text_of(link));
            counted_up_to = link.range.end;
        }
    }
    links
}

fn is_list_of_links(tree: &Tree, element: &Element) -> bool {
    let links = links_in(tree, element);
    let letters = letter_count(&tree.text_of(element));
    links.count >= MIN_LIST_LINKS && 3 * links.letters >= 2 * letters
}
