//! Reads every container but plain WAV, through symphonia.

use std::io::{Cursor, ErrorKind};

use symphonia::core::errors::Error;
use symphonia::core::formats::probe::Hint;
use symphonia::core::formats::well_known::{
    FORMAT_ID_ADTS, FORMAT_ID_FLAC, FORMAT_ID_ISOMP4, FORMAT_ID_MKV, FORMAT_ID_MP3, FORMAT_ID_OGG,
    FORMAT_ID_WAVE,
};
use symphonia::core::formats::{FormatId, FormatReader, TrackType};
use symphonia::core::io::{MediaSource, MediaSourceStream, ReadOnlySource};
use symphonia::core::packet::Packet;

use super::codec::{PacketDecoder, is_lossy};
use super::error::{cut_short, undecodable};
use super::mono::{Decoded, Downmix, MAX_CODEC_PADDING};
use super::trim::Trim;
use super::{mp4, webm};

const UNKNOWN_FORMAT: &str = "it is not WAV, FLAC, MP3, M4A, AAC, Ogg or WebM";
const NO_AUDIO: &str = "it has no audio track in a known codec";
const MAX_DAMAGED_MP3_PERCENT: usize = 10;

pub fn decode(bytes: &[u8], max_seconds: f32) -> Result<Decoded, String> {
    let mut reader = open(bytes)?;
    let container = reader.format_info().format;
    let media_type = media_type(container).ok_or_else(|| undecodable(UNKNOWN_FORMAT))?;
    let Some(track) = reader.default_track(TrackType::Audio).cloned() else {
        return Err(undecodable(NO_AUDIO));
    };
    let Some(parameters) = track.codec_params.as_ref().and_then(|any| any.audio()) else {
        return Err(undecodable(NO_AUDIO));
    };
    let mut decoder = PacketDecoder::new(parameters, container)?;
    let trim = Trim::read(bytes, container, &track, &decoder)?;
    let slack = if is_lossy(parameters) {
        MAX_CODEC_PADDING
    } else {
        0
    };
    let mut downmix = Downmix::new(decoder.rate(), max_seconds, trim.delay, slack)?;
    decode_track(
        &mut *reader,
        track.id,
        bytes.len(),
        &mut decoder,
        &mut downmix,
    )?;
    trim.apply_to_end(&mut downmix)?;
    Ok(downmix.finish(media_type))
}

fn decode_track(
    reader: &mut dyn FormatReader,
    track_id: u32,
    file_bytes: usize,
    decoder: &mut PacketDecoder,
    downmix: &mut Downmix,
) -> Result<(), String> {
    let container = reader.format_info().format;
    let mut interleaved = Vec::new();
    let mut packets = 0;
    let mut skipped = 0;
    // An MP4 index can list billions of empty or overlapping packets.
    let mut bytes_left = file_bytes;
    while let Some(packet) = next_packet(reader, container)? {
        bytes_left = bytes_left
            .checked_sub(packet.data.len().max(1))
            .ok_or_else(|| undecodable("it lists more packets than it holds"))?;
        if packet.track_id != track_id || packet.data.is_empty() {
            continue;
        }
        packets += 1;
        match decoder.decode(&packet, &mut interleaved) {
            Ok(channels) => {
                for frame in interleaved.chunks_exact(channels) {
                    downmix.push(frame.iter().copied())?;
                }
            }
            // Bytes in a trailing tag can look like an MP3 frame.
            Err(_) if container == FORMAT_ID_MP3 => skipped += 1,
            Err(error) => return Err(undecodable(error)),
        }
    }
    if skipped * 100 > packets * MAX_DAMAGED_MP3_PERCENT {
        return Err(undecodable(format!(
            "{skipped} of its {packets} MP3 frames are damaged"
        )));
    }
    Ok(())
}

fn open(bytes: &[u8]) -> Result<Box<dyn FormatReader + '_>, String> {
    // Only MP4 needs to seek. Given a source that can seek, symphonia guesses the length of an MP3
    // and drops what comes after that length.
    let source: Box<dyn MediaSource> = if mp4::is_mp4(bytes) {
        mp4::check_whole(bytes)?;
        Box::new(Cursor::new(bytes))
    } else {
        Box::new(ReadOnlySource::new(Cursor::new(bytes)))
    };
    let stream = MediaSourceStream::new(source, Default::default());
    let probe = symphonia::default::get_probe();
    match probe.probe(&Hint::new(), stream, Default::default(), Default::default()) {
        Ok(reader) => Ok(reader),
        Err(error) if has_known_signature(bytes) => Err(explain(&error)),
        Err(_) => Err(undecodable(UNKNOWN_FORMAT)),
    }
}

fn has_known_signature(bytes: &[u8]) -> bool {
    let signatures: [&[u8]; 5] = [b"fLaC", b"OggS", b"RIFF", b"ID3", webm::SIGNATURE];
    mp4::is_mp4(bytes) || signatures.iter().any(|start| bytes.starts_with(start))
}

fn media_type(container: FormatId) -> Option<&'static str> {
    match container {
        FORMAT_ID_ADTS => Some("audio/aac"),
        FORMAT_ID_FLAC => Some("audio/flac"),
        FORMAT_ID_ISOMP4 => Some("audio/mp4"),
        FORMAT_ID_MKV => Some("audio/webm"),
        FORMAT_ID_MP3 => Some("audio/mpeg"),
        FORMAT_ID_OGG => Some("audio/ogg"),
        FORMAT_ID_WAVE => Some("audio/wav"),
        _ => None,
    }
}

fn next_packet(
    reader: &mut dyn FormatReader,
    container: FormatId,
) -> Result<Option<Packet>, String> {
    // A live recording in these containers just stops. `Trim` finds out whether the file was cut.
    let may_just_stop = matches!(container, FORMAT_ID_FLAC | FORMAT_ID_MKV | FORMAT_ID_OGG);
    match reader.next_packet() {
        Ok(packet) => Ok(packet),
        Err(error) if may_just_stop && is_end_of_file(&error) => Ok(None),
        Err(error) => Err(explain(&error)),
    }
}

fn is_end_of_file(error: &Error) -> bool {
    matches!(error, Error::IoError(error) if error.kind() == ErrorKind::UnexpectedEof)
}

fn explain(error: &Error) -> String {
    match error {
        Error::ResetRequired => undecodable("it is a chain of several streams"),
        _ if is_end_of_file(error) => cut_short("it ends before the data that it declares"),
        _ => undecodable(error),
    }
}
