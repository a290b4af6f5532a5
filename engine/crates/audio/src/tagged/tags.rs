//! What a file says about its audio: a title, an author, a cover and chapters.

/// What a player shows for a file.
#[derive(Clone, Default)]
pub struct Tags {
    /// The title of this file.
    pub title: Option<String>,
    /// The title of the whole work, which players call the album.
    pub album: Option<String>,
    /// Players call the author the artist.
    pub author: Option<String>,
    /// This file's number, from 1, and the number of files in the work.
    pub track: Option<(u16, u16)>,
    /// The picture on the front.
    pub cover: Option<Cover>,
    /// Whether players should file it under audiobooks.
    pub is_audiobook: bool,
    /// The titles of the chapters, in order. With none, the file has no chapter marks.
    pub chapters: Vec<String>,
}

/// A picture in one of the two formats that players show.
#[derive(Clone)]
pub struct Cover {
    pub(super) format: CoverFormat,
    pub(super) bytes: Vec<u8>,
}

#[derive(Clone, Copy)]
pub(super) enum CoverFormat {
    Jpeg,
    Png,
}

impl Cover {
    /// `None` unless `bytes` are a JPEG or PNG file.
    pub fn new(bytes: Vec<u8>) -> Option<Self> {
        let format = if bytes.starts_with(b"\xff\xd8\xff") {
            CoverFormat::Jpeg
        } else if bytes.starts_with(b"\x89PNG") {
            CoverFormat::Png
        } else {
            return None;
        };
        Some(Self { format, bytes })
    }
}

pub(super) const AUDIOBOOK_GENRE: &str = "Audiobook";

/// A chapter and its times, in milliseconds.
pub(super) struct ChapterMark<'a> {
    pub title: &'a str,
    pub start: u64,
    pub end: u64,
}
