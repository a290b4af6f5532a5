//! 16-bit FLAC.

use flacenc::bitsink::ByteSink;
use flacenc::component::{BitRepr, Stream};
use flacenc::config;
use flacenc::error::{Verified, Verify};
use flacenc::source::{Context, Fill, FrameBuf};

use super::codec::{Codec, Delivery, Ending, Error, take_whole_frames};
use super::pcm::to_i16;

const CHANNELS: usize = 1;
const SAMPLE_BITS: usize = 16;
/// Short blocks let a stream start sooner, and long ones make a file smaller.
const STREAM_BLOCK_LENGTH: usize = 512;
const FILE_BLOCK_LENGTH: usize = 2048;

pub struct Flac {
    config: Verified<config::Encoder>,
    rate: u32,
    delivery: Delivery,
    unsent_header: Vec<u8>,
    block: FrameBuf,
    /// The length and checksum of the samples so far.
    totals: Context,
    frame_count: usize,
    pending: Vec<f32>,
}

impl Flac {
    pub fn new(rate: u32, delivery: Delivery) -> Result<Self, Error> {
        let config = config::Encoder::default()
            .into_verified()
            .map_err(|(_, error)| error)?;
        let block_length = match delivery {
            Delivery::Stream => STREAM_BLOCK_LENGTH,
            Delivery::File => FILE_BLOCK_LENGTH,
        };
        Ok(Self {
            config,
            rate,
            delivery,
            unsent_header: to_bytes(&header(rate, block_length)?)?,
            block: FrameBuf::with_size(CHANNELS, block_length)?,
            totals: Context::new(SAMPLE_BITS, CHANNELS),
            frame_count: 0,
            pending: Vec::new(),
        })
    }

    fn encode(&mut self, samples: &[f32]) -> Result<Vec<u8>, Error> {
        let header = header(self.rate, self.block.size())?;
        let mut bytes = std::mem::take(&mut self.unsent_header);
        for block in samples.chunks(self.block.size()) {
            let levels: Vec<i32> = block.iter().map(|&sample| to_i16(sample).into()).collect();
            self.block.fill_interleaved(&levels)?;
            self.totals.fill_interleaved(&levels)?;
            let frame = flacenc::encode_fixed_size_frame(
                &self.config,
                &self.block,
                self.frame_count,
                header.stream_info(),
            )?;
            self.frame_count += 1;
            bytes.extend(to_bytes(&frame)?);
        }
        Ok(bytes)
    }

    fn header_with_totals(&self) -> Result<Vec<u8>, Error> {
        let mut header = header(self.rate, self.block.size())?;
        let info = header.stream_info_mut();
        info.set_total_samples(self.totals.total_samples());
        info.set_md5_digest(&self.totals.md5_digest());
        to_bytes(&header)
    }
}

impl Codec for Flac {
    fn push(&mut self, samples: &[f32]) -> Result<Vec<u8>, Error> {
        let blocks = take_whole_frames(&mut self.pending, samples, self.block.size());
        self.encode(&blocks)
    }

    fn finish(&mut self) -> Result<Ending, Error> {
        let last_block = std::mem::take(&mut self.pending);
        let tail = self.encode(&last_block)?;
        let head = match self.delivery {
            Delivery::Stream => Vec::new(),
            Delivery::File => self.header_with_totals()?,
        };
        Ok(Ending { tail, head })
    }
}

/// A header whose length, checksum and frame sizes are zero, which means unknown.
fn header(rate: u32, block_length: usize) -> Result<Stream, Error> {
    let mut header = Stream::new(rate as usize, CHANNELS, SAMPLE_BITS)?;
    let info = header.stream_info_mut();
    info.set_block_sizes(block_length, block_length)?;
    info.set_frame_sizes(0, 0)?;
    Ok(header)
}

fn to_bytes(component: &impl BitRepr) -> Result<Vec<u8>, Error> {
    let mut sink = ByteSink::new();
    component
        .write(&mut sink)
        .map_err(|error| error.to_string())?;
    Ok(sink.into_inner())
}
