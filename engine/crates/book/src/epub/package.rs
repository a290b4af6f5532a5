//! An EPUB's package file, which lists its pages in reading order and describes the book.

use std::collections::HashMap;
use std::io::{Read, Seek};

use anyhow::{Result, ensure};

use super::archive::{Archive, Target, damaged};
use crate::document::{Metadata, non_blank};
use crate::html::tree::{Element, Tree};

const CONTAINER: &str = "META-INF/container.xml";
const NCX_MEDIA_TYPE: &str = "application/x-dtbncx+xml";

/// Every path is the name of an entry of the archive.
pub struct Package {
    /// The pages, in reading order.
    pub spine: Vec<String>,
    /// EPUB 3's contents list.
    pub navigation: Option<String>,
    /// EPUB 2's contents list.
    pub ncx: Option<String>,
    /// The page that shows the contents list to a reader.
    pub contents_page: Option<String>,
    pub cover: Option<String>,
    /// Without its cover.
    pub metadata: Metadata,
}

/// A file that the manifest lists.
struct Item<'a> {
    path: String,
    element: &'a Element,
}

impl Item<'_> {
    fn is_picture(&self) -> bool {
        let media_type = self.element.attribute("media-type").unwrap_or("");
        media_type.starts_with("image/") && !media_type.contains("svg")
    }
}

impl Package {
    pub fn read(archive: &mut Archive<impl Read + Seek>) -> Result<Self> {
        let path = package_path(archive)?;
        let tree = archive.parse(&path)?;
        let mut items = Vec::new();
        for element in tree.named("item") {
            if let Some(path) = linked_path(&path, element, "href")? {
                items.push(Item { path, element });
            }
        }
        let path_where = |is_wanted: fn(&Element) -> bool| {
            let item = items.iter().find(|item| is_wanted(item.element))?;
            Some(item.path.clone())
        };
        let mut references = tree.named("reference");
        let contents_page = match references.find(|found| found.has_word("type", &["toc"])) {
            Some(reference) => linked_path(&path, reference, "href")?,
            None => None,
        };
        Ok(Self {
            spine: spine(&tree, &items)?,
            navigation: path_where(|item| item.has_word("properties", &["nav"])),
            ncx: path_where(|item| item.has_word("media-type", &[NCX_MEDIA_TYPE])),
            contents_page,
            cover: cover(&tree, &items),
            metadata: metadata(&tree),
        })
    }
}

fn package_path(archive: &mut Archive<impl Read + Seek>) -> Result<String> {
    ensure!(
        archive.has(CONTAINER),
        "it is a damaged EPUB, or another kind of zip archive: {CONTAINER} is missing"
    );
    let container = archive.parse(CONTAINER)?;
    let path = match container.named("rootfile").next() {
        Some(root) => linked_path("", root, "full-path")?,
        None => None,
    };
    path.ok_or_else(|| damaged(format!("{CONTAINER} names no package file")))
}

/// The entry that an attribute of `element` leads to from the entry `base`.
fn linked_path(base: &str, element: &Element, attribute: &str) -> Result<Option<String>> {
    let Some(link) = element.attribute(attribute) else {
        return Ok(None);
    };
    Ok(Target::resolve(base, link)?.map(|target| target.path))
}

fn spine(tree: &Tree, items: &[Item]) -> Result<Vec<String>> {
    let by_id: HashMap<_, _> = items
        .iter()
        .map(|item| (item.element.attribute("id"), item))
        .collect();
    let mut pages = Vec::new();
    for reference in tree.named("itemref") {
        let id = reference.attribute("idref").unwrap_or("");
        let item = by_id
            .get(&Some(id))
            .ok_or_else(|| damaged(format!("its reading order names {id:?}, which it lacks")))?;
        if !item.is_picture() {
            pages.push(item.path.clone());
        }
    }
    ensure!(
        tree.named("itemref").next().is_some(),
        damaged("its package file lists no pages")
    );
    Ok(pages)
}

/// EPUB 3 marks the cover in the manifest, and EPUB 2 names it in a `meta`. Many books do neither,
/// but call the picture a cover.
fn cover(tree: &Tree, items: &[Item]) -> Option<String> {
    let pictures = items.iter().filter(|item| item.is_picture());
    let named = tree
        .named("meta")
        .find(|meta| meta.has_word("name", &["cover"]))
        .and_then(|meta| meta.attribute("content"));
    let is_marked = |item: &&Item| item.element.has_word("properties", &["cover-image"]);
    let is_named = |item: &&Item| {
        named.is_some_and(|name| {
            item.element.attribute("id") == Some(name) || item.path.ends_with(name)
        })
    };
    let is_called_cover = |item: &&Item| {
        let file_name = item.path.rsplit('/').next().unwrap_or_default();
        file_name.to_lowercase().starts_with("cover")
    };
    let item = (pictures.clone().find(is_marked))
        .or_else(|| pictures.clone().find(is_named))
        .or_else(|| pictures.clone().find(is_called_cover))?;
    Some(item.path.clone())
}

fn metadata(tree: &Tree) -> Metadata {
    let first = |name| {
        tree.named(name)
            .find_map(|found| non_blank(&tree.text_of(found)))
    };
    // EPUB 3 gives a creator's role in a `meta` that refers to the creator.
    let mut roles = HashMap::new();
    for meta in tree.named("meta") {
        if meta.has_word("property", &["role"])
            && let Some(id) = meta.attribute("refines")
        {
            let is_author: &mut bool = roles.entry(id.trim_start_matches('#')).or_default();
            *is_author |= tree.text_of(meta) == "aut";
        }
    }
    let is_author = |creator: &&Element| match creator.attribute("opf:role") {
        Some(role) => role == "aut",
        None => roles.get(creator.attribute("id").unwrap_or("")) != Some(&false),
    };
    let authors = tree.named("creator").filter(is_author);
    let names: Vec<_> = authors
        .filter_map(|author| non_blank(&tree.text_of(author)))
        .collect();
    Metadata {
        title: first("title"),
        author: non_blank(&names.join(", ")).or_else(|| first("creator")),
        language: first("language"),
        cover: None,
    }
}
