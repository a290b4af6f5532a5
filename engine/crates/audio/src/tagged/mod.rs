//! Audio files with tags and chapter marks: M4B, M4A and MP3.

mod id3;
mod mp4;
mod tags;
#[cfg(test)]
mod tests;

use mp4::Mp4;
use tags::ChapterMark;
pub use tags::{Cover, Tags};

use crate::encode::{Encoder, Ending, Format};

/// The format of a file on a disk.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FileFormat {
    /// A format that can also be streamed.
    Streamable(Format),
    /// AAC in MP4.
    M4a,
    /// AAC in MP4, under the name that players know as an audiobook.
    M4b,
}

impl FileFormat {
    /// The names of all the formats, which are also their extensions.
    pub fn names() -> Vec<&'static str> {
        [&Format::NAMES[..], &["m4a", "m4b"]].concat()
    }

    /// The format that a name or a file extension stands for, in any case.
    pub fn of_extension(extension: &str) -> Option<Self> {
        match extension.to_ascii_lowercase().as_str() {
            "m4a" => Some(Self::M4a),
            "m4b" => Some(Self::M4b),
            _ => Format::of_extension(extension).map(Self::Streamable),
        }
    }

    /// The format's usual extension, without its dot.
    pub fn extension(self) -> &'static str {
        match self {
            Self::Streamable(format) => format.name(),
            Self::M4a => "m4a",
            Self::M4b => "m4b",
        }
    }

    /// The format of the audio inside the file.
    pub fn codec(self) -> Format {
        match self {
            Self::Streamable(format) => format,
            Self::M4a | Self::M4b => Format::Aac,
        }
    }

    /// Whether [`Tags`] are written in this format.
    pub fn has_tags(self) -> bool {
        matches!(self, Self::Streamable(Format::Mp3) | Self::M4a | Self::M4b)
    }
}

/// Encodes one file, with its tags and chapter marks if the format has them.
pub struct FileEncoder {
    encoder: Encoder,
    container: Container,
    tags: Tags,
    input_rate: u32,
    input_length: u64,
    /// The time at which each finished chapter ended, in milliseconds.
    chapter_ends: Vec<u64>,
    has_given_header: bool,
}

/// What is put around the encoder's bytes.
enum Container {
    None,
    Id3,
    Mp4(Mp4),
}

impl FileEncoder {
    /// Starts a file. The rates and the errors are as for [`Encoder::file`].
    pub fn new(
        format: FileFormat,
        input_rate: u32,
        asked_rate: Option<u32>,
        tags: Tags,
    ) -> Result<Self, String> {
        let container = match format {
            FileFormat::Streamable(Format::Mp3) => Container::Id3,
            FileFormat::Streamable(_) => Container::None,
            FileFormat::M4a => Container::Mp4(Mp4::new(b"M4A ")),
            FileFormat::M4b => Container::Mp4(Mp4::new(b"M4B ")),
        };
        Ok(Self {
            encoder: Encoder::file(format.codec(), input_rate, asked_rate)?,
            container,
            tags,
            input_rate,
            input_length: 0,
            chapter_ends: Vec::new(),
            has_given_header: false,
        })
    }

    /// See [`Encoder::limit_true_peak`].
    pub fn limit_true_peak(&mut self, decibels: f32) {
        self.encoder.limit_true_peak(decibels);
    }

    /// Gives the bytes that are ready, which may be none. The first call gives the header too.
    pub fn push(&mut self, samples: &[f32]) -> Result<Vec<u8>, String> {
        let mut bytes = Vec::new();
        if !self.has_given_header {
            self.has_given_header = true;
            bytes = self.provisional_header()?;
        }
        self.input_length += samples.len() as u64;
        let encoded = self.encoder.push(samples)?;
        match &mut self.container {
            Container::Mp4(mp4) => bytes.extend(mp4.push(&encoded)),
            Container::None | Container::Id3 => bytes.extend(encoded),
        }
        Ok(bytes)
    }

    /// Ends a chapter. The next of [`Tags::chapters`] starts with the next sample.
    pub fn end_chapter(&mut self) {
        self.chapter_ends.push(self.milliseconds());
    }

    /// Ends the file and its last chapter.
    pub fn finish(mut self) -> Result<Ending, String> {
        let mut tail = self.push(&[])?;
        let chapters = chapter_marks(&self.tags, &self.chapter_ends, self.milliseconds());
        let rate = self.encoder.rate();
        let ending = self.encoder.finish()?;
        let head = match self.container {
            Container::None => {
                tail.extend(ending.tail);
                ending.head
            }
            Container::Id3 => {
                tail.extend(ending.tail);
                [id3::tag_bytes(&self.tags, &chapters)?, ending.head].concat()
            }
            Container::Mp4(mut mp4) => {
                tail.extend(mp4.push(&ending.tail));
                let length = (self.input_length * u64::from(rate)).div_ceil(self.input_rate.into());
                let mut index = mp4.finish(rate, length, &self.tags, &chapters);
                index.tail.splice(..0, tail);
                return Ok(index);
            }
        };
        Ok(Ending { tail, head })
    }

    /// A header that is as long as the final one, which overwrites it.
    fn provisional_header(&self) -> Result<Vec<u8>, String> {
        match &self.container {
            Container::None => Ok(Vec::new()),
            Container::Id3 => id3::tag_bytes(&self.tags, &chapter_marks(&self.tags, &[], 0)),
            Container::Mp4(mp4) => Ok(mp4.header(0)),
        }
    }

    fn milliseconds(&self) -> u64 {
        (self.input_length * 1000).div_ceil(self.input_rate.into())
    }
}

/// A mark for each of the titles in `tags`. A chapter that `ends` lacks lasts until `file_end`.
fn chapter_marks<'a>(tags: &'a Tags, ends: &[u64], file_end: u64) -> Vec<ChapterMark<'a>> {
    let mut marks = Vec::new();
    let mut start = 0;
    for (index, title) in tags.chapters.iter().enumerate() {
        let end = ends.get(index).copied().unwrap_or(file_end);
        marks.push(ChapterMark { title, start, end });
        start = end;
    }
    marks
}
