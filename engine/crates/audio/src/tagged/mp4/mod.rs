//! Puts AAC into an MP4 file, which is what M4A and M4B files are.
//!
//! The audio is written as it comes, and the `moov` box that indexes it follows at the end. Only
//! the size of each frame stays in memory. Times and offsets get 64 bits where they need them.

mod boxes;
mod tracks;
mod user_data;

use boxes::Boxes;
use tracks::{AudioTrack, ChapterTrack};

use super::tags::{ChapterMark, Tags};
use crate::encode::{Ending, adts_payloads};

/// The size that says that a box's real size follows its kind, in 64 bits.
const LARGE_SIZE: u32 = 1;
const BOX_HEADER_BYTES: u64 = 8;
/// The longest title in the chapter track, in bytes.
const MAX_TITLE_BYTES: usize = 1024;
/// The number that QuickTime has for UTF-8.
const UTF_8_ENCODING: u32 = 0x100;

pub struct Mp4 {
    brand: &'static [u8; 4],
    frame_sizes: Vec<u16>,
    audio_bytes: u64,
}

impl Mp4 {
    /// `brand` says what kind of MP4 file this is.
    pub fn new(brand: &'static [u8; 4]) -> Self {
        Self {
            brand,
            frame_sizes: Vec::new(),
            audio_bytes: 0,
        }
    }

    /// The start of a file with this many bytes of samples. Its own length is always the same.
    pub fn header(&self, data_bytes: u64) -> Vec<u8> {
        let mut out = Boxes::default();
        out.add(b"ftyp", |out| {
            out.raw(self.brand);
            out.u32(0); // The brand's version.
            out.raw(self.brand);
            out.raw(b"mp42isom");
        });
        if let Ok(size) = u32::try_from(BOX_HEADER_BYTES + data_bytes) {
            // This empty box takes up the room that a 64-bit size would need.
            out.add(b"free", |_| {});
            out.u32(size);
            out.raw(b"mdat");
        } else {
            out.u32(LARGE_SIZE);
            out.raw(b"mdat");
            out.u64(2 * BOX_HEADER_BYTES + data_bytes);
        }
        out.bytes
    }

    /// Takes whole ADTS frames, and gives the bytes that the file has for them.
    pub fn push(&mut self, adts: &[u8]) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(adts.len());
        for frame in adts_payloads(adts) {
            self.frame_sizes.push(frame.len() as u16);
            bytes.extend_from_slice(frame);
        }
        self.audio_bytes += bytes.len() as u64;
        bytes
    }

    /// Ends a file whose frames hold `sample_count` samples at `rate`.
    pub fn finish(
        self,
        rate: u32,
        sample_count: u64,
        tags: &Tags,
        chapters: &[ChapterMark],
    ) -> Ending {
        let mut out = Boxes::default();
        let mut title_sizes = Vec::new();
        for chapter in chapters {
            let sample = title_sample(chapter.title);
            title_sizes.push(sample.len() as u16);
            out.raw(&sample);
        }
        let head = self.header(self.audio_bytes + out.bytes.len() as u64);

        let audio = AudioTrack {
            rate,
            sample_count,
            frame_sizes: &self.frame_sizes,
            offset: head.len() as u64,
        };
        let chapter_track = ChapterTrack {
            chapters,
            sample_sizes: &title_sizes,
            offset: audio.offset + self.audio_bytes,
        };
        out.add(b"moov", |out| {
            tracks::write(out, &audio, &chapter_track);
            user_data::write(out, tags, chapters);
        });
        Ending {
            tail: out.bytes,
            head,
        }
    }
}

fn title_sample(title: &str) -> Vec<u8> {
    let title = &title[..title.floor_char_boundary(MAX_TITLE_BYTES)];
    let mut out = Boxes::default();
    out.u16(title.len() as u16);
    out.raw(title.as_bytes());
    out.add(b"encd", |out| out.u32(UTF_8_ENCODING));
    out.bytes
}

#[cfg(all(test, unix))]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;
    use crate::test_tools::{has_ffmpeg, probe};

    /// The audio is a hole in a sparse file, since only the index is under test.
    #[test]
    fn a_file_of_over_four_billion_samples_and_bytes_is_indexed_rightly() {
        if !has_ffmpeg() {
            return;
        }
        const FRAMES: u64 = 4_500_000;
        const FRAME_BYTES: u16 = 1000;
        let mut mp4 = Mp4::new(b"M4B ");
        mp4.frame_sizes = vec![FRAME_BYTES; FRAMES as usize];
        mp4.audio_bytes = FRAMES * u64::from(FRAME_BYTES);
        let audio_end = mp4.header(0).len() as u64 + mp4.audio_bytes;
        let chapters = [("First", 0, 95_000_000), ("Last", 95_000_000, 95_999_000)]
            .map(|(title, start, end)| ChapterMark { title, start, end });
        let ending = mp4.finish(48_000, 95_999 * 48_000, &Tags::default(), &chapters);
        let file = tempfile::NamedTempFile::new().unwrap();
        file.as_file().write_all_at(&ending.head, 0).unwrap();
        file.as_file()
            .write_all_at(&ending.tail, audio_end)
            .unwrap();

        let entries = "format=duration:chapter=start_time:chapter_tags=title";
        assert_eq!(
            probe(
                file.path(),
                &["-nofind_stream_info", "-show_entries", entries]
            )[..2],
            ["0.000000,First", "95000.000000,Last"]
        );
        let options = "-nofind_stream_info -select_streams a -read_intervals 95990%+#1 \
            -show_entries packet=pts,pos:stream=duration";
        let lines = probe(file.path(), &Vec::from_iter(options.split_whitespace()));
        let (time, position) = lines[0].split_once(',').unwrap();
        let frame = time.parse::<u64>().unwrap() / 1024 + 1;
        assert!(frame > 4_499_000, "{lines:?}");
        let expected = ending.head.len() as u64 + frame * u64::from(FRAME_BYTES);
        assert_eq!(position, expected.to_string());
        assert_eq!(lines[1], "95999.000000");
    }
}
