//! Reads plain text, in which only the wording and the layout show what a line is.

mod contents;
mod headings;
mod line;
mod page_numbers;

use line::Line;

use crate::document::{Chapter, Metadata};
use crate::gutenberg;

pub fn read(text: &str) -> (Vec<Chapter>, Metadata) {
    let (text, metadata) = gutenberg::strip(text);
    let lines = line::lines(&text);
    let lines = without_contents(&lines);
    let lines = without_page_numbers(&lines);

    let headings = headings::find(&lines);
    let mut chapters = Vec::new();
    let first_start = headings
        .first()
        .map_or(lines.len(), |first| first.lines.start);
    if first_start > 0 {
        chapters.push(Chapter::new("", join(&lines[..first_start])));
    }
    let next_starts = headings.iter().skip(1).map(|next| next.lines.start);
    for (heading, end) in headings.iter().zip(next_starts.chain([lines.len()])) {
        let chapter = Chapter::new(&heading.title, join(&lines[heading.lines.end..end]));
        chapters.push(Chapter {
            heading: Some(heading.title.clone()),
            ..chapter
        });
    }
    (chapters, metadata)
}

fn without_contents<'a>(lines: &[Line<'a>]) -> Vec<Line<'a>> {
    let mut kept = Vec::new();
    let mut follows_contents = false;
    for (&(mut line), is_contents) in lines.iter().zip(contents::find(lines)) {
        if follows_contents {
            line.blanks_above = line.blanks_above.max(1);
        }
        if !is_contents {
            kept.push(line);
        }
        follows_contents = is_contents;
    }
    kept
}

/// A sentence that a page number interrupts becomes whole again.
fn without_page_numbers<'a>(lines: &[Line<'a>]) -> Vec<Line<'a>> {
    let are_chapters = page_numbers::could_be_chapters(lines) && !headings::has_labels(lines);
    let is_page_number = page_numbers::find(lines, are_chapters);
    let mut kept = Vec::new();
    for (index, &(mut line)) in lines.iter().enumerate() {
        if is_page_number[index] {
            continue;
        }
        if index > 0 && is_page_number[index - 1] {
            line.blanks_above = line.blanks_above.max(lines[index - 1].blanks_above);
            if page_numbers::interrupts_sentence(lines, index - 1) {
                line.blanks_above = 0;
            }
        }
        kept.push(line);
    }
    kept
}

fn join(lines: &[Line]) -> String {
    let mut text = String::new();
    for line in lines {
        if !text.is_empty() {
            text += &"\n".repeat(1 + line.blanks_above);
        }
        text += line.source;
    }
    text
}
