//! Reads EPUB 2 and 3.
//!
//! The pages of the spine form one long text, which is cut wherever an entry of the book's contents
//! list points. A chapter may therefore be part of a page or many pages, and no page is left out.

mod archive;
mod contents;
mod drm;
mod package;
mod page;

use std::collections::{HashMap, HashSet};
use std::io::{Read, Seek};
use std::ops::Range;

use anyhow::{Result, anyhow};
use archive::Archive;
use contents::Entry;
use package::Package;
use page::Cut;

use crate::document::{Chapter, Document, Markup, Metadata};
use crate::headings::is_contents_title;
use crate::html::tree::Tree;
use crate::html::{clean, headings};
use crate::{gutenberg, sniff};

pub fn read(file: impl Read + Seek) -> Result<Document> {
    let mut archive = Archive::open(file)?;
    sniff::refuse_other_archives(|name| archive.has(name))?;
    drm::refuse_if_locked(&mut archive)?;
    let package = Package::read(&mut archive)?;
    let entries = contents::read(&mut archive, &package)?;
    let chapters = read_chapters(&mut archive, &package, &entries)?;
    let cover = match &package.cover {
        Some(path) if archive.has(path) => Some(archive.read(path)?),
        _ => None,
    };
    Ok(Document {
        markup: Markup::Html,
        chapters,
        metadata: Metadata {
            cover,
            ..gutenberg::without_own_name(package.metadata)
        },
        is_epub: true,
    })
}

fn read_chapters(
    archive: &mut Archive<impl Read + Seek>,
    package: &Package,
    entries: &[Entry],
) -> Result<Vec<Chapter>> {
    let mut entries_by_page: HashMap<_, Vec<&Entry>> = HashMap::new();
    // Some tools write links that name the right page in the wrong folder.
    let pages = package.spine.iter().rev();
    let by_name: HashMap<_, _> = pages.map(|path| (file_name(path), path)).collect();
    for entry in entries {
        let path = &entry.target.path;
        let page_with_name = || archive.index_of(by_name.get(file_name(path))?);
        if let Some(page) = archive.index_of(path).or_else(page_with_name) {
            entries_by_page.entry(page).or_default().push(entry);
        }
    }
    let has_contents_list = !entries_by_page.is_empty();

    let mut chapters = Chapters::default();
    let mut gutenberg = gutenberg::Filter::default();
    let mut pages_read = HashSet::new();
    for path in &package.spine {
        let page = archive.index_of(path);
        if page.is_some() && !pages_read.insert(page) {
            continue;
        }
        let mut tree = archive.parse(path).map_err(|error| {
            drm::explain_unreadable_page(archive).map_or(error, |reason| anyhow!(reason))
        })?;
        clean::remove_unspoken(&mut tree);
        if clean::remove_gutenberg_notices(&mut tree, &mut gutenberg) {
            chapters = Chapters::default();
        }

        let own_entries = page.and_then(|page| entries_by_page.remove(&page));
        let mut cuts = page::cuts(&tree, &own_entries.unwrap_or_default());
        let is_contents_page = [&package.navigation, &package.contents_page]
            .iter()
            .any(|named| named.as_ref() == Some(path))
            || cuts.iter().any(|cut| is_contents_title(&cut.title));
        let chapter_starts = cuts
            .iter()
            .filter(|cut| !is_contents_title(&cut.title))
            .map(|cut| cut.node);
        clean::remove_contents(&mut tree, is_contents_page, &chapter_starts.collect());

        if !has_contents_list {
            let title = first_heading(&tree, tree.all()).unwrap_or_default();
            cuts.push(Cut { node: 0, title });
        }
        chapters.add_page(&tree, cuts);
    }
    Ok(chapters.finish())
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

fn first_heading(tree: &Tree, within: Range<usize>) -> Option<String> {
    let first = headings(tree).into_iter().next()?;
    within.contains(&first.range.start).then_some(first.text)
}

/// Collects chapters from pages, and drops those that have no words, such as a cover.
#[derive(Default)]
struct Chapters {
    finished: Vec<Chapter>,
    /// The title and the text of the chapter that is being collected.
    title: String,
    text: String,
    has_words: bool,
    /// Whether any entry of the contents list has been reached.
    has_reached_entry: bool,
}

impl Chapters {
    fn add_page(&mut self, tree: &Tree, cuts: Vec<Cut>) {
        let mut start = 0;
        let mut previous_cut = None;
        for cut in cuts {
            self.add_nodes(tree, start..cut.node);
            start = cut.node;
            // A part and its first chapter may start at the same place, and then share a title.
            if previous_cut.replace(cut.node) == Some(cut.node) {
                if self.title != cut.title {
                    self.title += &format!(": {}", cut.title);
                }
                continue;
            }
            // A cover page that only repeats the first entry's title is a part of that entry.
            if self.has_reached_entry || self.title != cut.title {
                self.end_chapter();
            }
            self.has_reached_entry = true;
            self.title = cut.title;
        }
        self.add_nodes(tree, start..tree.nodes.len());
    }

    fn add_nodes(&mut self, tree: &Tree, range: Range<usize>) {
        if !tree.has_words(range.clone()) {
            return;
        }
        if !self.has_words && is_contents_title(&self.title) {
            if is_contents_title(&tree.text(range.clone())) {
                return;
            }
            // The list has been removed, so this is other text that follows it.
            self.title.clear();
        }
        if !self.has_words && self.title.is_empty() {
            self.title = first_heading(tree, range.clone()).unwrap_or_default();
        }
        self.has_words = true;
        // The `div` keeps the last words of a page apart from the first words of the next.
        self.text += &format!("<div>{}</div>", tree.html(range));
    }

    fn end_chapter(&mut self) {
        let text = std::mem::take(&mut self.text);
        if std::mem::take(&mut self.has_words) {
            self.finished.push(Chapter::new(&self.title, text));
        }
    }

    fn finish(mut self) -> Vec<Chapter> {
        self.end_chapter();
        self.finished
    }
}
