//! Takes the packets of one audio track out of any container but plain WAV, through symphonia.

use std::io::{Cursor, ErrorKind};

use symphonia::core::errors::Error;
use symphonia::core::formats::probe::Hint;
use symphonia::core::formats::well_known::{
    FORMAT_ID_ADTS, FORMAT_ID_FLAC, FORMAT_ID_ISOMP4, FORMAT_ID_MKV, FORMAT_ID_MP3, FORMAT_ID_OGG,
    FORMAT_ID_WAVE,
};
use symphonia::core::formats::{FormatId, FormatReader, Track, TrackType};
use symphonia::core::io::{MediaSource, MediaSourceStream, ReadOnlySource};
use symphonia::core::packet::Packet;

use super::bytes::FileBytes;
use super::error::{cut_short, undecodable};
use super::{mp4, webm};

const UNKNOWN_FORMAT: &str = "it is not WAV, FLAC, MP3, M4A, AAC, Ogg or WebM, \
    or a video in MP4, MOV, WebM or MKV";
pub const NO_AUDIO: &str = "it has no audio track in a known codec";

pub struct Container<'a> {
    pub file: FileBytes<'a>,
    pub format: FormatId,
    pub media_type: &'static str,
    /// The default audio track.
    pub track: Track,
    reader: Box<dyn FormatReader + 'a>,
    /// The bytes that further packets may have. An MP4 index can list billions of empty or
    /// overlapping packets.
    bytes_left: usize,
    /// The file ends with the last byte of the latest packet.
    pub ends_with_packet: bool,
}

impl<'a> Container<'a> {
    pub fn open(file: FileBytes<'a>) -> Result<Self, String> {
        let reader = open_reader(&file)?;
        let format = reader.format_info().format;
        let media_type = media_type(format).ok_or_else(|| undecodable(UNKNOWN_FORMAT))?;
        let Some(track) = reader.default_track(TrackType::Audio).cloned() else {
            return Err(undecodable(NO_AUDIO));
        };
        Ok(Self {
            bytes_left: file.as_ref().len(),
            file,
            format,
            media_type,
            track,
            reader,
            ends_with_packet: false,
        })
    }

    /// The audio track's next packet, or `None` at its end.
    pub fn next_packet(&mut self) -> Result<Option<Packet>, String> {
        while let Some(packet) = self.next_packet_of_any_track()? {
            self.bytes_left = self
                .bytes_left
                .checked_sub(packet.data.len().max(1))
                .ok_or_else(|| undecodable("it lists more packets than it holds"))?;
            if packet.track_id == self.track.id && !packet.data.is_empty() {
                self.ends_with_packet = self.file.as_ref().ends_with(&packet.data);
                return Ok(Some(packet));
            }
        }
        Ok(None)
    }

    fn next_packet_of_any_track(&mut self) -> Result<Option<Packet>, String> {
        // A live recording in these containers just stops. `Trim` and the WAV header's reader find
        // out whether the file was cut.
        let may_just_stop = matches!(
            self.format,
            FORMAT_ID_FLAC | FORMAT_ID_MKV | FORMAT_ID_OGG | FORMAT_ID_WAVE
        );
        match self.reader.next_packet() {
            Ok(packet) => Ok(packet),
            Err(error) if may_just_stop && is_end_of_file(&error) => Ok(None),
            Err(error) => Err(explain(&error)),
        }
    }
}

fn open_reader<'a>(file: &FileBytes<'a>) -> Result<Box<dyn FormatReader + 'a>, String> {
    let bytes = file.as_ref();
    let cursor = Cursor::new(file.clone());
    // Only MP4 needs to seek. Given a source that can seek, symphonia guesses the length of an MP3
    // and drops what comes after that length.
    let source: Box<dyn MediaSource + 'a> = if mp4::is_mp4(bytes) {
        mp4::check_whole(bytes)?;
        Box::new(cursor)
    } else {
        Box::new(ReadOnlySource::new(cursor))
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
