//! FFmpeg decodes what the encoders make.

use std::process::Command;

use super::encode_in_chunks;
use crate::test_signals::{snr, tone, voice};
use crate::test_tools::has_ffmpeg;
use crate::{Encoder, Format, pcm16};

/// The usual rates, and an odd one that only some formats take.
const RATES: [u32; 10] = [
    8000, 11_025, 12_000, 16_000, 22_050, 24_000, 32_000, 44_100, 48_000, 12_345,
];
const MIN_AAC_SNR: f64 = 25.0;
/// The samples that come before the signal, where the format cannot tell a decoder to drop them.
const STREAMED_MP3_DELAY: usize = 1057;
const AAC_DELAY: usize = 1024;
const AAC_FRAME_LENGTH: usize = 1024;

struct Input<'a> {
    /// What ffmpeg must be told to read the bytes, with spaces between the arguments.
    options: String,
    bytes: &'a [u8],
}

/// Converts every input in one process, since starting ffmpeg is the slow part.
fn convert(inputs: &[Input], output_format: &str) -> Vec<Vec<u8>> {
    let folder = tempfile::tempdir().unwrap();
    let mut command = Command::new("ffmpeg");
    command.current_dir(&folder);
    command.args(["-nostdin", "-v", "error"]);
    for (index, input) in inputs.iter().enumerate() {
        let name = format!("in{index}");
        std::fs::write(folder.path().join(&name), input.bytes).unwrap();
        command.args(input.options.split_whitespace());
        command.args(["-err_detect", "crccheck+bitstream+buffer", "-i", &name]);
    }
    for index in 0..inputs.len() {
        command.args(format!("-map {index} -f {output_format} out{index}").split_whitespace());
    }
    let output = command.output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    assert!(output.status.success());
    (0..inputs.len())
        .map(|index| std::fs::read(folder.path().join(format!("out{index}"))).unwrap())
        .collect()
}

/// One encoded signal.
struct Case {
    format: Format,
    rate: u32,
    streamed: bool,
    length: usize,
    bytes: Vec<u8>,
}

impl Case {
    /// A file and a stream of the test voice, or nothing if the format does not take the rate.
    fn file_and_stream(format: Format, rate: u32, length: usize) -> Vec<Self> {
        if format.output_rate(rate, Some(rate)).is_err() {
            return Vec::new();
        }
        let input = voice(rate, length);
        let file = Encoder::file(format, rate, Some(rate)).unwrap();
        let stream = Encoder::streamed(format, rate, Some(rate)).unwrap();
        let case = |streamed, bytes| Self {
            format,
            rate,
            streamed,
            length,
            bytes,
        };
        vec![
            case(false, encode_in_chunks(file, &input, usize::MAX)),
            case(true, encode_in_chunks(stream, &input, 700)),
        ]
    }

    fn name(&self) -> String {
        format!(
            "{:?}, {} Hz, {} samples, streamed: {}",
            self.format, self.rate, self.length, self.streamed
        )
    }

    fn input(&self) -> Input<'_> {
        let options = match self.format {
            Format::Pcm => format!("-f s16le -ar {}", self.rate),
            Format::Mulaw | Format::Alaw => format!("-f {} -ar {}", self.format.name(), self.rate),
            Format::Opus => "-f ogg".into(),
            format => format!("-f {}", format.name()),
        };
        Input {
            options,
            bytes: &self.bytes,
        }
    }

    /// Opus is always decoded at 48 kHz.
    fn decoded_rate(&self) -> u32 {
        if self.format == Format::Opus {
            48_000
        } else {
            self.rate
        }
    }

    /// Checks the decoded length, and gives the part that stands for the input.
    fn trim<'a>(&self, decoded: &'a [f32]) -> &'a [f32] {
        let length = self.length * (self.decoded_rate() / self.rate) as usize;
        let delay = match self.format {
            Format::Mp3 if self.streamed => STREAMED_MP3_DELAY,
            Format::Aac => AAC_DELAY,
            _ => 0,
        };
        let padded_length = match self.format {
            Format::Mp3 if self.streamed => {
                let frame_length = if self.rate < 32_000 { 576 } else { 1152 };
                (delay + length)
                    .next_multiple_of(frame_length)
                    .max(2 * frame_length)
            }
            Format::Aac => (delay + length).next_multiple_of(AAC_FRAME_LENGTH),
            _ => length,
        };
        assert_eq!(decoded.len(), padded_length, "{}", self.name());
        &decoded[delay..][..length]
    }
}

fn floats(bytes: &[u8]) -> Vec<f32> {
    let (words, _) = bytes.as_chunks();
    words.iter().copied().map(f32::from_le_bytes).collect()
}

/// The samples of each case, whose lengths have been checked.
fn decode(cases: &[Case]) -> Vec<Vec<f32>> {
    let inputs: Vec<_> = cases.iter().map(Case::input).collect();
    let outputs = convert(&inputs, "f32le");
    cases
        .iter()
        .zip(outputs)
        .map(|(case, bytes)| case.trim(&floats(&bytes)).to_vec())
        .collect()
}

/// The least signal-to-noise ratio in decibels, or `None` for a lossless format.
fn min_snr(format: Format) -> Option<f64> {
    match format {
        Format::Wav | Format::Pcm | Format::Flac => None,
        Format::Mulaw | Format::Alaw | Format::Mp3 => Some(30.0),
        Format::Opus => Some(12.0),
        Format::Aac => Some(MIN_AAC_SNR),
    }
}

#[test]
fn every_format_decodes_to_its_input_at_every_rate() {
    if !has_ffmpeg() {
        return;
    }
    for format in Format::ALL {
        let mut cases = Vec::new();
        for rate in RATES {
            let length = rate as usize * 11 / 10 + 1;
            cases.extend(Case::file_and_stream(format, rate, length));
        }
        assert!(cases.len() >= 8);
        let outputs = decode(&cases);
        for (case, decoded) in cases.iter().zip(&outputs) {
            let input = voice(case.decoded_rate(), decoded.len());
            if let Some(min_snr) = min_snr(format) {
                let snr = snr(&input, decoded);
                assert!(snr > min_snr, "{}: {snr} dB", case.name());
            } else {
                assert!(pcm16(decoded) == pcm16(&input), "{}", case.name());
            }
        }
        if format == Format::Opus {
            for pair in outputs.chunks(2) {
                assert!(pair[0] == pair[1], "the file and the stream differ");
            }
        }
    }
}

#[test]
fn short_inputs_and_whole_frames_keep_their_length() {
    if !has_ffmpeg() {
        return;
    }
    for format in Format::ALL {
        let mut cases = Vec::new();
        for rate in [24_000, 48_000] {
            for length in [0, 1, 100, 324, 325, 480, 576, 1152, 2048, 2049] {
                cases.extend(Case::file_and_stream(format, rate, length));
            }
        }
        let outputs = decode(&cases);
        if format == Format::Flac {
            for (case, decoded) in cases.iter().zip(outputs) {
                assert_eq!(pcm16(&decoded), pcm16(&voice(case.rate, case.length)));
            }
        }
    }
}

#[test]
fn aac_keeps_a_loud_burst_and_a_quiet_voice() {
    if !has_ffmpeg() {
        return;
    }
    let mut bursts = tone(300.0, 24_000, 24_000);
    for (index, sample) in bursts.iter_mut().enumerate() {
        *sample *= if index % 3000 < 2000 { 0.01 } else { 2.0 };
    }
    let mut quiet = voice(24_000, 24_000);
    for sample in &mut quiet {
        *sample /= 300.0;
    }
    for input in [bursts, quiet] {
        let encoder = || Encoder::streamed(Format::Aac, 24_000, None).unwrap();
        let bytes = encode_in_chunks(encoder(), &input, 1024);
        assert!(bytes == encoder().whole(&input).unwrap());
        let case = Case {
            format: Format::Aac,
            rate: 24_000,
            streamed: true,
            length: input.len(),
            bytes,
        };
        let snr = snr(&input, &decode(&[case])[0]);
        assert!(snr > MIN_AAC_SNR, "{snr} dB");
    }
}

#[test]
fn g711_equals_ffmpegs_for_every_level() {
    if !has_ffmpeg() {
        return;
    }
    let levels: Vec<f32> = (i16::MIN..=i16::MAX)
        .map(|level| f32::from(level) / 32768.0)
        .collect();
    for format in [Format::Mulaw, Format::Alaw] {
        let input = Input {
            options: "-f s16le -ar 8000".into(),
            bytes: &pcm16(&levels),
        };
        let expected = convert(&[input], format.name());
        let encoder = Encoder::file(format, 8000, None).unwrap();
        assert!(encoder.whole(&levels).unwrap() == expected[0], "{format:?}");
    }
}
