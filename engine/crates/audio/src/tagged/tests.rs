//! FFmpeg reads the tags, the chapters and the audio of whole files.

use tempfile::NamedTempFile;

use super::{Cover, FileEncoder, FileFormat, Tags};
use crate::Format;
use crate::test_signals::{snr, voice};
use crate::test_tools::{decoded, has_ffmpeg, probe};

const RATE: u32 = 22_050;
const MP3: FileFormat = FileFormat::Streamable(Format::Mp3);
/// One grey pixel.
const PNG: &[u8] = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x01\0\0\0\x01\x08\0\0\0\0:~\x9bU\
    \0\0\0\nIDATx\x9cch\0\0\0\x82\0\x81w\xcdr\xb6\0\0\0\0IEND\xaeB`\x82";

fn write(mut encoder: FileEncoder, chapters: &[&[f32]]) -> NamedTempFile {
    let mut bytes = Vec::new();
    for samples in chapters {
        bytes.extend(encoder.push(samples).unwrap());
        encoder.end_chapter();
    }
    let ending = encoder.finish().unwrap();
    bytes.extend(ending.tail);
    bytes[..ending.head.len()].copy_from_slice(&ending.head);
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    file
}

fn chapters_of(file: &NamedTempFile) -> Vec<String> {
    let entries = "chapter=start_time,end_time:chapter_tags=title";
    probe(file.path(), &["-show_entries", entries])
}

#[test]
fn a_book_has_its_tags_its_cover_its_chapters_and_its_audio_in_time() {
    if !has_ffmpeg() {
        return;
    }
    let long_title = "é".repeat(200);
    let tags = Tags {
        title: Some("Grüße".into()),
        album: Some("Letters".into()),
        author: Some("李白".into()),
        track: Some((2, 7)),
        cover: Cover::new(PNG.into()),
        is_audiobook: true,
        chapters: vec!["One 🙂".into(), long_title.clone()],
    };
    let samples = voice(RATE, 2 * RATE as usize);
    let (first, second) = samples.split_at(RATE as usize / 2);
    for format in [FileFormat::M4b, FileFormat::M4a, MP3] {
        let encoder = FileEncoder::new(format, RATE, None, tags.clone()).unwrap();
        let file = write(encoder, &[first, second]);
        let entries = "format_tags=title,album,artist,track,genre";
        let found = probe(file.path(), &["-show_entries", entries]);
        let mut found: Vec<_> = found[0].split(',').collect();
        found.sort_unstable();
        assert_eq!(found, ["2/7", "Audiobook", "Grüße", "Letters", "李白"]);
        let options = ["-select_streams", "v", "-show_entries", "stream=width"];
        assert_eq!(probe(file.path(), &options), ["1"]);
        assert_eq!(
            chapters_of(&file),
            [
                "0.000000,0.500000,One 🙂".into(),
                format!("0.500000,2.000000,{long_title}")
            ]
        );
        let heard = decoded(file.path(), RATE);
        assert!(heard.len() - samples.len() < 1024, "{format:?}");
        assert!(snr(&samples, &heard) > 20.0, "{format:?}");
    }
}

#[test]
fn more_chapters_than_one_byte_counts_are_all_there() {
    if !has_ffmpeg() {
        return;
    }
    let tags = Tags {
        chapters: (1..=300).map(|number| number.to_string()).collect(),
        ..Tags::default()
    };
    let samples = voice(8000, 80);
    for format in [FileFormat::M4b, MP3] {
        let encoder = FileEncoder::new(format, 8000, None, tags.clone()).unwrap();
        let chapters = chapters_of(&write(encoder, &[&samples[..]; 300]));
        assert_eq!(chapters.len(), 300);
        assert_eq!(chapters[299], "2.990000,3.000000,300");
    }
}

#[test]
fn true_peaks_stay_under_the_limit_after_resampling_and_encoding() {
    if !has_ffmpeg() {
        return;
    }
    let loud: Vec<f32> = voice(RATE, 30_000).iter().map(|x| 4.0 * x).collect();
    let cases = [
        ("m4b", None),
        ("mp3", None),
        ("opus", None),
        ("wav", Some(8000)),
    ];
    for (name, rate) in cases {
        let format = FileFormat::of_extension(name).unwrap();
        let mut encoder = FileEncoder::new(format, RATE, rate, Tags::default()).unwrap();
        encoder.limit_true_peak(-1.0);
        let oversampled = decoded(write(encoder, &[&loud]).path(), 192_000);
        let peak = oversampled.into_iter().map(f32::abs).fold(0.0, f32::max);
        let decibels = 20.0 * peak.log10();
        assert!((-5.0..=-1.0).contains(&decibels), "{name}: {decibels}");
    }
}
