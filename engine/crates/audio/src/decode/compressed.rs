//! Decodes the audio track of a container, packet by packet.

use symphonia::core::formats::well_known::{FORMAT_ID_MKV, FORMAT_ID_MP3};

use super::bytes::FileBytes;
use super::codec::{PacketDecoder, is_lossy};
use super::container::{Container, NO_AUDIO};
use super::error::undecodable;
use super::mono::{Downmix, MAX_CODEC_PADDING};
use super::trim::Trim;

const MAX_DAMAGED_MP3_PERCENT: usize = 10;

pub struct Compressed<'a> {
    container: Container<'a>,
    decoder: PacketDecoder,
    trim: Trim,
    is_lossy: bool,
    /// The latest packet's samples.
    interleaved: Vec<f64>,
    packets: usize,
    damaged_packets: usize,
}

impl<'a> Compressed<'a> {
    pub fn open(file: FileBytes<'a>) -> Result<Self, String> {
        let container = Container::open(file)?;
        let track = &container.track;
        let Some(parameters) = track.codec_params.as_ref().and_then(|any| any.audio()) else {
            return Err(undecodable(NO_AUDIO));
        };
        let decoder = PacketDecoder::new(parameters, container.format)?;
        Ok(Self {
            trim: Trim::read(container.file.as_ref(), container.format, track, &decoder)?,
            is_lossy: is_lossy(parameters),
            container,
            decoder,
            interleaved: Vec::new(),
            packets: 0,
            damaged_packets: 0,
        })
    }

    pub fn media_type(&self) -> &'static str {
        self.container.media_type
    }

    /// An empty downmix for this track.
    pub fn new_downmix(&self, max_seconds: f32) -> Result<Downmix, String> {
        let slack = if self.is_lossy { MAX_CODEC_PADDING } else { 0 };
        Downmix::new(self.decoder.rate(), max_seconds, self.trim.delay, slack)
    }

    /// Counts the recording's frames by the times of its packets, which takes a small part of the
    /// time that decoding them does. Fails if the file is cut, or is over the limit of `downmix`.
    pub fn survey(&self, downmix: &Downmix) -> Result<usize, String> {
        let mut container = Container::open(self.container.file.clone())?;
        let frames_per_tick = match container.track.time_base {
            Some(base) => {
                f64::from(self.decoder.rate()) * f64::from(base.numer.get())
                    / f64::from(base.denom.get())
            }
            None => 1.0,
        };
        let mut first_start = None;
        let mut ticks = 0.0;
        let mut frames = 0;
        while let Some(packet) = container.next_packet()? {
            if container.format == FORMAT_ID_MKV {
                // Matroska need not state how long a packet is, so only its start can be trusted.
                let start = packet.pts.get() as f64;
                ticks = start - *first_start.get_or_insert(start);
            } else {
                ticks += packet.block_dur().get() as f64;
            }
            let with_delay = (ticks * frames_per_tick).round() as usize;
            frames = with_delay.saturating_sub(self.trim.delay).max(1);
            downmix.check_length(frames)?;
        }
        self.trim.check_whole(frames, container.ends_with_packet)?;
        Ok(frames)
    }

    /// Adds the next packet's frames to `downmix`, and returns whether there may be more.
    pub fn decode_packet(&mut self, downmix: &mut Downmix) -> Result<bool, String> {
        let Some(packet) = self.container.next_packet()? else {
            self.finish(downmix)?;
            return Ok(false);
        };
        self.packets += 1;
        match self.decoder.decode(&packet, &mut self.interleaved) {
            Ok(channels) => downmix.extend(&self.interleaved, channels, |level| level)?,
            // Bytes in a trailing tag can look like an MP3 frame.
            Err(_) if self.container.format == FORMAT_ID_MP3 => self.damaged_packets += 1,
            Err(error) => return Err(undecodable(error)),
        }
        Ok(true)
    }

    fn finish(&self, downmix: &mut Downmix) -> Result<(), String> {
        if self.damaged_packets * 100 > self.packets * MAX_DAMAGED_MP3_PERCENT {
            return Err(undecodable(format!(
                "{} of its {} MP3 frames are damaged",
                self.damaged_packets, self.packets
            )));
        }
        self.trim
            .check_whole(downmix.frame_count(), self.container.ends_with_packet)?;
        self.trim.drop_padding(downmix)
    }
}
