//! An EPUB's own contents list. A nested list is flattened, so that every entry is a chapter.

use std::io::{Read, Seek};

use anyhow::Result;

use super::archive::{Archive, Target};
use super::package::Package;
use crate::html::tree::Tree;

pub struct Entry {
    pub title: String,
    pub target: Target,
}

/// The entries of EPUB 3's list, or else of EPUB 2's. There are none if the book has neither list.
pub fn read(archive: &mut Archive<impl Read + Seek>, package: &Package) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    if let Some(path) = &package.navigation
        && archive.has(path)
    {
        entries = navigation_entries(&archive.parse(path)?, path)?;
    }
    if let Some(path) = &package.ncx
        && archive.has(path)
        && entries.is_empty()
    {
        entries = ncx_entries(&archive.parse(path)?, path)?;
    }
    Ok(entries)
}

fn navigation_entries(tree: &Tree, path: &str) -> Result<Vec<Entry>> {
    let marked = tree
        .named("nav")
        .find(|list| list.has_word("epub:type", &["toc"]) || list.has_word("role", &["doc-toc"]));
    let unmarked = tree
        .named("nav")
        .find(|list| list.attribute("epub:type").is_none());
    let Some(list) = marked.or(unmarked) else {
        return Ok(Vec::new());
    };
    let mut entries = Vec::new();
    for link in tree.elements(list.range.clone()) {
        if link.name == "a"
            && let Some(address) = link.attribute("href")
            && let Some(target) = Target::resolve(path, address)?
        {
            let title = tree.text_of(link);
            entries.push(Entry { title, target });
        }
    }
    Ok(entries)
}

fn ncx_entries(tree: &Tree, path: &str) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for point in tree.named("navpoint") {
        // A point's own label and link come before the points inside it.
        let first = |name| {
            let mut parts = tree.elements(point.range.clone());
            parts.find(|part| part.name == name)
        };
        if let Some(address) = first("content").and_then(|content| content.attribute("src"))
            && let Some(target) = Target::resolve(path, address)?
        {
            let title = first("text").map_or_else(String::new, |text| tree.text_of(text));
            entries.push(Entry { title, target });
        }
    }
    Ok(entries)
}
