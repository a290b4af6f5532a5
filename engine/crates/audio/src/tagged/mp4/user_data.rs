//! The `udta` box: iTunes tags, and Nero's list of chapters.

use super::boxes::Boxes;
use crate::tagged::tags::{AUDIOBOOK_GENRE, ChapterMark, CoverFormat, Tags};

// The types of an iTunes tag's value.
const BINARY: u32 = 0;
const UTF_8: u32 = 1;
const JPEG: u32 = 13;
const PNG: u32 = 14;
const INTEGER: u32 = 21;

const AUDIOBOOK_MEDIA_KIND: u8 = 2;
/// Nero's list has one byte for its number of chapters, and one for the length of each title.
const NERO_LIMIT: usize = 255;
const NERO_TICKS_PER_MILLISECOND: u64 = 10_000;

pub fn write(out: &mut Boxes, tags: &Tags, chapters: &[ChapterMark]) {
    out.add(b"udta", |out| {
        out.add_full(b"meta", 0, 0, |out| {
            out.add_handler(b"mdir", b"appl");
            out.add(b"ilst", |out| write_tags(out, tags));
        });
        if !chapters.is_empty() {
            write_nero_chapters(out, &chapters[..chapters.len().min(NERO_LIMIT)]);
        }
    });
}

fn write_tags(out: &mut Boxes, tags: &Tags) {
    let texts = [
        (b"\xa9nam", &tags.title),
        (b"\xa9alb", &tags.album),
        (b"\xa9ART", &tags.author),
        (b"aART", &tags.author),
    ];
    for (name, text) in texts {
        if let Some(text) = text {
            write_tag(out, name, UTF_8, text.as_bytes());
        }
    }
    if let Some((number, count)) = tags.track {
        let fields = [0, number, count, 0].map(u16::to_be_bytes);
        write_tag(out, b"trkn", BINARY, fields.as_flattened());
    }
    if tags.is_audiobook {
        write_tag(out, b"\xa9gen", UTF_8, AUDIOBOOK_GENRE.as_bytes());
        write_tag(out, b"stik", INTEGER, &[AUDIOBOOK_MEDIA_KIND]);
    }
    if let Some(cover) = &tags.cover {
        let value_type = match cover.format {
            CoverFormat::Jpeg => JPEG,
            CoverFormat::Png => PNG,
        };
        write_tag(out, b"covr", value_type, &cover.bytes);
    }
}

fn write_tag(out: &mut Boxes, name: &[u8; 4], value_type: u32, value: &[u8]) {
    out.add(name, |out| {
        out.add(b"data", |out| {
            out.u32(value_type);
            out.u32(0); // For every locale.
            out.raw(value);
        });
    });
}

fn write_nero_chapters(out: &mut Boxes, chapters: &[ChapterMark]) {
    out.add_full(b"chpl", 1, 0, |out| {
        out.zeros(4);
        out.u8(chapters.len() as u8);
        for chapter in chapters {
            let title = &chapter.title[..chapter.title.floor_char_boundary(NERO_LIMIT)];
            out.u64(chapter.start * NERO_TICKS_PER_MILLISECOND);
            out.u8(title.len() as u8);
            out.raw(title.as_bytes());
        }
    });
}
