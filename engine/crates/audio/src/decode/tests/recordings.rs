//! A recording that is read in pieces gives what a clip does, and its faults show when it is opened.

use std::process::Command;

use super::files::{DELAYED, EXACT, INTEGER, Wav, fixture};
use crate::decode::{FileBytes, PcmLayout, RecordingReader, SampleType, decode, resample};
use crate::test_signals::{snr, sweep};

const RATE: u32 = 16_000;

fn open(file: &[u8], max_seconds: f32) -> Result<RecordingReader, String> {
    RecordingReader::of_file(FileBytes::new(file.to_vec()), RATE, max_seconds)
}

fn read_pieces(mut reader: RecordingReader, seconds: f64) -> Vec<Vec<f32>> {
    let mut pieces = Vec::new();
    while !reader.has_ended() {
        pieces.push(reader.read(seconds).unwrap());
    }
    pieces
}

fn read_all(file: &[u8]) -> Vec<f32> {
    read_pieces(open(file, 30.0).unwrap(), 0.3).concat()
}

fn every_fixture() -> Vec<&'static str> {
    let mut names = vec!["stereo.webm"];
    names.extend(EXACT.map(|file| file.name));
    names.extend(DELAYED.map(|(name, _)| name));
    names
}

#[test]
fn pieces_of_any_length_join_into_the_whole_clip() {
    for name in every_fixture() {
        let file = fixture(name);
        let clip = decode(&file, 1.2).unwrap();
        let expected = resample(&clip.samples, clip.rate, RATE).unwrap();
        for seconds in [0.001, 0.25, 10.0] {
            let reader = open(&file, 1.2).expect(name);
            assert!((reader.seconds() - 1.2).abs() < 0.1, "{name}");
            assert!(read_pieces(reader, seconds).concat() == expected, "{name}");
        }
    }
}

#[test]
fn a_piece_is_about_as_long_as_was_asked() {
    let minute = Wav::mono(INTEGER, 16).with_data(&vec![1; 60 * 8000 * 2]);
    let pieces = read_pieces(open(&minute, 60.0).unwrap(), 5.0);
    assert!(pieces.iter().all(|piece| piece.len() < 6 * RATE as usize));
    assert_eq!(pieces.concat().len(), 60 * RATE as usize);
}

#[test]
fn a_long_or_cut_file_is_refused_before_any_of_it_is_decoded() {
    for name in every_fixture() {
        let file = fixture(name);
        let error = open(&file, 1.0).err().expect(name);
        assert_eq!(error, "is longer than the limit of 1 s", "{name}");
        // These files declare no length, so nothing shows that they were cut.
        if ["streamed.flac", "untagged.mp3"].contains(&name) {
            continue;
        }
        let error = open(&file[..file.len() * 9 / 10], 30.0).err().expect(name);
        assert!(error.starts_with("is cut short"), "{name}: {error}");
    }
    let no_samples = Wav::mono(INTEGER, 16).with_data(&[]);
    assert!(open(&no_samples, 1.0).is_err_and(|error| error.starts_with("is empty")));
}

#[test]
fn a_flac_header_that_was_written_to_a_pipe_may_overstate_the_length() {
    const LENGTH_FIELD: std::ops::Range<usize> = 22..26;
    let mut file = fixture("streamed.flac");
    let expected = read_all(&file);
    file[LENGTH_FIELD].copy_from_slice(&0x3FFF_FFFF_u32.to_be_bytes());
    assert!(read_all(&file) == expected);
    let cut = open(&file[..file.len() - 100], 30.0);
    assert!(cut.is_err_and(|error| error.starts_with("is cut short")));
}

#[test]
fn a_slice_of_a_browsers_recording_may_end_after_a_blocks_id() {
    let mut file = fixture("sweep.webm");
    let expected = read_all(&file);
    file.push(0xA3);
    assert!(read_all(&file) == expected);
}

#[test]
fn bare_samples_are_mixed_down_and_a_last_partial_frame_is_left_out() {
    let layout = PcmLayout {
        rate: RATE,
        channels: 2,
        sample_type: SampleType::I8,
    };
    let bytes = FileBytes::new([64, 0, 128, 128, 7]);
    let reader = RecordingReader::of_pcm(bytes, layout, RATE, 1.0).unwrap();
    assert_eq!(read_pieces(reader, 1.0).concat(), [0.25, -1.0]);
}

/// Has ffmpeg write the sweep. A file has a video track before its sound, and a pipe has no video.
fn made_by_ffmpeg(options: &str, is_piped: bool) -> Option<Vec<u8>> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("out");
    let mut command = Command::new("ffmpeg");
    command.args(["-nostdin", "-v", "error"]);
    if !is_piped {
        command.args(["-f", "lavfi", "-i", "testsrc=size=64x48:rate=10:d=1.2"]);
    }
    let sound = "aevalsrc=0.5*sin(2*PI*(200*t+500*t*t)):s=48000,atrim=end=1.2";
    command.args(["-f", "lavfi", "-i", sound]);
    command.args(options.split(' '));
    if is_piped {
        command.arg("-");
    } else {
        command.arg(&path);
    }
    let Ok(output) = command.output() else {
        let is_required = std::env::var_os("DESCANT_REQUIRE_TOOLS").is_some();
        assert!(!is_required, "ffmpeg is not installed");
        return None;
    };
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{options}: {errors}");
    if is_piped {
        return Some(output.stdout);
    }
    Some(std::fs::read(path).unwrap())
}

#[track_caller]
fn assert_holds_the_sweep(file: &[u8], options: &str) {
    let reader = open(file, 30.0).expect(options);
    // A muxer may stretch the first packet of sound over the video codec's delay.
    assert!((1.1..1.5).contains(&reader.seconds()), "{options}");
    let samples = read_pieces(reader, 0.3).concat();
    let expected = sweep(RATE);
    assert!(samples.len().abs_diff(expected.len()) < 1600, "{options}");
    // Some containers do not state their codec's delay, which is under 30 ms.
    let middle = &expected[1600..4800];
    let is_found = (0..480).any(|delay| snr(middle, &samples[1600 + delay..][..3200]) > 10.0);
    assert!(is_found, "{options}");
}

#[test]
fn a_videos_sound_is_read() {
    for options in [
        "-c:v mpeg4 -c:a aac -f mp4",
        "-c:v libx264 -c:a aac -movflags frag_keyframe+empty_moov -f mp4",
        "-c:v libx264 -c:a aac -f mov",
        "-c:v mjpeg -c:a pcm_s16le -f mov",
        "-c:v libvpx -c:a libopus -f webm",
        "-c:v libvpx -c:a libvorbis -f webm",
        "-c:v libx264 -c:a aac -f matroska",
        "-c:v mpeg4 -c:a libmp3lame -f matroska",
        "-c:v mpeg4 -c:a flac -f matroska",
    ] {
        if let Some(file) = made_by_ffmpeg(options, false) {
            assert_holds_the_sweep(&file, options);
        }
    }
}

#[test]
fn a_video_with_no_sound_that_can_be_decoded_is_explained() {
    for (options, words) in [
        ("-c:v mpeg4 -an -f mp4", "no audio track"),
        ("-c:v mpeg4 -c:a ac3 -f matroska", "codec"),
    ] {
        if let Some(file) = made_by_ffmpeg(options, false) {
            let error = open(&file, 30.0).err().expect(options);
            assert!(error.contains(words), "{options}: {error}");
        }
    }
}

#[test]
fn a_file_that_was_written_to_a_pipe_is_not_cut() {
    for options in [
        "-f wav",
        "-c:a pcm_mulaw -f wav",
        "-f mp3",
        "-f adts",
        "-c:a libvorbis -f ogg",
        "-c:a flac -f ogg",
        "-c:a aac -f matroska",
    ] {
        if let Some(file) = made_by_ffmpeg(options, true) {
            assert_holds_the_sweep(&file, options);
        }
    }
}
