//! The ID3 tag at the start of an MP3 file. It is version 2.3, which most players read.

use id3::frame::{Chapter, Frame, Picture, PictureType, TableOfContents};
use id3::{Tag, TagLike, Version};

use super::tags::{AUDIOBOOK_GENRE, ChapterMark, CoverFormat, Tags};

/// The offset that tells a player to find a chapter by its time.
const NO_OFFSET: u32 = u32::MAX;
/// A table of contents counts its entries in one byte.
const MAX_TABLE_ENTRIES: usize = 255;

/// The whole tag, or no bytes if there is nothing to say. Its length does not depend on the
/// chapters' times, so it can be written over an earlier tag for the same chapters.
pub fn tag_bytes(tags: &Tags, chapters: &[ChapterMark]) -> Result<Vec<u8>, String> {
    let mut tag = Tag::new();
    if let Some(title) = &tags.title {
        tag.set_title(title);
    }
    if let Some(album) = &tags.album {
        tag.set_album(album);
    }
    if let Some(author) = &tags.author {
        tag.set_artist(author);
        tag.set_album_artist(author);
    }
    if let Some((number, count)) = tags.track {
        tag.set_track(number.into());
        tag.set_total_tracks(count.into());
    }
    if tags.is_audiobook {
        tag.set_genre(AUDIOBOOK_GENRE);
    }
    if let Some(cover) = &tags.cover {
        let media_type = match cover.format {
            CoverFormat::Jpeg => "image/jpeg",
            CoverFormat::Png => "image/png",
        };
        tag.add_frame(Picture {
            mime_type: media_type.into(),
            picture_type: PictureType::CoverFront,
            description: String::new(),
            data: cover.bytes.clone(),
        });
    }
    if !chapters.is_empty() {
        add_chapters(&mut tag, chapters);
    }

    let mut bytes = Vec::new();
    if tag.frames().next().is_some() {
        tag.write_to(&mut bytes, Version::Id3v23)
            .map_err(|error| format!("the tags could not be written: {error}"))?;
    }
    Ok(bytes)
}

fn add_chapters(tag: &mut Tag, chapters: &[ChapterMark]) {
    let mut ids = Vec::new();
    for (index, chapter) in chapters.iter().enumerate() {
        let id = format!("ch{index}");
        tag.add_frame(Chapter {
            element_id: id.clone(),
            start_time: u32::try_from(chapter.start).unwrap_or(u32::MAX),
            end_time: u32::try_from(chapter.end).unwrap_or(u32::MAX),
            start_offset: NO_OFFSET,
            end_offset: NO_OFFSET,
            frames: vec![Frame::text("TIT2", chapter.title)],
        });
        ids.push(id);
    }

    // Chapters that do not fit in one table go into several, which the top table lists.
    if ids.len() > MAX_TABLE_ENTRIES {
        let mut table_ids = Vec::new();
        for (index, entries) in ids.chunks(MAX_TABLE_ENTRIES).enumerate() {
            let id = format!("toc{index}");
            tag.add_frame(table(&id, entries, false));
            table_ids.push(id);
        }
        ids = table_ids;
    }
    tag.add_frame(table("toc", &ids, true));
}

fn table(id: &str, entries: &[String], is_top_level: bool) -> TableOfContents {
    TableOfContents {
        element_id: id.into(),
        top_level: is_top_level,
        ordered: true,
        elements: entries.to_vec(),
        frames: Vec::new(),
    }
}
