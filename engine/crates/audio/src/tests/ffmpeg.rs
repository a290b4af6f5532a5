//! FFmpeg decodes what the encoders make.

use std::process::Command;

use super::{in_chunks, snr, tone, voice};
use crate::{Encoder, Format, pcm16};

const RATES: [u32; 9] = [
    8000, 11_025, 12_000, 16_000, 22_050, 24_000, 32_000, 44_100, 48_000,
];
const AAC_DECIBELS: f32 = 25.0;

fn has_ffmpeg() -> bool {
    let found = Command::new("ffmpeg").arg("-version").output().is_ok();
    if !found {
        assert!(
            std::env::var_os("DESCANT_REQUIRE_TOOLS").is_none(),
            "this test needs ffmpeg"
        );
        eprintln!("skipped: this test needs ffmpeg");
    }
    found
}

/// Converts each input, given with its options. One process does them all, since starting it is the slow part.
fn convert(inputs: &[(String, &[u8])], output_format: &str) -> Vec<Vec<u8>> {
    let folder = tempfile::tempdir().unwrap();
    let mut command = Command::new("ffmpeg");
    command
        .current_dir(&folder)
        .args(["-nostdin", "-v", "error"]);
    for (index, (options, bytes)) in inputs.iter().enumerate() {
        std::fs::write(folder.path().join(format!("in{index}")), bytes).unwrap();
        command.args(
            format!("{options} -err_detect crccheck+bitstream+buffer -i in{index}")
                .split_whitespace(),
        );
    }
    for index in 0..inputs.len() {
        command.args(format!("-map {index} -f {output_format} out{index}").split_whitespace());
    }
    let output = command.output().unwrap();
    assert!(
        output.status.success() && output.stderr.is_empty(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    (0..inputs.len())
        .map(|index| std::fs::read(folder.path().join(format!("out{index}"))).unwrap())
        .collect()
}

struct Case {
    format: Format,
    rate: u32,
    streamed: bool,
    length: usize,
    bytes: Vec<u8>,
}

impl Case {
    /// A file and a stream of the test voice, if the format takes the rate.
    fn both(format: Format, rate: u32, length: usize) -> impl Iterator<Item = Self> {
        [false, true].into_iter().filter_map(move |streamed| {
            let open = if streamed {
                Encoder::streamed
            } else {
                Encoder::file
            };
            let chunk = if streamed { 700 } else { usize::MAX };
            let bytes = in_chunks(
                open(format, rate, Some(rate)).ok()?,
                &voice(rate, length),
                chunk,
            );
            Some(Self {
                format,
                rate,
                streamed,
                length,
                bytes,
            })
        })
    }

    fn name(&self) -> String {
        format!(
            "{:?}, {} Hz, {} samples, streamed: {}",
            self.format, self.rate, self.length, self.streamed
        )
    }

    fn options(&self) -> String {
        match self.format {
            Format::Pcm => format!("-f s16le -ar {}", self.rate),
            Format::Mulaw | Format::Alaw => format!("-f {} -ar {}", self.format.name(), self.rate),
            Format::Opus => "-f ogg".into(),
            format => format!("-f {}", format.name()),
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
        let (delay, frame) = match self.format {
            Format::Mp3 if self.streamed => (1057, if self.rate < 32_000 { 576 } else { 1152 }),
            Format::Aac => (1024, 1024),
            _ => (0, 1),
        };
        let least = if frame > 1 && self.format == Format::Mp3 {
            2 * frame
        } else {
            0
        };
        assert_eq!(
            decoded.len(),
            (delay + length).next_multiple_of(frame).max(least),
            "{}",
            self.name()
        );
        &decoded[delay..][..length]
    }
}

fn floats(bytes: &[u8]) -> Vec<f32> {
    bytes
        .as_chunks()
        .0
        .iter()
        .map(|&bytes| f32::from_le_bytes(bytes))
        .collect()
}

fn decode(cases: &[Case]) -> Vec<Vec<f32>> {
    let inputs: Vec<_> = cases
        .iter()
        .map(|case| (case.options(), &case.bytes[..]))
        .collect();
    let outputs = convert(&inputs, "f32le");
    cases
        .iter()
        .zip(outputs)
        .map(|(case, bytes)| case.trim(&floats(&bytes)).to_vec())
        .collect()
}

#[test]
fn every_format_decodes_to_its_input_at_every_rate() {
    if !has_ffmpeg() {
        return;
    }
    for format in Format::ALL {
        let odd_rate = 12_345;
        let rates = RATES.into_iter().chain([odd_rate]);
        let cases: Vec<_> = rates
            .flat_map(|rate| Case::both(format, rate, rate as usize * 11 / 10 + 1))
            .collect();
        assert!(cases.len() >= 8);
        let decoded = decode(&cases);
        for (case, decoded) in cases.iter().zip(&decoded) {
            let input = voice(case.decoded_rate(), decoded.len());
            let least = match format {
                Format::Wav | Format::Pcm | Format::Flac => {
                    assert!(pcm16(decoded) == pcm16(&input), "{}", case.name());
                    continue;
                }
                Format::Mulaw | Format::Alaw => 30.0,
                Format::Mp3 => 30.0,
                Format::Opus => 12.0,
                Format::Aac => AAC_DECIBELS,
            };
            let snr = snr(&input, decoded);
            assert!(snr > least, "{}: {snr} dB", case.name());
        }
        if format == Format::Opus {
            assert!(
                decoded.chunks(2).all(|pair| pair[0] == pair[1]),
                "the chunks changed the samples"
            );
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
                cases.extend(Case::both(format, rate, length));
            }
        }
        for (case, decoded) in cases.iter().zip(decode(&cases)) {
            if format == Format::Flac {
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
    let burst =
        |(index, sample): (usize, &f32)| sample * if index % 3000 < 2000 { 0.01 } else { 2.0 };
    let loud: Vec<f32> = tone(300.0, 24_000, 24_000)
        .iter()
        .enumerate()
        .map(burst)
        .collect();
    let quiet: Vec<f32> = voice(24_000, 24_000)
        .iter()
        .map(|sample| sample / 300.0)
        .collect();
    for input in [loud, quiet] {
        let bytes = in_chunks(
            Encoder::streamed(Format::Aac, 24_000, None).unwrap(),
            &input,
            1024,
        );
        assert!(
            bytes
                == Encoder::streamed(Format::Aac, 24_000, None)
                    .unwrap()
                    .whole(&input)
                    .unwrap()
        );
        let case = Case {
            format: Format::Aac,
            rate: 24_000,
            streamed: true,
            length: input.len(),
            bytes,
        };
        let snr = snr(&input, &decode(&[case])[0]);
        assert!(snr > AAC_DECIBELS, "{snr} dB");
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
        let expected = convert(
            &[("-f s16le -ar 8000".into(), &pcm16(&levels))],
            format.name(),
        );
        assert!(
            Encoder::file(format, 8000, None)
                .unwrap()
                .whole(&levels)
                .unwrap()
                == expected[0],
            "{format:?}"
        );
    }
}
