//! MP3 at a constant bit rate. This drives the frame encoder, because from 32 kHz up `rusty_mp3::Mp3Encoder` keeps
//! every frame until the end.

use rusty_mp3::Mp3Encode;
use rusty_mp3::encode::lametag::{self, ENCODER_DELAY, TagInfo, TagStats};
use rusty_mp3::header::FrameHeader;

use super::{Codec, Delivery, Error, kilobits_per_second, whole_frames};
use crate::Ending;

pub struct Mp3 {
    encoder: Mp3Encode,
    header: FrameHeader,
    delivery: Delivery,
    /// Room for the Info tag. A stream has none, since a tag without true lengths misleads decoders.
    unsent_header: Vec<u8>,
    totals: TagStats,
    pending: Vec<f32>,
    length: u64,
}

impl Mp3 {
    pub fn new(rate: u32, delivery: Delivery) -> Result<Self, Error> {
        let header = rusty_mp3::encoder_header(rate, 1, kilobits_per_second(rate))?;
        let mut unsent_header = Vec::new();
        if delivery == Delivery::File {
            // A silent frame, so that a file that was never finished still plays.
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
            length: 0,
        })
    }

    fn frame_length(&self) -> usize {
        self.header.version.samples_per_frame()
    }

    fn encode(&mut self, samples: &[f32]) -> Result<Vec<u8>, Error> {
        let (length, rate) = (self.frame_length(), u64::from(self.header.sample_rate));
        // At some rates the bit rate leaves a fraction of a byte for each frame, which padding bytes make up.
        let fraction = length as u64 * u64::from(self.header.bitrate_kbps) * 125 % rate;
        let mut bytes = std::mem::take(&mut self.unsent_header);
        for frame in whole_frames(&mut self.pending, samples, length).chunks(length) {
            let padding = u64::from(self.totals.frames()) * fraction % rate + fraction >= rate;
            let frame = self.encoder.encode_frame(
                &FrameHeader {
                    padding,
                    ..self.header.clone()
                },
                &[frame],
                None,
            )?;
            self.totals.add_frame(&frame);
            bytes.extend(frame);
        }
        Ok(bytes)
    }
}

impl Codec for Mp3 {
    fn push(&mut self, samples: &[f32]) -> Result<Vec<u8>, Error> {
        self.length += samples.len() as u64;
        self.encode(samples)
    }

    fn finish(&mut self) -> Result<Ending, Error> {
        let frame = self.frame_length();
        let mut delay = ENCODER_DELAY;
        if self.delivery == Delivery::File && self.length < frame as u64 {
            // Without this FFmpeg trims a very short file wrongly.
            let priming = lametag::extra_priming(self.length, frame);
            self.pending.splice(..0, vec![0.0; priming]);
            delay += priming;
        }
        let frames_left =
            lametag::frames_for(self.length, delay, frame) - u64::from(self.totals.frames());
        let tail = self.encode(&vec![
            0.0;
            frames_left as usize * frame - self.pending.len()
        ])?;
        let info = TagInfo {
            vbr: false,
            delay,
            padding: lametag::padding_for(self.length, delay, frame) as usize,
        };
        let head = match self.delivery {
            Delivery::Stream => Vec::new(),
            Delivery::File => {
                lametag::tag_frame(&lametag::tag_header(&self.header), &self.totals, &info)
            }
        };
        Ok(Ending { tail, head })
    }
}
