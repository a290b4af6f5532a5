//! Everything but plain WAV, through symphonia.

use std::io::{Cursor, ErrorKind};

use symphonia::core::codecs::audio::well_known::{
    CODEC_ID_AAC, CODEC_ID_MP3, CODEC_ID_OPUS, CODEC_ID_VORBIS,
};
use symphonia::core::codecs::audio::{AudioCodecParameters, AudioDecoder, AudioDecoderOptions};
use symphonia::core::errors::Error;
use symphonia::core::formats::probe::Hint;
use symphonia::core::formats::well_known::{
    FORMAT_ID_ADTS, FORMAT_ID_FLAC, FORMAT_ID_ISOMP4, FORMAT_ID_MKV, FORMAT_ID_MP3, FORMAT_ID_OGG,
    FORMAT_ID_WAVE,
};
use symphonia::core::formats::{FormatId, FormatReader, Track, TrackType};
use symphonia::core::io::{MediaSource, MediaSourceStream, ReadOnlySource};
use symphonia::core::packet::Packet;

use super::mono::{MAX_CODEC_PADDING, Mono, check_rate};
use super::opus::{self, Opus};
use super::{Decoded, cut_short, mp4, ogg, undecodable, webm};

const UNKNOWN_FORMAT: &str = "it is not WAV, FLAC, MP3, M4A, AAC, Ogg or WebM";
/// Encoders disagree on whether the frame that holds the count is counted.
const MP3_COUNT_TOLERANCE: usize = 1152;

pub fn decode(bytes: &[u8], max_seconds: f32) -> Result<Decoded, String> {
    let mut reader = open(bytes)?;
    let container = reader.format_info().format;
    let media_type = media_type(container).ok_or_else(|| undecodable(UNKNOWN_FORMAT))?;
    let no_audio = || undecodable("it has no audio track in a known codec");
    let track = reader
        .default_track(TrackType::Audio)
        .ok_or_else(no_audio)?
        .clone();
    let parameters = track
        .codec_params
        .as_ref()
        .and_then(|parameters| parameters.audio())
        .ok_or_else(no_audio)?;
    let mut codec = Codec::new(parameters, container)?;
    let extent = Extent::of(bytes, container, &track, &codec)?;
    let is_lossy =
        [CODEC_ID_AAC, CODEC_ID_MP3, CODEC_ID_OPUS, CODEC_ID_VORBIS].contains(&parameters.codec);
    let mut mono = Mono::new(
        codec.rate(),
        max_seconds,
        extent.delay,
        if is_lossy { MAX_CODEC_PADDING } else { 0 },
    )?;

    let mut interleaved = Vec::new();
    let (mut packets, mut skipped) = (0, 0);
    // An MP4 index can list billions of empty or overlapping packets.
    let mut bytes_left = bytes.len();
    while let Some(packet) = next_packet(&mut *reader, container)? {
        bytes_left = bytes_left
            .checked_sub(packet.data.len().max(1))
            .ok_or_else(|| undecodable("it lists more packets than it holds"))?;
        if packet.track_id != track.id || packet.data.is_empty() {
            continue;
        }
        packets += 1;
        match codec.decode(&packet, &mut interleaved) {
            Ok(channels) => interleaved
                .chunks_exact(channels)
                .try_for_each(|frame| mono.push(frame.iter().copied()))?,
            // Bytes in a trailing tag can look like an MP3 frame.
            Err(_) if container == FORMAT_ID_MP3 => skipped += 1,
            Err(error) => return Err(undecodable(error)),
        }
    }
    if skipped * 10 > packets {
        return Err(undecodable(format!(
            "{skipped} of its {packets} MP3 frames are damaged"
        )));
    }
    extent.apply(&mut mono)?;
    Ok(mono.finish(media_type))
}

fn open(bytes: &[u8]) -> Result<Box<dyn FormatReader + '_>, String> {
    // Only MP4 needs to seek. If it can, symphonia guesses the length of an MP3 and drops what comes after.
    let source: Box<dyn MediaSource> = if mp4::is_mp4(bytes) {
        mp4::check_whole(bytes)?;
        Box::new(Cursor::new(bytes))
    } else {
        Box::new(ReadOnlySource::new(Cursor::new(bytes)))
    };
    let stream = MediaSourceStream::new(source, Default::default());
    let opened = symphonia::default::get_probe().probe(
        &Hint::new(),
        stream,
        Default::default(),
        Default::default(),
    );
    let has_signature = mp4::is_mp4(bytes)
        || [b"fLaC", b"OggS", b"RIFF", &b"ID3"[..], webm::MAGIC]
            .iter()
            .any(|magic| bytes.starts_with(magic));
    opened.map_err(|error| {
        if has_signature {
            explain(&error)
        } else {
            undecodable(UNKNOWN_FORMAT)
        }
    })
}

fn media_type(container: FormatId) -> Option<&'static str> {
    Some(match container {
        FORMAT_ID_ADTS => "audio/aac",
        FORMAT_ID_FLAC => "audio/flac",
        FORMAT_ID_ISOMP4 => "audio/mp4",
        FORMAT_ID_MKV => "audio/webm",
        FORMAT_ID_MP3 => "audio/mpeg",
        FORMAT_ID_OGG => "audio/ogg",
        FORMAT_ID_WAVE => "audio/wav",
        _ => return None,
    })
}

fn next_packet(
    reader: &mut dyn FormatReader,
    container: FormatId,
) -> Result<Option<Packet>, String> {
    match reader.next_packet() {
        // Live recordings just stop. `Extent` finds out whether these three were cut.
        Err(error)
            if is_end(&error)
                && [FORMAT_ID_FLAC, FORMAT_ID_MKV, FORMAT_ID_OGG].contains(&container) =>
        {
            Ok(None)
        }
        result => result.map_err(|error| explain(&error)),
    }
}

fn is_end(error: &Error) -> bool {
    matches!(error, Error::IoError(error) if error.kind() == ErrorKind::UnexpectedEof)
}

fn explain(error: &Error) -> String {
    match error {
        Error::ResetRequired => undecodable("it is a chain of several streams"),
        _ if is_end(error) => cut_short("it ends before the data that it declares"),
        _ => undecodable(error),
    }
}

enum Codec {
    Opus(Opus),
    Other {
        decoder: Box<dyn AudioDecoder>,
        rate: u32,
    },
}

impl Codec {
    fn new(parameters: &AudioCodecParameters, container: FormatId) -> Result<Self, String> {
        if parameters.codec == CODEC_ID_OPUS {
            let head = parameters.extra_data.as_deref().unwrap_or_default();
            return Opus::new(head, container == FORMAT_ID_ISOMP4).map(Self::Opus);
        }
        // `Extent` trims the others. Symphonia would drop all of an MP3 whose frame count was never filled in.
        let mut options = AudioDecoderOptions::default();
        options.gapless = parameters.codec == CODEC_ID_VORBIS;
        let decoder = symphonia::default::get_codecs()
            .make_audio_decoder(parameters, &options)
            .map_err(undecodable)?;
        let rate = decoder
            .codec_params()
            .sample_rate
            .ok_or_else(|| undecodable("it states no sample rate"))?;
        check_rate(rate)?;
        Ok(Self::Other { decoder, rate })
    }

    fn rate(&self) -> u32 {
        match self {
            Self::Opus(_) => opus::RATE,
            Self::Other { rate, .. } => *rate,
        }
    }

    /// Returns the number of channels.
    fn decode(&mut self, packet: &Packet, interleaved: &mut Vec<f64>) -> Result<usize, Error> {
        match self {
            Self::Opus(opus) => opus
                .decode(&packet.data, interleaved)
                .map(|()| opus.channels)
                .map_err(Error::DecodeError),
            Self::Other { decoder, rate } => {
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

/// Which of the decoded frames are the recording, as far as the container says.
#[derive(Default)]
struct Extent {
    delay: usize,
    length: Option<usize>,
    padding: usize,
    /// With fewer frames than this, the file was cut.
    at_least: usize,
}

impl Extent {
    fn of(bytes: &[u8], container: FormatId, track: &Track, codec: &Codec) -> Result<Self, String> {
        let frames = |seconds: f64| (seconds * f64::from(codec.rate())).round() as usize;
        let declared = track
            .num_frames
            .filter(|&frames| frames > 0)
            .map(|frames| frames as usize);
        let mut extent = Self::default();
        if let Codec::Opus(opus) = codec {
            extent.delay = opus.pre_skip;
        }
        match container {
            FORMAT_ID_FLAC => extent.at_least = declared.unwrap_or(0),
            FORMAT_ID_MP3 => {
                extent.delay = track.delay.unwrap_or(0) as usize;
                extent.length = declared;
                extent.at_least = declared.unwrap_or(0).saturating_sub(MP3_COUNT_TOLERANCE);
            }
            FORMAT_ID_OGG => {
                extent.length = ogg::final_position(bytes, track.id)?
                    .and_then(|end| end.checked_sub(extent.delay));
            }
            FORMAT_ID_MKV => extent.padding = frames(webm::padding_seconds(bytes)?),
            FORMAT_ID_ISOMP4 => {
                if let Some(edit) = mp4::edit(bytes, track.id) {
                    // A longer delay is a trim by an editor. Skipped frames escape the limit, so they are bounded.
                    extent.delay = frames(edit.start.min(1.0));
                    extent.length = Some(frames(edit.length)).filter(|&length| length > 0);
                }
            }
            _ => {}
        }
        Ok(extent)
    }

    fn apply(&self, mono: &mut Mono) -> Result<(), String> {
        let held = mono.frames();
        if held < self.at_least {
            return Err(cut_short(format!(
                "it declares {} samples but holds {held}",
                self.length.unwrap_or(self.at_least)
            )));
        }
        let padding = self
            .length
            .map_or(Some(self.padding).filter(|&padding| padding > 0), |real| {
                held.checked_sub(real)
            });
        match padding {
            // More than that is not padding but a wrong length, as in MP3 files that were joined.
            Some(padding) if padding <= MAX_CODEC_PADDING => {
                mono.drop_padding(held.saturating_sub(padding))
            }
            _ => Ok(()),
        }
    }
}
