//! Finds where someone starts and stops speaking, in audio that arrives in pieces.
//!
//! The `earshot` network scores each frame of 16 ms. It also gives high scores to hum, to fans and to
//! loud hiss, so the level of the sound is judged too. A turn starts only where the level varies as
//! it does in speech, and it goes on only while the level is above that of the background.

mod levels;
#[cfg(test)]
mod tests;

use std::time::Duration;

use self::levels::{Levels, SMOOTHED_FRAMES};
use crate::resample::{StreamResampler, check_clip_rate};

/// The rate and the frame that the network takes.
const RATE: u32 = 16_000;
const FRAME_SAMPLES: usize = 256;
const FRAME: Duration = Duration::from_millis(16);

/// A shorter sound is a click or a knock.
const MIN_SPEECH_FRAMES: usize = 8;
/// The start of a turn is judged on at most this many frames.
const MAX_START_FRAMES: usize = 32;
/// The network's score rises about this long after the speech has begun.
const ONSET_FRAMES: usize = 3;
/// In speech, several frames are this much louder than the quietest frame near them.
const SPEECH_RANGE_DB: f32 = 8.0;
const MIN_LOUD_FRAMES: usize = 3;
/// A frame that is less than this above the background is silence, whatever its score.
const BACKGROUND_MARGIN_DB: f32 = 6.0;
/// A gap within a word is shorter than this.
const PAUSE_FRAMES: usize = 10;

/// What counts as a turn.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TurnSettings {
    /// The least score of a frame of speech, from 0 to 1.
    pub threshold: f32,
    /// The silence that ends a turn.
    pub silence: Duration,
}

/// A change in what the speaker does. Each time counts from the detector's first sample.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TurnEvent {
    /// Speech began at this time, which is up to about half a second ago.
    Started(Duration),
    /// A short silence lasted until this time. It may become the end of the turn.
    Paused(Duration),
    /// The speech goes on after a pause.
    Resumed,
    /// The silence that ends the turn was complete at this time.
    Stopped(Duration),
}

/// Follows one speaker. Its events do not depend on how the audio is cut into pieces.
pub struct TurnDetector {
    /// May be changed at any time.
    pub settings: TurnSettings,
    resampler: Option<StreamResampler>,
    network: Box<earshot::Detector>,
    /// Samples at [`RATE`] that do not fill a frame yet.
    unread: Vec<f32>,
    frames_read: u32,
    levels: Levels,
    state: State,
}

enum State {
    /// The latest frames, of which there are `high_scores`, may be the start of a turn.
    Waiting {
        high_scores: usize,
    },
    InTurn {
        silent_frames: usize,
    },
}

impl TurnDetector {
    /// A detector for mono audio at `rate`. An error continues a sentence about that audio.
    pub fn new(rate: u32, settings: TurnSettings) -> Result<Self, String> {
        check_clip_rate(rate)?;
        let resampler = (rate != RATE).then(|| StreamResampler::new(rate, RATE));
        Ok(Self {
            settings,
            resampler: resampler.transpose().map_err(|error| error.to_string())?,
            network: earshot::Detector::default_boxed(),
            unread: Vec::new(),
            frames_read: 0,
            levels: Levels::default(),
            state: State::Waiting { high_scores: 0 },
        })
    }

    /// Takes the next samples, and gives what has happened in them.
    pub fn push(&mut self, samples: &[f32]) -> Result<Vec<TurnEvent>, String> {
        let mut unread = std::mem::take(&mut self.unread);
        match &mut self.resampler {
            Some(resampler) => {
                unread.extend(resampler.push(samples).map_err(|error| error.to_string())?);
            }
            None => unread.extend(samples),
        }
        let (frames, rest) = unread.as_chunks::<FRAME_SAMPLES>();
        let events = frames.iter().filter_map(|frame| self.read(frame)).collect();
        self.unread = rest.to_vec();
        Ok(events)
    }

    /// Forgets a turn that is under way. If the speech goes on, it starts a new turn.
    pub fn end_turn(&mut self) {
        self.state = State::Waiting { high_scores: 0 };
    }

    fn read(&mut self, frame: &[f32; FRAME_SAMPLES]) -> Option<TurnEvent> {
        // Resampling can take a loud sample past full scale, which the network does not accept.
        let frame = frame.map(|sample| sample.clamp(-1.0, 1.0));
        let has_high_score = self.network.predict_f32(&frame) >= self.settings.threshold;
        self.levels.push(&frame);
        self.frames_read = self.frames_read.saturating_add(1);
        match self.state {
            State::Waiting { high_scores } if has_high_score => self.try_to_start(high_scores + 1),
            State::Waiting { .. } => {
                self.state = State::Waiting { high_scores: 0 };
                None
            }
            State::InTurn { silent_frames } => {
                let is_audible = self.levels.above_background() >= BACKGROUND_MARGIN_DB;
                if has_high_score && is_audible {
                    self.state = State::InTurn { silent_frames: 0 };
                    (silent_frames >= PAUSE_FRAMES).then_some(TurnEvent::Resumed)
                } else {
                    self.extend_silence(silent_frames + 1)
                }
            }
        }
    }

    fn try_to_start(&mut self, high_scores: usize) -> Option<TurnEvent> {
        self.state = State::Waiting { high_scores };
        if high_scores < MIN_SPEECH_FRAMES {
            return None;
        }
        // The level of any sound rises as it is switched on, so those frames prove nothing.
        let judged = MAX_START_FRAMES.min(high_scores - SMOOTHED_FRAMES);
        if self.levels.count_loud(judged, SPEECH_RANGE_DB) < MIN_LOUD_FRAMES {
            return None;
        }
        self.state = State::InTurn { silent_frames: 0 };
        let frames_ago = high_scores.min(MAX_START_FRAMES) + ONSET_FRAMES;
        let start = self.now().saturating_sub(FRAME * frames_ago as u32);
        Some(TurnEvent::Started(start))
    }

    fn extend_silence(&mut self, silent_frames: usize) -> Option<TurnEvent> {
        if FRAME * silent_frames as u32 >= self.settings.silence {
            self.end_turn();
            return Some(TurnEvent::Stopped(self.now()));
        }
        self.state = State::InTurn { silent_frames };
        (silent_frames == PAUSE_FRAMES).then(|| TurnEvent::Paused(self.now()))
    }

    fn now(&self) -> Duration {
        FRAME * self.frames_read
    }
}
