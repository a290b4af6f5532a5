//! HTML or XML as a flat list of nodes, in which an element is the range of its descendants.
//!
//! One forgiving parser reads a web page and all the files of an EPUB, since the XML of real books
//! is often not well formed. Names are in lower case, and an element's name has no prefix.

use std::ops::Range;

use anyhow::{Result, ensure};
use html5gum::{StartTag, State, Token, Tokenizer};

use super::entities::{escape, escape_cdata, expand};
use crate::document::one_line;

/// The most elements that may be open at once.
const MAX_DEPTH: usize = 256;

const VOID_ELEMENTS: [&str; 12] = [
    "area", "base", "br", "col", "embed", "hr", "img", "input", "link", "source", "track", "wbr",
];
const BLOCKS: [&str; 30] = [
    "address",
    "article",
    "aside",
    "blockquote",
    "body",
    "center",
    "dd",
    "div",
    "dl",
    "dt",
    "figure",
    "footer",
    "h1",
    "h2",
    "h3",
    "h4",
    "h5",
    "h6",
    "header",
    "hgroup",
    "hr",
    "li",
    "main",
    "nav",
    "ol",
    "p",
    "pre",
    "section",
    "table",
    "ul",
];
const TABLE_PARTS: [&str; 3] = ["td", "th", "tr"];

/// A parsed file.
pub struct Tree {
    pub nodes: Vec<Node>,
}

pub enum Node {
    Element(Element),
    Text(String),
}

pub struct Element {
    pub name: String,
    attributes: Vec<(String, String)>,
    /// The index of the element's own node, up to the index after its last descendant.
    pub range: Range<usize>,
    /// The element and its descendants are left out of [`Tree::html`].
    is_removed: bool,
}

impl Element {
    pub fn attribute(&self, name: &str) -> Option<&str> {
        let (_, value) = self.attributes.iter().find(|(own, _)| own == name)?;
        Some(value)
    }

    /// Whether an attribute that is a list of words has one of `words`, in any case.
    pub fn has_word(&self, attribute: &str, words: &[&str]) -> bool {
        let mut own_words = self.attribute(attribute).unwrap_or("").split_whitespace();
        own_words.any(|own| words.iter().any(|word| word.eq_ignore_ascii_case(own)))
    }

    /// 1 for `h1`, and so on. `None` if the element is no heading.
    pub fn heading_level(&self) -> Option<usize> {
        match self.name.as_bytes() {
            [b'h', level @ b'1'..=b'6'] => Some(usize::from(level - b'0')),
            _ => None,
        }
    }

    pub fn is_block(&self) -> bool {
        BLOCKS.contains(&self.name.as_str())
    }

    fn write_start_tag(&self, html: &mut String) {
        *html += &format!("<{}", self.name);
        for (name, value) in &self.attributes {
            // A picture's data may be megabytes long, and is never spoken.
            if !value.starts_with("data:") {
                *html += &format!(" {name}=\"{}\"", escape(value));
            }
        }
        html.push('>');
    }

    fn write_end_tag(&self, html: &mut String) {
        if !is_void(&self.name) {
            *html += &format!("</{}>", self.name);
        }
    }
}

impl Tree {
    /// Fails if the elements are nested too deeply, or if entities expand too far.
    pub fn parse(source: &str) -> Result<Self> {
        let source = expand(source)?;
        let source = escape_cdata(&source);
        let mut builder = Builder::default();
        let mut tokenizer = Tokenizer::new(source.as_ref());
        while let Some(Ok(token)) = tokenizer.next() {
            match token {
                Token::StartTag(tag) => {
                    let name = local_name(&tag.name);
                    if !tag.self_closing && matches!(name.as_str(), "script" | "style") {
                        tokenizer.set_state(State::RawText);
                    }
                    builder.start(name, &tag)?;
                }
                Token::EndTag(tag) => builder.end(&local_name(&tag.name)),
                Token::String(text) => builder.text(&String::from_utf8_lossy(&text)),
                _ => {}
            }
        }
        builder.close_down_to(0);
        Ok(Self {
            nodes: builder.nodes,
        })
    }

    pub fn all(&self) -> Range<usize> {
        0..self.nodes.len()
    }

    /// The elements that start within `range`, in order, including those that have been removed.
    pub fn elements(&self, range: Range<usize>) -> impl Iterator<Item = &Element> + Clone {
        self.nodes[range].iter().filter_map(|node| match node {
            Node::Element(element) => Some(element),
            Node::Text(_) => None,
        })
    }

    /// All the elements with this name.
    pub fn named(&self, name: &'static str) -> impl Iterator<Item = &Element> {
        self.elements(self.all())
            .filter(move |element| element.name == name)
    }

    /// The text of the nodes in `range`, on one line.
    pub fn text(&self, range: Range<usize>) -> String {
        let mut text = String::new();
        for node in &self.nodes[range] {
            match node {
                Node::Text(more) => text += more,
                Node::Element(element) if element.name == "br" || element.is_block() => {
                    text.push(' ');
                }
                Node::Element(_) => {}
            }
        }
        one_line(&text)
    }

    pub fn text_of(&self, element: &Element) -> String {
        self.text(element.range.clone())
    }

    /// Whether any text in `range` has a letter or a digit.
    pub fn has_words(&self, range: Range<usize>) -> bool {
        let has_words = |node: &Node| match node {
            Node::Text(text) => text.contains(char::is_alphanumeric),
            Node::Element(_) => false,
        };
        self.nodes[range].iter().any(has_words)
    }

    /// Leaves out the text in `range`, and the elements that lie wholly in it. Every node keeps its
    /// index, so a link to a removed element still has a place.
    pub fn remove(&mut self, range: Range<usize>) {
        for node in &mut self.nodes[range.clone()] {
            match node {
                Node::Text(text) => text.clear(),
                Node::Element(element) => element.is_removed |= element.range.end <= range.end,
            }
        }
    }

    /// Removes the elements that `should_remove` picks.
    pub fn remove_where(&mut self, should_remove: impl Fn(&Self, &Element) -> bool) {
        let mut index = 0;
        while let Some(node) = self.nodes.get(index) {
            index = match node {
                Node::Element(element) if should_remove(self, element) => {
                    let range = element.range.clone();
                    self.remove(range.clone());
                    range.end
                }
                _ => index + 1,
            };
        }
    }

    /// The nodes in `range` as HTML, in which every element that is opened is closed.
    pub fn html(&self, range: Range<usize>) -> String {
        let mut html = String::new();
        let mut open: Vec<&Element> = Vec::new();
        for index in range {
            while let Some(element) = open.pop_if(|element| element.range.end <= index) {
                element.write_end_tag(&mut html);
            }
            match &self.nodes[index] {
                Node::Text(text) => html += &escape(text),
                Node::Element(element) if element.is_removed => {}
                Node::Element(element) if matches!(element.name.as_str(), "html" | "body") => {}
                Node::Element(element) => {
                    element.write_start_tag(&mut html);
                    open.push(element);
                }
            }
        }
        for element in open.iter().rev() {
            element.write_end_tag(&mut html);
        }
        html
    }
}

#[derive(Default)]
struct Builder {
    nodes: Vec<Node>,
    /// The name and the index of each open element, from the outermost.
    open: Vec<(String, usize)>,
}

impl Builder {
    fn start(&mut self, name: String, tag: &StartTag<()>) -> Result<()> {
        self.close_implied_by(&name);
        let to_text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let mut attributes = Vec::new();
        for (name, value) in &tag.attributes {
            attributes.push((to_text(name), to_text(value)));
        }
        let index = self.nodes.len();
        // A package's `meta` has text, but a web page's has no end tag.
        let is_page_meta = name == "meta" && self.open.iter().all(|(open, _)| open != "package");
        if !tag.self_closing && !is_void(&name) && !is_page_meta {
            ensure!(
                self.open.len() < MAX_DEPTH,
                "its markup is nested more than {MAX_DEPTH} levels deep, which is the limit"
            );
            self.open.push((name.clone(), index));
        }
        self.nodes.push(Node::Element(Element {
            name,
            attributes,
            range: index..index + 1,
            is_removed: false,
        }));
        Ok(())
    }

    /// Closes the elements whose end tags HTML lets an author leave out before the element `name`.
    fn close_implied_by(&mut self, name: &str) {
        let is_list_or_table = |open: &str| matches!(open, "ul" | "ol" | "dl" | "table");
        match name {
            "li" => self.close_within(&["li"], is_list_or_table),
            "dd" | "dt" => self.close_within(&["dd", "dt"], is_list_or_table),
            "td" | "th" => self.close_within(&["td", "th"], is_list_or_table),
            "tr" => self.close_within(&["tr"], |open| open == "table"),
            "a" | "option" => self.close_within(&[name], |open| BLOCKS.contains(&open)),
            _ => {}
        }
        if BLOCKS.contains(&name) {
            self.close_within(&["p", "head"], |open| {
                BLOCKS.contains(&open) || TABLE_PARTS.contains(&open)
            });
        }
    }

    /// Closes the innermost open element that has one of `names`, unless a boundary is inside it.
    fn close_within(&mut self, names: &[&str], is_boundary: impl Fn(&str) -> bool) {
        let is_match = |open: &str| names.contains(&open);
        let innermost = self
            .open
            .iter()
            .rposition(|(open, _)| is_match(open) || is_boundary(open));
        if let Some(depth) = innermost
            && is_match(&self.open[depth].0)
        {
            self.close_down_to(depth);
        }
    }

    fn end(&mut self, name: &str) {
        self.close_within(&[name], |_| false);
    }

    fn text(&mut self, text: &str) {
        self.nodes.push(Node::Text(text.into()));
    }

    fn close_down_to(&mut self, depth: usize) {
        let end = self.nodes.len();
        for (_, index) in self.open.drain(depth..) {
            if let Node::Element(element) = &mut self.nodes[index] {
                element.range.end = end;
            }
        }
    }
}

fn is_void(name: &str) -> bool {
    VOID_ELEMENTS.contains(&name)
}

fn local_name(name: &[u8]) -> String {
    let name = String::from_utf8_lossy(name);
    name.rsplit(':').next().unwrap_or_default().into()
}
