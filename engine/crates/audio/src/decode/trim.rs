//! Tells the recording from the delay and padding that an encoder put around it.

use symphonia::core::formats::well_known::{
    FORMAT_ID_FLAC, FORMAT_ID_ISOMP4, FORMAT_ID_MKV, FORMAT_ID_MP3, FORMAT_ID_OGG,
};
use symphonia::core::formats::{FormatId, Track};

use super::bytes::array_at;
use super::codec::PacketDecoder;
use super::error::cut_short;
use super::mono::{Downmix, MAX_CODEC_PADDING};
use super::{mp4, ogg, webm};

/// One MP3 packet, in frames. Encoders disagree on whether the packet that holds the count is
/// counted.
const MP3_COUNT_TOLERANCE: usize = 1152;
/// A longer delay in an MP4 file is a cut by an editor. Skipped frames escape the limit on length,
/// so their number is bounded.
const MAX_MP4_DELAY_SECONDS: f64 = 1.0;
/// Where a FLAC file's first block has the MD5 checksum of the samples (RFC 9639, section 8.2).
const FLAC_CHECKSUM_OFFSET: usize = 26;

/// Which of the decoded frames are the recording, as far as the container says.
#[derive(Default)]
pub struct Trim {
    /// How many frames come before the recording.
    pub delay: usize,
    /// The frames of the recording, if the container states them.
    length: Option<usize>,
    /// How many frames follow the recording, for a container that states no length.
    padding: usize,
    /// With fewer frames than this, the file was cut.
    min_length: usize,
    /// The container's writers may state a length that they only expect.
    may_overstate: bool,
}

impl Trim {
    pub fn read(
        file: &[u8],
        container: FormatId,
        track: &Track,
        decoder: &PacketDecoder,
    ) -> Result<Self, String> {
        let frames_in = |seconds: f64| (seconds * f64::from(decoder.rate())).round() as usize;
        // Zero means that the length is unknown.
        let declared_length = track.num_frames.unwrap_or(0) as usize;
        let mut trim = Self {
            delay: decoder.delay(),
            ..Self::default()
        };
        match container {
            FORMAT_ID_FLAC => {
                trim.min_length = declared_length;
                trim.may_overstate = !is_flac_header_final(file);
            }
            FORMAT_ID_MP3 => {
                trim.delay = track.delay.unwrap_or(0) as usize;
                trim.length = non_zero(declared_length);
                trim.min_length = declared_length.saturating_sub(MP3_COUNT_TOLERANCE);
            }
            FORMAT_ID_OGG => {
                if let Some(end) = ogg::final_position(file, track.id)? {
                    trim.length = end.checked_sub(trim.delay);
                }
            }
            FORMAT_ID_MKV => trim.padding = frames_in(webm::padding_seconds(file)?),
            FORMAT_ID_ISOMP4 => {
                if let Some(edit) = mp4::first_edit(file, track.id) {
                    trim.delay = frames_in(edit.start_seconds.min(MAX_MP4_DELAY_SECONDS));
                    trim.length = non_zero(frames_in(edit.length_seconds));
                }
            }
            _ => {}
        }
        Ok(trim)
    }

    /// Refuses a file that was cut, given how many frames it holds, and whether its last packet
    /// ends where the file does.
    pub fn check_whole(&self, frames: usize, ends_with_packet: bool) -> Result<(), String> {
        if frames >= self.min_length || (self.may_overstate && ends_with_packet) {
            return Ok(());
        }
        let declared = self.length.unwrap_or(self.min_length);
        Err(cut_short(format!(
            "it declares {declared} samples but holds {frames}"
        )))
    }

    /// Drops the padding from the end of a track that has been decoded.
    pub fn drop_padding(&self, downmix: &mut Downmix) -> Result<(), String> {
        let decoded = downmix.frame_count();
        let padding = match self.length {
            Some(length) => decoded.checked_sub(length),
            None => non_zero(self.padding),
        };
        match padding {
            // A larger excess is not padding but a wrong length, as in MP3 files that were joined.
            Some(padding) if padding <= MAX_CODEC_PADDING => downmix.drop_padding(padding),
            _ => Ok(()),
        }
    }
}

/// Whether a FLAC encoder went back to fill in its header. One that writes to a pipe cannot, and
/// leaves the checksum of the samples zero.
fn is_flac_header_final(file: &[u8]) -> bool {
    array_at(file, FLAC_CHECKSUM_OFFSET) != Some([0; 16])
}

fn non_zero(frames: usize) -> Option<usize> {
    (frames > 0).then_some(frames)
}
