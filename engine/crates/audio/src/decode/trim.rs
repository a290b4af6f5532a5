//! Tells the recording from the delay and padding that an encoder put around it.

use symphonia::core::formats::well_known::{
    FORMAT_ID_FLAC, FORMAT_ID_ISOMP4, FORMAT_ID_MKV, FORMAT_ID_MP3, FORMAT_ID_OGG,
};
use symphonia::core::formats::{FormatId, Track};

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
            FORMAT_ID_FLAC => trim.min_length = declared_length,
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

    /// Refuses a file that was cut, and drops the padding from one that is whole.
    pub fn apply_to_end(&self, downmix: &mut Downmix) -> Result<(), String> {
        let decoded = downmix.frame_count();
        if decoded < self.min_length {
            let declared = self.length.unwrap_or(self.min_length);
            return Err(cut_short(format!(
                "it declares {declared} samples but holds {decoded}"
            )));
        }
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

fn non_zero(frames: usize) -> Option<usize> {
    (frames > 0).then_some(frames)
}
