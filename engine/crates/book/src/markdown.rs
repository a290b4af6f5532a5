//! Reads Markdown, whose headings start its chapters.

use std::ops::Range;

use pulldown_cmark::{Event, Options, Parser, Tag};
use saphyr_parser::Event as Yaml;

use crate::document::{Chapter, Metadata, letter_count, non_blank, one_line};
use crate::gutenberg;
use crate::headings::{chapter_level, is_contents_title, is_title_of, with_title};

const OPTIONS: Options = Options::ENABLE_YAML_STYLE_METADATA_BLOCKS
    .union(Options::ENABLE_HEADING_ATTRIBUTES)
    .union(Options::ENABLE_OLD_FOOTNOTES)
    .union(Options::ENABLE_STRIKETHROUGH);
/// What tools replace with a contents list.
const CONTENTS_PLACEHOLDERS: [&str; 3] = ["[toc]", "[[toc]]", "[[_toc_]]"];

/// A block that is inside no other.
struct Block {
    kind: Kind,
    range: Range<usize>,
    /// Its words, without markup.
    text: String,
    /// The letters of its links to other places in the document.
    linked_letters: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    FrontMatter,
    Heading(usize),
    List,
    Other,
}

pub fn read(text: &str) -> (Vec<Chapter>, Metadata) {
    let (text, mut metadata) = gutenberg::strip(text);
    let mut blocks = blocks(&text);
    let mut start = 0;
    if let Some(first) = blocks.first()
        && first.kind == Kind::FrontMatter
    {
        metadata = front_matter(&first.text);
        start = first.range.end;
        blocks.remove(0);
    }
    let is_contents = contents_blocks(&blocks);
    let mut headings = Vec::new();
    for (block, is_contents) in blocks.iter().zip(&is_contents) {
        if let (Kind::Heading(level), false) = (block.kind, is_contents) {
            headings.push((level, block.text.as_str()));
        }
    }
    let deepest_level = chapter_level(headings.iter().copied());
    if let [(top, title), others @ ..] = headings.as_slice()
        && others.iter().all(|(level, _)| level > top)
    {
        metadata.title = metadata.title.or_else(|| non_blank(title));
    }

    let mut chapters = vec![Chapter::default()];
    let mut follows_heading = false;
    for (block, is_contents) in blocks.iter().zip(is_contents) {
        let chapter = chapters.last_mut().expect("there is a first chapter");
        chapter.text += &text[start..block.range.start];
        start = block.range.start;
        let is_heading = matches!(block.kind, Kind::Heading(level) if Some(level) <= deepest_level);
        if is_contents {
            start = block.range.end;
        } else if is_heading && follows_heading && is_title_of(&chapter.title, &block.text) {
            chapter.title = with_title(&chapter.title, &one_line(&block.text));
        } else if is_heading {
            chapters.push(Chapter::new(&block.text, String::new()));
        }
        follows_heading = is_heading;
    }
    chapters.last_mut().expect("there is a first chapter").text += &text[start..];
    chapters.retain(|chapter| !chapter.text.trim().is_empty());
    (chapters, metadata)
}

fn blocks(text: &str) -> Vec<Block> {
    let mut blocks: Vec<Block> = Vec::new();
    let mut link_end = 0;
    for (event, range) in Parser::new_ext(text, OPTIONS).into_offset_iter() {
        let Some(block) = blocks
            .last_mut()
            .filter(|last| range.start < last.range.end)
        else {
            let kind = match event {
                Event::Start(Tag::MetadataBlock(_)) => Kind::FrontMatter,
                Event::Start(Tag::Heading { level, .. }) => Kind::Heading(level as usize),
                Event::Start(Tag::List(_)) => Kind::List,
                _ => Kind::Other,
            };
            blocks.push(Block {
                kind,
                range,
                text: String::new(),
                linked_letters: 0,
            });
            continue;
        };
        match event {
            Event::Start(Tag::Link { dest_url, .. }) if dest_url.starts_with('#') => {
                link_end = range.end;
            }
            Event::Text(words) | Event::Code(words) => {
                block.text += &words;
                if range.start < link_end {
                    block.linked_letters += letter_count(&words);
                }
            }
            Event::SoftBreak | Event::HardBreak => block.text.push(' '),
            _ => {}
        }
    }
    blocks
}

/// For each block, whether it is a contents list or the title of one.
fn contents_blocks(blocks: &[Block]) -> Vec<bool> {
    let mut is_contents = vec![false; blocks.len()];
    for (index, block) in blocks.iter().enumerate() {
        let title = index
            .checked_sub(1)
            .filter(|&above| is_contents_title(&blocks[above].text));
        let is_links =
            block.linked_letters > 0 && 10 * block.linked_letters >= 9 * letter_count(&block.text);
        let is_list = block.kind == Kind::List;
        let is_placeholder = CONTENTS_PLACEHOLDERS.contains(&&*block.text.to_lowercase());
        let is_entries = match title {
            Some(_) => is_list || (is_links && block.kind == Kind::Other),
            None => is_list && is_links,
        };
        if is_entries || is_placeholder {
            is_contents[title.unwrap_or(index)..=index].fill(true);
        }
    }
    is_contents
}

/// Reads the fields that Pandoc and static site generators use. Faulty YAML gives those before the
/// fault.
fn front_matter(yaml: &str) -> Metadata {
    let mut fields: Vec<(String, Vec<String>)> = Vec::new();
    // The open mappings and lists. A mapping has `true` while its next node is a key.
    let mut open: Vec<Option<bool>> = Vec::new();
    let mut inner_key = String::new();
    for (event, _) in saphyr_parser::Parser::new_from_str(yaml).map_while(Result::ok) {
        let is_key = open.last() == Some(&Some(true));
        match &event {
            Yaml::MappingStart(..) => open.push(Some(true)),
            Yaml::SequenceStart(..) => open.push(None),
            Yaml::MappingEnd | Yaml::SequenceEnd => drop(open.pop()),
            Yaml::Scalar(key, ..) if is_key && open.len() == 1 => {
                fields.push((key.to_lowercase(), Vec::new()));
                inner_key.clear();
            }
            Yaml::Scalar(key, ..) if is_key => inner_key = key.to_string(),
            Yaml::Scalar(value, ..) if matches!(inner_key.as_str(), "" | "name" | "text") => {
                if let Some((_, values)) = fields.last_mut() {
                    values.push(one_line(value));
                }
            }
            _ => {}
        }
        let ends_node = matches!(
            event,
            Yaml::Scalar(..) | Yaml::Alias(_) | Yaml::MappingEnd | Yaml::SequenceEnd
        );
        if ends_node && let Some(Some(expects_key)) = open.last_mut() {
            *expects_key = !*expects_key;
        }
    }
    let field = |names: &[&str]| {
        let (_, values) = fields.iter().find(|(name, _)| names.contains(&&**name))?;
        non_blank(&values.join(", "))
    };
    Metadata {
        title: field(&["title"]),
        author: field(&["author", "authors", "creator"]),
        language: field(&["lang", "language"]),
        cover: None,
    }
}
