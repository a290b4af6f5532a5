//! Reads a web page, whose headings start its chapters. An EPUB's pages use the same parts.

pub mod clean;
mod entities;
pub mod tree;

use std::collections::HashSet;
use std::ops::Range;

use anyhow::Result;
use tree::Tree;

use crate::document::{Chapter, Metadata, non_blank};
use crate::gutenberg;
use crate::headings::{chapter_level, is_title_of, with_title};

/// A heading that has words.
pub struct Heading {
    pub level: usize,
    pub text: String,
    pub range: Range<usize>,
}

pub fn read(source: &str) -> Result<(Vec<Chapter>, Metadata)> {
    let mut tree = Tree::parse(source)?;
    let mut metadata = gutenberg::without_own_name(metadata(&tree));
    clean::remove_unspoken(&mut tree);
    clean::remove_gutenberg_notices(&mut tree, &mut gutenberg::Filter::default());
    clean::remove_contents(&mut tree, true, &HashSet::new());

    let headings = headings(&tree);
    let levels = headings.iter().map(|found| (found.level, &*found.text));
    let level = chapter_level(levels);
    if metadata.title.is_none() {
        metadata.title = only_top_heading(&headings);
    }

    let mut chapters = Vec::new();
    let mut title = String::new();
    let mut start = 0;
    let mut heading_end = 0;
    for heading in headings.iter().filter(|found| Some(found.level) <= level) {
        let follows_heading = !tree.has_words(heading_end..heading.range.start);
        heading_end = heading.range.end;
        if follows_heading && is_title_of(&title, &heading.text) {
            title = with_title(&title, &heading.text);
            continue;
        }
        if tree.has_words(start..heading.range.start) {
            chapters.push(Chapter::new(&title, tree.html(start..heading.range.start)));
        }
        title = heading.text.clone();
        start = heading.range.start;
    }
    chapters.push(Chapter::new(&title, tree.html(start..tree.nodes.len())));
    Ok((chapters, metadata))
}

/// A page's headings, in order. A group of headings counts as one.
pub fn headings(tree: &Tree) -> Vec<Heading> {
    let mut headings: Vec<Heading> = Vec::new();
    for element in tree.elements(tree.all()) {
        let is_inside_last = headings
            .last()
            .is_some_and(|last| last.range.contains(&element.range.start));
        let level = if element.name == "hgroup" {
            let mut inner = tree.elements(element.range.clone());
            inner.find_map(tree::Element::heading_level)
        } else {
            element.heading_level()
        };
        if let Some(level) = level
            && !is_inside_last
            && tree.has_words(element.range.clone())
        {
            headings.push(Heading {
                level,
                text: tree.text_of(element),
                range: element.range.clone(),
            });
        }
    }
    headings
}

fn only_top_heading(headings: &[Heading]) -> Option<String> {
    let (first, others) = headings.split_first()?;
    let is_only = others.iter().all(|other| other.level > first.level);
    is_only.then(|| first.text.clone())
}

fn metadata(tree: &Tree) -> Metadata {
    let meta = |names: &[&str]| {
        let element = tree
            .named("meta")
            .find(|meta| meta.has_word("name", names))?;
        non_blank(element.attribute("content")?)
    };
    let title = tree.named("title").next();
    let root = tree.named("html").next();
    Metadata {
        title: meta(&["dc.title"]).or_else(|| non_blank(&tree.text_of(title?))),
        author: meta(&["author", "dc.creator"]),
        language: root.and_then(|root| non_blank(root.attribute("lang")?)),
        cover: None,
    }
}
