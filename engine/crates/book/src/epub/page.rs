//! Finds the places in one page of an EPUB at which chapters start.

use std::collections::HashMap;

use super::contents::Entry;
use crate::html::tree::Tree;
use crate::html::{Heading, headings};

/// The start of a chapter.
pub struct Cut {
    /// The index of the chapter's first node.
    pub node: usize,
    pub title: String,
}

/// The starts of the chapters that `entries` lead to, in the page's order.
pub fn cuts(tree: &Tree, entries: &[&Entry]) -> Vec<Cut> {
    let anchors = anchors(tree);
    let headings = headings(tree);
    let by_text: HashMap<_, _> = headings
        .iter()
        .rev()
        .map(|heading| (heading.text.as_str(), heading.range.start))
        .collect();

    let mut cuts = Vec::new();
    for (position, entry) in entries.iter().enumerate() {
        let fragment = entry.target.fragment.as_str();
        let node = match anchors.get(fragment) {
            Some(&node) => Some(start_of_heading_around(node, &headings)),
            None if fragment.is_empty() || position == 0 => Some(0),
            // The link is broken, but a heading may still show where the chapter starts.
            None => by_text.get(entry.title.as_str()).copied(),
        };
        if let Some(node) = node {
            let title = entry.title.clone();
            cuts.push(Cut { node, title });
        }
    }
    cuts.sort_by_key(|cut| cut.node);
    cuts
}

/// The first node that has each id.
fn anchors(tree: &Tree) -> HashMap<&str, usize> {
    let mut anchors = HashMap::new();
    for element in tree.elements(tree.all()) {
        let name = element.attribute("name").filter(|_| element.name == "a");
        let ids = [element.attribute("id"), element.attribute("xml:id"), name];
        for id in ids.into_iter().flatten().filter(|id| !id.is_empty()) {
            anchors.entry(id).or_insert(element.range.start);
        }
    }
    anchors
}

/// An anchor may be anywhere inside its chapter's heading, which must not be cut in two.
fn start_of_heading_around(node: usize, headings: &[Heading]) -> usize {
    let next = headings.partition_point(|heading| heading.range.end <= node);
    match headings.get(next) {
        Some(heading) if heading.range.contains(&node) => heading.range.start,
        _ => node,
    }
}
