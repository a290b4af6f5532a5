//! 16-bit FLAC.

use flacenc::bitsink::ByteSink;
use flacenc::component::{BitRepr, Stream};
use flacenc::config;
use flacenc::error::{Verified, Verify};
use flacenc::source::{Context, Fill, FrameBuf};

use super::wav::level;
use super::{Codec, Delivery, Error, whole_frames};
use crate::Ending;

const BITS: usize = 16;
const STREAM_BLOCK: usize = 512;
const FILE_BLOCK: usize = 2048;

pub struct Flac {
    config: Verified<config::Encoder>,
    rate: u32,
    delivery: Delivery,
    unsent_header: Vec<u8>,
    block: FrameBuf,
    /// The length and checksum so far.
    totals: Context,
    frames: usize,
    pending: Vec<f32>,
}

impl Flac {
    pub fn new(rate: u32, delivery: Delivery) -> Result<Self, Error> {
        let mut flac = Self {
            config: config::Encoder::default()
                .into_verified()
                .map_err(|(_, error)| error)?,
            rate,
            delivery,
            unsent_header: Vec::new(),
            block: FrameBuf::with_size(
                1,
                if delivery == Delivery::Stream {
                    STREAM_BLOCK
                } else {
                    FILE_BLOCK
                },
            )?,
            totals: Context::new(BITS, 1),
            frames: 0,
            pending: Vec::new(),
        };
        flac.unsent_header = bytes_of(&flac.header()?)?;
        Ok(flac)
    }

    /// Its length, checksum and frame sizes are zero, which means unknown.
    fn header(&self) -> Result<Stream, Error> {
        let mut header = Stream::new(self.rate as usize, 1, BITS)?;
        header
            .stream_info_mut()
            .set_block_sizes(self.block.size(), self.block.size())?;
        header.stream_info_mut().set_frame_sizes(0, 0)?;
        Ok(header)
    }

    fn encode(&mut self, samples: &[f32]) -> Result<Vec<u8>, Error> {
        let header = self.header()?;
        let mut bytes = std::mem::take(&mut self.unsent_header);
        for block in samples.chunks(self.block.size()) {
            let levels: Vec<i32> = block.iter().map(|&sample| level(sample).into()).collect();
            (&mut self.block, &mut self.totals).fill_interleaved(&levels)?;
            let frame = flacenc::encode_fixed_size_frame(
                &self.config,
                &self.block,
                self.frames,
                header.stream_info(),
            )?;
            self.frames += 1;
            bytes.extend(bytes_of(&frame)?);
        }
        Ok(bytes)
    }
}

impl Codec for Flac {
    fn push(&mut self, samples: &[f32]) -> Result<Vec<u8>, Error> {
        let blocks = whole_frames(&mut self.pending, samples, self.block.size());
        self.encode(&blocks)
    }

    fn finish(&mut self) -> Result<Ending, Error> {
        let rest = std::mem::take(&mut self.pending);
        let tail = self.encode(&rest)?;
        if self.delivery == Delivery::Stream {
            return Ok(Ending {
                tail,
                head: Vec::new(),
            });
        }
        let mut header = self.header()?;
        header
            .stream_info_mut()
            .set_total_samples(self.totals.total_samples());
        header
            .stream_info_mut()
            .set_md5_digest(&self.totals.md5_digest());
        Ok(Ending {
            tail,
            head: bytes_of(&header)?,
        })
    }
}

fn bytes_of(part: &impl BitRepr) -> Result<Vec<u8>, Error> {
    let mut sink = ByteSink::new();
    part.write(&mut sink).map_err(|error| error.to_string())?;
    Ok(sink.into_inner())
}
