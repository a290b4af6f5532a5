//! Opus in Ogg (RFC 7845).

use ogg::{PacketWriteEndInfo, PacketWriter};
use opus_rs::{Application, OpusEncoder};

use super::codec::{Codec, Delivery, Ending, Error, take_whole_frames};

/// Ogg's granule positions count ticks at this rate, whatever the encoder's rate is.
const TICKS_PER_SECOND: u32 = 48_000;
/// A frame lasts 20 ms.
const FRAME_TICKS: u64 = 960;
/// The encoder's delay of 2.5 ms, which decoders drop.
const PRE_SKIP_TICKS: u16 = 120;
const MAX_PACKET_BYTES: usize = 1276;
/// The stream's serial number is fixed, so that the same samples give the same bytes.
const SERIAL: u32 = 1;
const VENDOR: &[u8] = b"Descant";

pub struct Opus {
    encoder: OpusEncoder,
    pages: PacketWriter<'static, Vec<u8>>,
    ticks_per_sample: u64,
    ticks_per_page: u64,
    encoded_ticks: u64,
    pending: Vec<f32>,
}

impl Opus {
    pub fn new(rate: u32, delivery: Delivery) -> Result<Self, Error> {
        // This mode is CELT alone, which is faster than SILK and has the same delay at every rate.
        let mut encoder = OpusEncoder::new(rate as i32, 1, Application::RestrictedLowDelay)?;
        encoder.bitrate_bps = if rate < 24_000 { 32_000 } else { 48_000 };
        encoder.use_cbr = false;

        let mut pages = PacketWriter::new(Vec::new());
        for packet in [identification_header(rate), comment_header()] {
            pages.write_packet(packet, SERIAL, PacketWriteEndInfo::EndPage, 0)?;
        }
        let ticks_per_page = match delivery {
            // A stream holds nothing back, and its pages do not depend on how it was pushed.
            Delivery::Stream => FRAME_TICKS,
            // Players seek by the page.
            Delivery::File => TICKS_PER_SECOND.into(),
        };
        Ok(Self {
            encoder,
            pages,
            ticks_per_sample: (TICKS_PER_SECOND / rate).into(),
            ticks_per_page,
            encoded_ticks: 0,
            pending: Vec::new(),
        })
    }

    fn frame_length(&self) -> usize {
        (FRAME_TICKS / self.ticks_per_sample) as usize
    }

    fn encode_frame(&mut self, frame: &[f32]) -> Result<Vec<u8>, Error> {
        let mut packet = [0; MAX_PACKET_BYTES];
        let size = self.encoder.encode(frame, frame.len(), &mut packet)?;
        self.encoded_ticks += FRAME_TICKS;
        Ok(packet[..size].to_vec())
    }

    fn take_finished_pages(&mut self) -> Vec<u8> {
        std::mem::take(self.pages.inner_mut())
    }
}

impl Codec for Opus {
    fn push(&mut self, samples: &[f32]) -> Result<Vec<u8>, Error> {
        let frame_length = self.frame_length();
        let frames = take_whole_frames(&mut self.pending, samples, frame_length);
        for frame in frames.chunks(frame_length) {
            let packet = self.encode_frame(frame)?;
            let end_info = if self.encoded_ticks.is_multiple_of(self.ticks_per_page) {
                PacketWriteEndInfo::EndPage
            } else {
                PacketWriteEndInfo::NormalPacket
            };
            self.pages
                .write_packet(packet, SERIAL, end_info, self.encoded_ticks)?;
        }
        Ok(self.take_finished_pages())
    }

    fn finish(&mut self) -> Result<Ending, Error> {
        let mut samples = std::mem::take(&mut self.pending);
        let ticks_left = samples.len() as u64 * self.ticks_per_sample + u64::from(PRE_SKIP_TICKS);
        // Decoders drop what lies past the last position.
        let last_position = self.encoded_ticks + ticks_left;
        let frames_left = ticks_left.div_ceil(FRAME_TICKS) as usize;
        samples.resize(frames_left * self.frame_length(), 0.0);

        for frame in samples.chunks(self.frame_length()) {
            let packet = self.encode_frame(frame)?;
            let end_info = if self.encoded_ticks >= last_position {
                PacketWriteEndInfo::EndStream
            } else {
                PacketWriteEndInfo::NormalPacket
            };
            let position = self.encoded_ticks.min(last_position);
            self.pages
                .write_packet(packet, SERIAL, end_info, position)?;
        }
        Ok(Ending {
            tail: self.take_finished_pages(),
            head: Vec::new(),
        })
    }
}

fn identification_header(rate: u32) -> Vec<u8> {
    let version = 1;
    let channels = 1;
    let output_gain = 0i16;
    let mapping_family = 0;
    let fields: [&[u8]; 6] = [
        b"OpusHead",
        &[version, channels],
        &PRE_SKIP_TICKS.to_le_bytes(),
        &rate.to_le_bytes(),
        &output_gain.to_le_bytes(),
        &[mapping_family],
    ];
    fields.concat()
}

fn comment_header() -> Vec<u8> {
    let comment_count = 0u32;
    let fields: [&[u8]; 4] = [
        b"OpusTags",
        &(VENDOR.len() as u32).to_le_bytes(),
        VENDOR,
        &comment_count.to_le_bytes(),
    ];
    fields.concat()
}
