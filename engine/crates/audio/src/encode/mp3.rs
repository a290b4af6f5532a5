//! MP3 at a constant bit rate.
//!
//! This module drives `rusty_mp3`'s frame encoder, because from 32 kHz up `rusty_mp3::Mp3Encoder`
//! keeps every frame until the end.

use rusty_mp3::Mp3Encode;
use rusty_mp3::encode::lametag::{self, ENCODER_DELAY, TagInfo, TagStats};
use rusty_mp3::header::FrameHeader;

use super::codec::{
    BYTES_PER_KILOBIT, Codec, Delivery, Ending, Error, kilobits_per_second, take_whole_frames,
};

pub struct Mp3 {
    encoder: Mp3Encode,
    header: FrameHeader,
    delivery: Delivery,
    /// Room for the Info tag. A stream has none, since a tag without true lengths misleads
    /// decoders.
    unsent_header: Vec<u8>,
    totals: TagStats,
    pending: Vec<f32>,
    input_length: u64,
}

impl Mp3 {
    pub fn new(rate: u32, delivery: Delivery) -> Result<Self, Error> {
        let header = rusty_mp3::encoder_header(rate, 1, kilobits_per_second(rate))?;
        let mut unsent_header = Vec::new();
        if delivery == Delivery::File {
            // The room is a silent frame, so that a file that was never finished still plays.
            let tag_header = lametag::tag_header(&header);
            unsent_header.extend(tag_header.to_bytes());
            unsent_header.resize(tag_header.frame_size(), 0);
        }
        let totals = TagStats::new(unsent_header.len());
        Ok(Self {
            encoder: Mp3Encode::default(),
            header,
            delivery,
            unsent_header,
            totals,
            pending: Vec::new(),
            input_length: 0,
        })
    }

    fn frame_length(&self) -> usize {
        self.header.version.samples_per_frame()
    }

    /// At some sample rates the bit rate leaves a fraction of a byte for each frame. A frame gets a
    /// padding byte when those fractions add up to a whole one.
    fn next_frame_is_padded(&self) -> bool {
        let rate = u64::from(self.header.sample_rate);
        let bytes_per_second = u64::from(self.header.bitrate_kbps) * u64::from(BYTES_PER_KILOBIT);
        // Both fractions are in units of `1 / rate` bytes.
        let fraction_per_frame = self.frame_length() as u64 * bytes_per_second % rate;
        let fraction_so_far = u64::from(self.totals.frames()) * fraction_per_frame % rate;
        fraction_so_far + fraction_per_frame >= rate
    }

    fn encode(&mut self, samples: &[f32]) -> Result<Vec<u8>, Error> {
        let frame_length = self.frame_length();
        let frames = take_whole_frames(&mut self.pending, samples, frame_length);
        let mut bytes = std::mem::take(&mut self.unsent_header);
        for frame in frames.chunks(frame_length) {
            let header = FrameHeader {
                padding: self.next_frame_is_padded(),
                ..self.header.clone()
            };
            let encoded = self.encoder.encode_frame(&header, &[frame], None)?;
            self.totals.add_frame(&encoded);
            bytes.extend(encoded);
        }
        Ok(bytes)
    }

    fn info_tag(&self, delay: usize) -> Vec<u8> {
        let padding = lametag::padding_for(self.input_length, delay, self.frame_length());
        let info = TagInfo {
            vbr: false,
            delay,
            padding: padding as usize,
        };
        lametag::tag_frame(&lametag::tag_header(&self.header), &self.totals, &info)
    }
}

impl Codec for Mp3 {
    fn push(&mut self, samples: &[f32]) -> Result<Vec<u8>, Error> {
        self.input_length += samples.len() as u64;
        self.encode(samples)
    }

    fn finish(&mut self) -> Result<Ending, Error> {
        let frame_length = self.frame_length();
        let mut delay = ENCODER_DELAY;
        if self.delivery == Delivery::File && self.input_length < frame_length as u64 {
            // Without this leading silence, FFmpeg trims a very short file wrongly.
            let priming = lametag::extra_priming(self.input_length, frame_length);
            self.pending.splice(..0, vec![0.0; priming]);
            delay += priming;
        }
        let total_frames = lametag::frames_for(self.input_length, delay, frame_length);
        let frames_left = total_frames - u64::from(self.totals.frames());
        let silence = vec![0.0; frames_left as usize * frame_length - self.pending.len()];
        let tail = self.encode(&silence)?;
        let head = match self.delivery {
            Delivery::Stream => Vec::new(),
            Delivery::File => self.info_tag(delay),
        };
        Ok(Ending { tail, head })
    }
}
