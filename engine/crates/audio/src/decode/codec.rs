//! Decodes the packets of one track, whatever its codec.

use symphonia::core::codecs::audio::well_known::{
    CODEC_ID_AAC, CODEC_ID_MP3, CODEC_ID_OPUS, CODEC_ID_VORBIS,
};
use symphonia::core::codecs::audio::{AudioCodecParameters, AudioDecoder, AudioDecoderOptions};
use symphonia::core::errors::Error;
use symphonia::core::formats::FormatId;
use symphonia::core::formats::well_known::FORMAT_ID_ISOMP4;
use symphonia::core::packet::Packet;

use super::error::undecodable;
use super::opus::{self, ByteOrder, Opus};
use crate::resample::check_clip_rate;

/// Whether the codec is one whose encoders pad the audio.
pub fn is_lossy(parameters: &AudioCodecParameters) -> bool {
    [CODEC_ID_AAC, CODEC_ID_MP3, CODEC_ID_OPUS, CODEC_ID_VORBIS].contains(&parameters.codec)
}

pub enum PacketDecoder {
    Opus(Opus),
    Symphonia {
        decoder: Box<dyn AudioDecoder>,
        rate: u32,
    },
}

impl PacketDecoder {
    pub fn new(parameters: &AudioCodecParameters, container: FormatId) -> Result<Self, String> {
        if parameters.codec == CODEC_ID_OPUS {
            let header = parameters.extra_data.as_deref().unwrap_or_default();
            let byte_order = match container {
                FORMAT_ID_ISOMP4 => ByteOrder::BigEndian,
                _ => ByteOrder::LittleEndian,
            };
            return Opus::new(header, byte_order).map(Self::Opus);
        }
        // Symphonia trims only Vorbis, and `Trim` trims the other codecs. Symphonia would drop all
        // of an MP3 whose frame count was never filled in.
        let mut options = AudioDecoderOptions::default();
        options.gapless = parameters.codec == CODEC_ID_VORBIS;
        let decoder = symphonia::default::get_codecs()
            .make_audio_decoder(parameters, &options)
            .map_err(explain)?;
        let Some(rate) = decoder.codec_params().sample_rate else {
            return Err(undecodable("it states no sample rate"));
        };
        check_clip_rate(rate)?;
        Ok(Self::Symphonia { decoder, rate })
    }

    pub fn rate(&self) -> u32 {
        match self {
            Self::Opus(_) => opus::RATE,
            Self::Symphonia { rate, .. } => *rate,
        }
    }

    /// How many frames the codec's own header says to drop from the start.
    pub fn delay(&self) -> usize {
        match self {
            Self::Opus(opus) => opus.pre_skip,
            Self::Symphonia { .. } => 0,
        }
    }

    /// Replaces `interleaved` with the packet's samples, and returns the number of channels.
    pub fn decode(&mut self, packet: &Packet, interleaved: &mut Vec<f64>) -> Result<usize, Error> {
        match self {
            Self::Opus(opus) => {
                opus.decode(&packet.data, interleaved)
                    .map_err(Error::DecodeError)?;
                Ok(opus.channels)
            }
            Self::Symphonia { decoder, rate } => {
                let buffer = decoder.decode(packet)?;
                if buffer.spec().rate() != *rate {
                    return Err(Error::DecodeError("the sample rate changes"));
                }
                buffer.copy_to_vec_interleaved(interleaved);
                Ok(buffer.spec().channels().count().max(1))
            }
        }
    }
}

/// Says why a track has no decoder.
fn explain(error: Error) -> String {
    match error {
        Error::Unsupported(detail) => undecodable(format!(
            "its codec is not supported ({detail}); convert it to FLAC, MP3, Opus or AAC-LC"
        )),
        other => undecodable(other),
    }
}
