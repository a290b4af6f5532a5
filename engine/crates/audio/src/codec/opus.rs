//! Opus in Ogg (RFC 7845).

use ogg::{PacketWriteEndInfo, PacketWriter};
use opus_rs::{Application, OpusEncoder};

use super::{Codec, Delivery, Error, whole_frames};
use crate::Ending;

/// Ogg positions count at this rate, whatever the encoder's.
const CLOCK: u32 = 48_000;
const FRAME_TICKS: u64 = 960;
/// The encoder's delay of 2.5 ms, which decoders drop.
const PRE_SKIP: u16 = 120;
const LARGEST_PACKET: usize = 1276;
/// Fixed, so that the same samples give the same bytes.
const SERIAL: u32 = 1;
const VENDOR: &[u8] = b"Descant";

pub struct Opus {
    encoder: OpusEncoder,
    pages: PacketWriter<'static, Vec<u8>>,
    ticks_per_sample: u64,
    pending: Vec<f32>,
    encoded_ticks: u64,
    page_ticks: u64,
}

impl Opus {
    pub fn new(rate: u32, delivery: Delivery) -> Result<Self, Error> {
        // This is CELT alone, which is faster than SILK and has the same delay at every rate.
        let mut encoder = OpusEncoder::new(rate as i32, 1, Application::RestrictedLowDelay)?;
        encoder.bitrate_bps = if rate < 24_000 { 32_000 } else { 48_000 };
        encoder.use_cbr = false;
        let (version_and_channels, gain_and_mapping, no_comments) = ([1, 1], [0; 3], [0; 4]);
        let head: [&[u8]; 5] = [
            b"OpusHead",
            &version_and_channels,
            &PRE_SKIP.to_le_bytes(),
            &rate.to_le_bytes(),
            &gain_and_mapping,
        ];
        let tags: [&[u8]; 4] = [
            b"OpusTags",
            &(VENDOR.len() as u32).to_le_bytes(),
            VENDOR,
            &no_comments,
        ];
        let mut pages = PacketWriter::new(Vec::new());
        for packet in [head.concat(), tags.concat()] {
            pages.write_packet(packet, SERIAL, PacketWriteEndInfo::EndPage, 0)?;
        }
        // Players seek by the page. A stream holds nothing back, and its pages do not depend on how it was pushed.
        let page_ticks = if delivery == Delivery::Stream {
            FRAME_TICKS
        } else {
            CLOCK.into()
        };
        let ticks_per_sample = (CLOCK / rate).into();
        Ok(Self {
            encoder,
            pages,
            ticks_per_sample,
            pending: Vec::new(),
            encoded_ticks: 0,
            page_ticks,
        })
    }

    fn frame_length(&self) -> usize {
        (FRAME_TICKS / self.ticks_per_sample) as usize
    }

    /// Encodes whole frames. With `end`, the stream ends, and decoders drop what lies past it.
    fn encode(&mut self, samples: &[f32], end: Option<u64>) -> Result<Vec<u8>, Error> {
        let mut frames = samples.chunks(self.frame_length());
        while let Some(frame) = frames.next() {
            let mut packet = [0; LARGEST_PACKET];
            let size = self.encoder.encode(frame, frame.len(), &mut packet)?;
            self.encoded_ticks += FRAME_TICKS;
            let (ending, position) = match (frames.len(), end) {
                (0, Some(end)) => (PacketWriteEndInfo::EndStream, end),
                (_, None) if self.encoded_ticks.is_multiple_of(self.page_ticks) => {
                    (PacketWriteEndInfo::EndPage, self.encoded_ticks)
                }
                _ => (PacketWriteEndInfo::NormalPacket, self.encoded_ticks),
            };
            self.pages
                .write_packet(packet[..size].to_vec(), SERIAL, ending, position)?;
        }
        Ok(std::mem::take(self.pages.inner_mut()))
    }
}

impl Codec for Opus {
    fn push(&mut self, samples: &[f32]) -> Result<Vec<u8>, Error> {
        let length = self.frame_length();
        let frames = whole_frames(&mut self.pending, samples, length);
        self.encode(&frames, None)
    }

    fn finish(&mut self) -> Result<Ending, Error> {
        let mut rest = std::mem::take(&mut self.pending);
        let ticks = rest.len() as u64 * self.ticks_per_sample + u64::from(PRE_SKIP);
        rest.resize(
            ticks.div_ceil(FRAME_TICKS) as usize * self.frame_length(),
            0.0,
        );
        Ok(Ending {
            tail: self.encode(&rest, Some(self.encoded_ticks + ticks))?,
            head: Vec::new(),
        })
    }
}
