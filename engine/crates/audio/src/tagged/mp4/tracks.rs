//! The `moov` box's header and its tracks: the audio, and QuickTime's track of chapter titles.

use rusty_aac::encode::{FRAME_LEN, audio_specific_config_bytes};

use super::boxes::{Boxes, version_for};
use crate::tagged::tags::ChapterMark;

/// The movie and the chapter track count time in milliseconds.
const MOVIE_TIMESCALE: u32 = 1000;
const AUDIO_TRACK_ID: u32 = 1;
const CHAPTER_TRACK_ID: u32 = 2;
const TRACK_IS_ENABLED: u32 = 1;
const TRACK_IS_IN_MOVIE: u32 = 2;
/// 1.0, with 16 bits after the point.
const NORMAL_RATE: u32 = 0x0001_0000;
/// 1.0, with 8 bits after the point.
const FULL_VOLUME: u16 = 0x0100;
const IDENTITY_MATRIX: [u32; 9] = [0x0001_0000, 0, 0, 0, 0x0001_0000, 0, 0, 0, 0x4000_0000];
/// The code `und`, in three letters of five bits.
const UNDETERMINED_LANGUAGE: u16 = 0x55c4;
/// A decoder gives one frame of samples before those that were encoded.
const DECODER_DELAY: u64 = FRAME_LEN as u64;
/// To seek, a player adds up the sizes of the frames from the start of a chunk.
const FRAMES_PER_CHUNK: usize = 256;

/// AAC frames that lie one after the other in the file.
pub struct AudioTrack<'a> {
    pub rate: u32,
    /// The samples that were encoded, without the decoder's delay and the last frame's padding.
    pub sample_count: u64,
    pub frame_sizes: &'a [u16],
    /// The position of the first frame in the file.
    pub offset: u64,
}

/// Samples that each hold a chapter's title, and lie one after the other in the file.
pub struct ChapterTrack<'a> {
    pub chapters: &'a [ChapterMark<'a>],
    pub sample_sizes: &'a [u16],
    /// The position of the first sample in the file.
    pub offset: u64,
}

pub fn write(out: &mut Boxes, audio: &AudioTrack, chapters: &ChapterTrack) {
    let duration = (audio.sample_count * u64::from(MOVIE_TIMESCALE)).div_ceil(audio.rate.into());
    let has_chapters = !chapters.chapters.is_empty();
    write_movie_header(out, duration);
    out.add(b"trak", |out| {
        write_track_header(out, AUDIO_TRACK_ID, duration);
        write_edit_list(out, duration);
        if has_chapters {
            out.add(b"tref", |out| {
                out.add(b"chap", |out| out.u32(CHAPTER_TRACK_ID));
            });
        }
        out.add(b"mdia", |out| audio.write_media(out));
    });
    if has_chapters {
        out.add(b"trak", |out| {
            write_track_header(out, CHAPTER_TRACK_ID, duration);
            out.add(b"mdia", |out| chapters.write_media(out));
        });
    }
}

impl AudioTrack<'_> {
    fn write_media(&self, out: &mut Boxes) {
        let frame_count = self.frame_sizes.len() as u32;
        write_media_header(out, self.rate, u64::from(frame_count) * FRAME_LEN as u64);
        out.add_handler(b"soun", &[0; 4]);
        out.add(b"minf", |out| {
            out.add_full(b"smhd", 0, 0, |out| out.zeros(4));
            write_data_reference(out);
            out.add(b"stbl", |out| {
                write_sample_description(out, b"mp4a", |out| self.write_codec(out));
                out.add_table(b"stts", &[[frame_count, FRAME_LEN as u32]]);
                write_sample_positions(out, self.frame_sizes, FRAMES_PER_CHUNK, self.offset);
                write_pre_roll(out, frame_count);
            });
        });
    }

    fn write_codec(&self, out: &mut Boxes) {
        out.zeros(8);
        out.u16(1); // Channels.
        out.u16(16); // Bits in a sample.
        out.zeros(4);
        out.u32(self.rate << 16);
        out.add_full(b"esds", 0, 0, |out| out.raw(&self.stream_descriptor()));
    }

    /// The descriptor of an elementary stream, from ISO 14496-1.
    fn stream_descriptor(&self) -> Vec<u8> {
        let largest_frame = self.frame_sizes.iter().copied().max().unwrap_or(0);
        let total_bytes: u64 = self.frame_sizes.iter().copied().map(u64::from).sum();
        let bit_rate = |bytes: u64, frames: usize| {
            (bytes * 8 * u64::from(self.rate) / (frames.max(1) * FRAME_LEN) as u64) as u32
        };

        let mut decoder = Boxes::default();
        decoder.u8(0x40); // MPEG-4 audio.
        decoder.u8(0x15); // An audio stream.
        decoder.u8(0); // The high byte of the size of the decoder's buffer.
        decoder.u16(largest_frame);
        decoder.u32(bit_rate(largest_frame.into(), 1));
        decoder.u32(bit_rate(total_bytes, self.frame_sizes.len()));
        decoder.raw(&descriptor(5, &audio_specific_config_bytes(self.rate, 1)));

        let mut stream = Boxes::default();
        stream.zeros(3); // The stream's id and flags.
        stream.raw(&descriptor(4, &decoder.bytes));
        stream.raw(&descriptor(6, &[2])); // The sync layer that every MP4 file has.
        descriptor(3, &stream.bytes)
    }
}

/// `contents` must be shorter than 128 bytes.
fn descriptor(tag: u8, contents: &[u8]) -> Vec<u8> {
    [&[tag, contents.len() as u8], contents].concat()
}

impl ChapterTrack<'_> {
    fn write_media(&self, out: &mut Boxes) {
        let duration = self.chapters.last().map_or(0, |chapter| chapter.end);
        let lengths: Vec<_> = self
            .chapters
            .iter()
            .map(|chapter| [1, (chapter.end - chapter.start) as u32])
            .collect();
        write_media_header(out, MOVIE_TIMESCALE, duration);
        out.add_handler(b"text", &[0; 4]);
        out.add(b"minf", |out| {
            write_text_media_header(out);
            write_data_reference(out);
            out.add(b"stbl", |out| {
                write_sample_description(out, b"text", write_text_style);
                out.add_table(b"stts", &lengths);
                write_sample_positions(out, self.sample_sizes, 1, self.offset);
            });
        });
    }
}

fn write_movie_header(out: &mut Boxes, duration: u64) {
    let version = version_for(duration);
    out.add_full(b"mvhd", version, 0, |out| {
        write_unknown_dates(out, version);
        out.u32(MOVIE_TIMESCALE);
        out.time(version, duration);
        out.u32(NORMAL_RATE);
        out.u16(FULL_VOLUME);
        out.zeros(10);
        write_identity_matrix(out);
        out.zeros(24);
        out.u32(CHAPTER_TRACK_ID + 1); // The next free id.
    });
}

fn write_track_header(out: &mut Boxes, id: u32, duration: u64) {
    // A player would show an enabled track of text as subtitles.
    let (flags, volume) = match id {
        AUDIO_TRACK_ID => (TRACK_IS_IN_MOVIE | TRACK_IS_ENABLED, FULL_VOLUME),
        _ => (TRACK_IS_IN_MOVIE, 0),
    };
    let version = version_for(duration);
    out.add_full(b"tkhd", version, flags, |out| {
        write_unknown_dates(out, version);
        out.u32(id);
        out.zeros(4);
        out.time(version, duration);
        out.zeros(12); // Reserved bytes, the layer and the alternate group.
        out.u16(volume);
        out.zeros(2);
        write_identity_matrix(out);
        out.zeros(8); // The width and the height.
    });
}

/// Tells a player to skip the decoder's delay and the last frame's padding.
fn write_edit_list(out: &mut Boxes, duration: u64) {
    let version = version_for(duration);
    out.add(b"edts", |out| {
        out.add_full(b"elst", version, 0, |out| {
            out.u32(1);
            out.time(version, duration);
            out.time(version, DECODER_DELAY);
            out.u32(NORMAL_RATE);
        });
    });
}

fn write_media_header(out: &mut Boxes, timescale: u32, duration: u64) {
    let version = version_for(duration);
    out.add_full(b"mdhd", version, 0, |out| {
        write_unknown_dates(out, version);
        out.u32(timescale);
        out.time(version, duration);
        out.u16(UNDETERMINED_LANGUAGE);
        out.zeros(2);
    });
}

/// The dates of creation and modification are left out, so that the same audio gives the same file.
fn write_unknown_dates(out: &mut Boxes, version: u8) {
    out.time(version, 0);
    out.time(version, 0);
}

fn write_identity_matrix(out: &mut Boxes) {
    for number in IDENTITY_MATRIX {
        out.u32(number);
    }
}

/// Says that a track's samples are in this file.
fn write_data_reference(out: &mut Boxes) {
    out.add(b"dinf", |out| {
        out.add_full(b"dref", 0, 0, |out| {
            out.u32(1);
            out.add_full(b"url ", 0, 1, |_| {});
        });
    });
}

fn write_sample_description(out: &mut Boxes, kind: &[u8; 4], fill: impl FnOnce(&mut Boxes)) {
    out.add_full(b"stsd", 0, 0, |out| {
        out.u32(1);
        out.add(kind, |out| {
            out.zeros(6);
            out.u16(1); // The number of the data reference.
            fill(out);
        });
    });
}

/// Writes the size of each sample, groups the samples into chunks, and says where each chunk is.
fn write_sample_positions(out: &mut Boxes, sizes: &[u16], chunk_length: usize, start: u64) {
    let mut runs: Vec<[u32; 3]> = Vec::new();
    let mut offsets = Vec::new();
    let mut offset = start;
    for chunk in sizes.chunks(chunk_length) {
        offsets.push(offset);
        offset += chunk.iter().copied().map(u64::from).sum::<u64>();
        let length = chunk.len() as u32;
        if runs.last().is_none_or(|run| run[1] != length) {
            // A run is its first chunk's number, the length of its chunks, and a description's number.
            runs.push([offsets.len() as u32, length, 1]);
        }
    }

    out.add_table(b"stsc", &runs);
    out.add_full(b"stsz", 0, 0, |out| {
        out.u32(0); // The samples have no common size.
        out.u32(sizes.len() as u32);
        for &size in sizes {
            out.u32(size.into());
        }
    });
    if u32::try_from(offset).is_ok() {
        let rows: Vec<_> = offsets.iter().map(|&offset| [offset as u32]).collect();
        out.add_table(b"stco", &rows);
    } else {
        let halves = |&offset: &u64| [(offset >> 32) as u32, offset as u32];
        out.add_table(b"co64", &Vec::from_iter(offsets.iter().map(halves)));
    }
}

/// Says that each frame needs the frame before it. Without this, Apple's players ignore the edit
/// list's delay and assume that of Apple's own encoder.
fn write_pre_roll(out: &mut Boxes, frame_count: u32) {
    out.add_full(b"sgpd", 1, 0, |out| {
        out.raw(b"roll");
        out.u32(2); // The bytes in an entry.
        out.u32(1); // The number of entries.
        out.raw(&(-1i16).to_be_bytes());
    });
    out.add_full(b"sbgp", 0, 0, |out| {
        out.raw(b"roll");
        out.u32(1); // The number of runs.
        out.u32(frame_count);
        out.u32(1); // The number of the entry that these frames have.
    });
}

/// QuickTime's header for a track of text.
fn write_text_media_header(out: &mut Boxes) {
    out.add(b"gmhd", |out| {
        out.add_full(b"gmin", 0, 0, |out| {
            out.u16(0x40); // The graphics mode "dither copy".
            for _ in 0..3 {
                out.u16(0x8000); // The red, green and blue of that mode.
            }
            out.zeros(4);
        });
        out.add(b"text", write_identity_matrix);
    });
}

/// The style of a track of text. Titles are never drawn with it, but players require one.
fn write_text_style(out: &mut Boxes) {
    const FONT_ID: u16 = 1;
    out.u32(1); // The flag "do not display".
    out.zeros(18); // The justification, the background, the text box and a range of characters.
    out.u16(FONT_ID);
    out.zeros(6); // The font's face, size and colour.
    out.add(b"ftab", |out| {
        out.u16(1);
        out.u16(FONT_ID);
        out.u8(0); // An empty name.
    });
}
