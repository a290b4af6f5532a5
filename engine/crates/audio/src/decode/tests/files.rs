//! The files that the tests decode. `fixtures/README.md` says how to make the stored ones again.

/// A stored file that decodes to exactly the 1.2 s of the sweep.
pub struct Exact {
    pub name: &'static str,
    pub media_type: &'static str,
    pub rate: u32,
    /// The least signal-to-noise ratio, in decibels.
    pub min_snr: f64,
}

const fn exact(name: &'static str, media_type: &'static str, rate: u32, min_snr: f64) -> Exact {
    Exact {
        name,
        media_type,
        rate,
        min_snr,
    }
}

pub const EXACT: [Exact; 12] = [
    exact("sweep.flac", "audio/flac", 8000, 85.0),
    exact("streamed.flac", "audio/flac", 8000, 85.0),
    exact("mulaw.wav", "audio/wav", 8000, 30.0),
    exact("sweep.mp3", "audio/mpeg", 44100, 20.0),
    exact("sweep.m4a", "audio/mp4", 44100, 20.0),
    exact("sweep.ogg", "audio/ogg", 44100, 25.0),
    exact("one-page.ogg", "audio/ogg", 44100, 25.0),
    exact("sweep.opus", "audio/ogg", 48000, 20.0),
    // The encoder's speech mode shifts the phase: libopus decodes this file at 7.8 dB too.
    exact("speech.opus", "audio/ogg", 48000, 7.5),
    // The encoder has few bits for three channels, so libopus does no better with this file.
    exact("surround.opus", "audio/ogg", 48000, 9.0),
    exact("opus.mp4", "audio/mp4", 48000, 20.0),
    exact("sweep.webm", "audio/webm", 48000, 20.0),
];

/// The stored files that do not state their encoder's delay, each with that delay in samples.
pub const DELAYED: [(&str, usize); 3] = [
    ("untagged.mp3", 1105),
    ("sweep.aac", 1024),
    ("fragmented.m4a", 1024),
];

pub fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/fixtures/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

pub const INTEGER: u16 = 1;
pub const FLOAT: u16 = 3;

/// The header of a WAV file that a test makes.
pub struct Wav {
    pub encoding: u16,
    pub bits: u16,
    pub channels: u16,
    pub rate: u32,
    pub extensible: bool,
}

impl Wav {
    /// One channel at 8 kHz.
    pub fn mono(encoding: u16, bits: u16) -> Self {
        Self {
            encoding,
            bits,
            channels: 1,
            rate: 8000,
            extensible: false,
        }
    }

    /// A whole file, which has a chunk of odd size before its samples.
    pub fn with_data(&self, data: &[u8]) -> Vec<u8> {
        let mut body = b"WAVE".to_vec();
        body.extend(chunk(b"fmt ", &self.format()));
        body.extend(chunk(b"junk", b"odd"));
        body.extend(chunk(b"data", data));
        chunk(b"RIFF", &body)
    }

    fn format(&self) -> Vec<u8> {
        let tag = if self.extensible {
            0xFFFE
        } else {
            self.encoding
        };
        let frame_bytes = self.channels * self.bits / 8;
        let mut format = Vec::new();
        format.extend(tag.to_le_bytes());
        format.extend(self.channels.to_le_bytes());
        format.extend(self.rate.to_le_bytes());
        format.extend((self.rate * u32::from(frame_bytes)).to_le_bytes());
        format.extend(frame_bytes.to_le_bytes());
        format.extend(self.bits.to_le_bytes());
        if self.extensible {
            let extension_bytes = 22u16;
            let channel_mask = 0u32;
            format.extend(extension_bytes.to_le_bytes());
            format.extend(self.bits.to_le_bytes());
            format.extend(channel_mask.to_le_bytes());
            // The GUID of an encoding is its tag and then these fixed bytes.
            format.extend(self.encoding.to_le_bytes());
            format.extend(b"\0\0\0\0\x10\0\x80\0\0\xAA\0\x38\x9B\x71");
        }
        format
    }
}

fn chunk(name: &[u8; 4], body: &[u8]) -> Vec<u8> {
    let mut chunk = name.to_vec();
    chunk.extend((body.len() as u32).to_le_bytes());
    chunk.extend(body);
    chunk.resize(chunk.len().next_multiple_of(2), 0);
    chunk
}
