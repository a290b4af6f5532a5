//! Brings a reply to the loudness that its request asks for.
//!
//! Each voice gets one gain, so that what it says quietly stays quiet. The gain is measured on the
//! voice's first speech, and the reply is held back until there is enough of that.

use std::collections::{HashMap, VecDeque};

use descant_audio::{Format, Loudness};

use super::segment_queue::SegmentEvent;
use crate::request::{Input, Request};

/// The gain of a reply that is not streamed is measured on this much speech.
const WHOLE_REPLY_SECONDS: usize = 90;
/// A stream's gain is measured on this much speech, since its listener is waiting.
const STREAM_SECONDS: usize = 3;
/// Pauses and other voices may lie within that speech. The audio that is held back is at most this
/// many times as long.
const MAX_HELD_FACTOR: usize = 2;

#[derive(Clone, PartialEq, Eq, Hash)]
struct Voice {
    /// `None` is the request's own voice.
    name: Option<String>,
    sample_rate: u32,
}

/// Takes a reply's events, and gives them in the same order with their samples amplified.
pub struct Leveller {
    target: Loudness,
    /// A gain is measured once this many samples of speech are held.
    enough_speech: usize,
    /// The text is still being written, and its writer may wait to hear a segment before going on.
    is_text_live: bool,
    gains: HashMap<Voice, f32>,
    /// The voice of the segment that is coming in.
    voice: Voice,
    held: VecDeque<Held>,
}

struct Held {
    event: SegmentEvent,
    /// The voice whose gain these samples still lack. `None` if the event is ready.
    awaited_voice: Option<Voice>,
}

impl Leveller {
    /// `None` if the request leaves the loudness as the model gives it.
    pub fn new(request: &Request, sample_rate: u32) -> Option<Self> {
        let target = Loudness {
            lufs: request.options.loudness?,
            true_peak: request.options.peak_limit()?,
            format: request
                .encoding
                .map_or(Format::Pcm, |encoding| encoding.format),
            asked_rate: request.encoding.and_then(|encoding| encoding.sample_rate),
        };
        let seconds = if request.is_streamed {
            STREAM_SECONDS
        } else {
            WHOLE_REPLY_SECONDS
        };
        Some(Self {
            target,
            enough_speech: seconds * sample_rate as usize,
            is_text_live: request.is_streamed && !matches!(request.input, Input::Text(_)),
            gains: HashMap::new(),
            voice: Voice {
                name: None,
                sample_rate,
            },
            held: VecDeque::new(),
        })
    }

    /// Aims at the loudness that the samples will have in this format, and at this rate.
    pub fn set_encoding(&mut self, format: Format, asked_rate: Option<u32>) {
        self.target.format = format;
        self.target.asked_rate = asked_rate;
    }

    pub fn push(&mut self, mut event: SegmentEvent) {
        let mut awaited_voice = None;
        let mut must_release = false;
        match &mut event {
            SegmentEvent::Start { delivery, .. } => {
                self.voice = Voice {
                    name: delivery.voice.clone(),
                    sample_rate: delivery.sample_rate,
                };
            }
            SegmentEvent::Samples(samples) if samples.iter().all(|&sample| sample == 0.0) => {}
            SegmentEvent::Samples(samples) => match self.gains.get(&self.voice) {
                Some(&gain) => amplify(samples, gain),
                None => awaited_voice = Some(self.voice.clone()),
            },
            SegmentEvent::End { .. } => must_release = self.is_text_live,
            SegmentEvent::Done { .. } => must_release = true,
            SegmentEvent::ChapterEnd => {}
            SegmentEvent::Progress => return,
        }
        self.held.push_back(Held {
            event,
            awaited_voice,
        });
        if must_release {
            self.release_all();
        }
    }

    /// The next event, unless it must wait for more of its voice's speech.
    pub fn pop(&mut self) -> Option<SegmentEvent> {
        if let Some(voice) = self.held.front()?.awaited_voice.clone() {
            let is_full = self.held_samples() >= MAX_HELD_FACTOR * self.enough_speech;
            let speech_samples: usize = self.speech_of(&voice).map(<[f32]>::len).sum();
            if speech_samples < self.enough_speech && !is_full {
                return None;
            }
            self.release(voice);
        }
        self.held.pop_front().map(|held| held.event)
    }

    /// Makes every event ready, with gains from whatever speech is held.
    pub fn release_all(&mut self) {
        while let Some(voice) = self.held.iter().find_map(|held| held.awaited_voice.clone()) {
            self.release(voice);
        }
    }

    /// The memory of the audio that is held back.
    pub fn held_bytes(&self) -> usize {
        self.held_samples() * size_of::<f32>()
    }

    fn held_samples(&self) -> usize {
        self.held.iter().map(|held| held.samples().len()).sum()
    }

    fn speech_of<'a>(&'a self, voice: &'a Voice) -> impl Iterator<Item = &'a [f32]> {
        let is_own = move |held: &&Held| held.awaited_voice.as_ref() == Some(voice);
        self.held.iter().filter(is_own).map(Held::samples)
    }

    /// Measures the gain of `voice`, and applies it. Audio that is too quiet to measure stays as it
    /// is, and leaves the gain to be measured on later speech.
    fn release(&mut self, voice: Voice) {
        let speech = Vec::from_iter(self.speech_of(&voice)).concat();
        let gain = self.target.gain_for(&speech, voice.sample_rate);
        for held in &mut self.held {
            let is_own = held.awaited_voice.take_if(|own| *own == voice).is_some();
            if is_own && let SegmentEvent::Samples(samples) = &mut held.event {
                amplify(samples, gain.unwrap_or(1.0));
            }
        }
        if let Some(gain) = gain {
            self.gains.insert(voice, gain);
        }
    }
}

impl Held {
    fn samples(&self) -> &[f32] {
        match &self.event {
            SegmentEvent::Samples(samples) => samples,
            _ => &[],
        }
    }
}

fn amplify(samples: &mut [f32], gain: f32) {
    for sample in samples {
        *sample *= gain;
    }
}
