//! A session's input audio buffer, and the turns that are detected in it.

use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use descant_audio::decode::{PcmLayout, SampleType};
use descant_audio::{Format, TurnDetector, TurnEvent, a_law_level, mu_law_level, wav_file};
use descant_session::request::Recording;
use plugin_api::Error;

use super::settings::InputSettings;
use crate::app::App;
use crate::error::ApiError;
use crate::id::random_id;
use crate::memory::Buffer;

/// The most audio that the buffer holds.
const MAX_BUFFERED: Duration = Duration::from_secs(15 * 60);
/// The protocol's least audio in a commit.
const MIN_COMMITTED: Duration = Duration::from_millis(100);
/// With turn detection, this much audio is kept between turns, for the next turn's padding and for a
/// commit of speech that was not detected.
const KEPT_BETWEEN_TURNS: Duration = Duration::from_secs(10);
const SAMPLE_BYTES: usize = size_of::<i16>();

/// All times count from the session's first sample.
pub struct AudioInput {
    app: Arc<App>,
    settings: InputSettings,
    /// The audio that is not committed, as 16-bit samples at the input's rate.
    buffer: Buffer,
    /// The first half of a sample whose second half is in the next message.
    odd_byte: Option<u8>,
    /// The time at which the format last changed.
    origin: Duration,
    /// The samples since then, including those in the buffer.
    samples_received: usize,
    /// With the time of its first sample.
    detector: Option<(TurnDetector, Duration)>,
    turn: Option<Turn>,
}

/// A turn whose speech has started. It begins where the buffer does.
struct Turn {
    item_id: String,
    /// The time until which the speaker was found to pause, if the speech has not gone on since.
    pause: Option<Duration>,
}

/// What turn detection has found.
pub enum InputEvent {
    Started {
        item_id: String,
        time: Duration,
    },
    /// The speech goes on after a pause.
    Resumed,
    Stopped {
        time: Duration,
        utterance: Utterance,
    },
}

/// The audio of one turn.
pub struct Utterance {
    pub item_id: String,
    /// 16-bit samples.
    audio: Buffer,
    rate: u32,
}

impl AudioInput {
    pub fn new(app: &Arc<App>, settings: InputSettings) -> Self {
        Self {
            app: app.clone(),
            settings,
            buffer: Buffer::new(app),
            odd_byte: None,
            origin: Duration::ZERO,
            samples_received: 0,
            detector: None,
            turn: None,
        }
    }

    pub fn settings(&self) -> InputSettings {
        self.settings
    }

    /// Takes new settings. Another format empties the buffer.
    pub fn configure(&mut self, settings: InputSettings) {
        if (settings.format, settings.rate) != (self.settings.format, self.settings.rate) {
            let origin = self.now();
            *self = Self::new(&self.app, settings);
            self.origin = origin;
        }
        if settings.turn_detection.is_none() {
            self.detector = None;
            self.turn = None;
        }
        self.settings = settings;
    }

    /// Whether speech has started and not stopped.
    pub fn is_in_turn(&self) -> bool {
        self.turn.is_some()
    }

    /// Refuses `length` more bytes if they do not fit. Turn detection makes room by itself.
    pub fn check_room(&self, length: usize) -> Result<(), ApiError> {
        let samples = match self.settings.format {
            Format::Pcm => length / SAMPLE_BYTES,
            _ => length,
        };
        let total = self.duration_of(self.buffered_samples() + samples);
        if self.settings.turn_detection.is_some() || total <= MAX_BUFFERED {
            return Ok(());
        }
        let message = format!(
            "the input audio buffer holds at most {} s; commit it or clear it",
            MAX_BUFFERED.as_secs()
        );
        let error = ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, message);
        Err(error.with_code("input_audio_buffer_full"))
    }

    /// Adds bytes in the input's format, and gives what turn detection has found in them.
    pub fn append(&mut self, bytes: &[u8]) -> Result<Vec<InputEvent>, ApiError> {
        let mut pcm = Vec::from_iter(self.odd_byte.take());
        pcm.extend(to_pcm(self.settings.format, bytes));
        if pcm.len() % SAMPLE_BYTES == 1 {
            self.odd_byte = pcm.pop();
        }
        let start = self.now();
        self.buffer.extend(&pcm)?;
        self.samples_received += pcm.len() / SAMPLE_BYTES;

        let Some(detection) = self.settings.turn_detection else {
            return Ok(Vec::new());
        };
        let (detector, origin) = match &mut self.detector {
            Some(started) => started,
            absent => {
                let detector = TurnDetector::new(self.settings.rate, detection.turns);
                absent.insert((detector.map_err(Error::failed)?, start))
            }
        };
        detector.settings = detection.turns;
        let origin = *origin;
        let mut events = Vec::new();
        for found in detector.push(&to_floats(&pcm)).map_err(Error::failed)? {
            events.extend(self.follow(found, origin, detection.prefix_padding));
        }
        events.extend(self.make_room());
        Ok(events)
    }

    /// `origin` is the time from which the detector counts.
    fn follow(
        &mut self,
        found: TurnEvent,
        origin: Duration,
        padding: Duration,
    ) -> Option<InputEvent> {
        match found {
            TurnEvent::Started(time) => {
                self.take_before((origin + time).saturating_sub(padding));
                let item_id = random_id("item_");
                self.turn = Some(Turn {
                    item_id: item_id.clone(),
                    pause: None,
                });
                let time = self.buffer_start();
                Some(InputEvent::Started { item_id, time })
            }
            TurnEvent::Paused(time) => {
                self.turn.as_mut()?.pause = Some(origin + time);
                None
            }
            TurnEvent::Resumed => {
                self.turn.as_mut()?.pause = None;
                Some(InputEvent::Resumed)
            }
            TurnEvent::Stopped(time) => Some(self.stop_turn(origin + time)),
        }
    }

    /// Ends a turn that has filled the buffer, or drops old audio between turns.
    fn make_room(&mut self) -> Option<InputEvent> {
        let buffered = self.duration_of(self.buffered_samples());
        if self.is_in_turn() && buffered >= MAX_BUFFERED {
            self.restart_detector();
            return Some(self.stop_turn(self.now()));
        }
        if !self.is_in_turn() && buffered > 2 * KEPT_BETWEEN_TURNS {
            self.take_before(self.now() - KEPT_BETWEEN_TURNS);
        }
        None
    }

    fn stop_turn(&mut self, time: Duration) -> InputEvent {
        let utterance = self.end_turn(time);
        InputEvent::Stopped { time, utterance }
    }

    /// A copy of the turn so far, if the speaker is in a pause that may end it.
    pub fn paused_turn(&self) -> Option<Utterance> {
        let turn = self.turn.as_ref()?;
        let audio = &self.buffer.bytes[..self.offset_of(turn.pause?)];
        let mut copy = Buffer::new(&self.app);
        copy.extend(audio).ok()?;
        Some(Utterance {
            item_id: turn.item_id.clone(),
            audio: copy,
            rate: self.settings.rate,
        })
    }

    /// Takes all of the buffer, as the client asks. If that ends a detected turn, the time is given.
    pub fn commit(&mut self) -> Result<(Utterance, Option<Duration>), ApiError> {
        let buffered = self.duration_of(self.buffered_samples());
        if buffered < MIN_COMMITTED {
            let message = format!(
                "the input audio buffer has {} ms of audio, and a commit needs {} ms",
                buffered.as_millis(),
                MIN_COMMITTED.as_millis()
            );
            return Err(ApiError::bad_request(message).with_code("input_audio_buffer_commit_empty"));
        }
        let stop = self.is_in_turn().then(|| self.now());
        self.odd_byte = None;
        self.restart_detector();
        Ok((self.end_turn(self.now()), stop))
    }

    /// Drops the buffer, and any turn that is under way.
    pub fn clear(&mut self) {
        self.buffer = Buffer::new(&self.app);
        self.odd_byte = None;
        self.turn = None;
        self.restart_detector();
    }

    fn restart_detector(&mut self) {
        if let Some((detector, _)) = &mut self.detector {
            detector.end_turn();
        }
    }

    /// Makes an utterance of bytes in the input's format, which do not go through the buffer.
    pub fn utterance_of(&self, item_id: String, bytes: &[u8]) -> Result<Utterance, ApiError> {
        let mut audio = Buffer::new(&self.app);
        audio.extend(&to_pcm(self.settings.format, bytes))?;
        Ok(Utterance {
            item_id,
            audio,
            rate: self.settings.rate,
        })
    }

    fn end_turn(&mut self, time: Duration) -> Utterance {
        let item_id = self.turn.take().map(|turn| turn.item_id);
        Utterance {
            item_id: item_id.unwrap_or_else(|| random_id("item_")),
            audio: self.take_before(time),
            rate: self.settings.rate,
        }
    }

    /// Removes the audio before `time` from the buffer.
    fn take_before(&mut self, time: Duration) -> Buffer {
        let mut later = Buffer::new(&self.app);
        later.bytes = self.buffer.bytes.split_off(self.offset_of(time));
        let mut earlier = std::mem::replace(&mut self.buffer, later);
        for buffer in [&mut earlier, &mut self.buffer] {
            buffer.charge.resize_unchecked(buffer.bytes.len());
        }
        earlier
    }

    /// The place of `time` in the buffer's bytes, or else the nearer end of the buffer.
    fn offset_of(&self, time: Duration) -> usize {
        let since_start = time.saturating_sub(self.buffer_start());
        let samples = since_start.as_secs_f64() * f64::from(self.settings.rate);
        self.buffered_samples().min(samples.round() as usize) * SAMPLE_BYTES
    }

    fn buffered_samples(&self) -> usize {
        self.buffer.bytes.len() / SAMPLE_BYTES
    }

    fn buffer_start(&self) -> Duration {
        self.origin + self.duration_of(self.samples_received - self.buffered_samples())
    }

    fn now(&self) -> Duration {
        self.origin + self.duration_of(self.samples_received)
    }

    fn duration_of(&self, samples: usize) -> Duration {
        Duration::from_secs(samples as u64) / self.settings.rate
    }
}

impl Utterance {
    pub fn seconds(&self) -> f64 {
        (self.audio.bytes.len() / SAMPLE_BYTES) as f64 / f64::from(self.rate)
    }

    pub fn to_wav(&self) -> Vec<u8> {
        wav_file(self.rate, &to_floats(&self.audio.bytes))
    }

    /// The audio stays charged until the recogniser has read it, and so do the `request_bytes` of the
    /// request that it goes into.
    pub fn into_recording(mut self, request_bytes: usize) -> Result<Recording, ApiError> {
        self.audio.charge.grow(request_bytes)?;
        let layout = PcmLayout {
            rate: self.rate,
            channels: 1,
            sample_type: SampleType::I16,
        };
        Ok(Recording::pcm(self.audio, layout, f32::INFINITY))
    }
}

fn to_pcm(format: Format, bytes: &[u8]) -> Vec<u8> {
    let level = match format {
        Format::Mulaw => mu_law_level,
        Format::Alaw => a_law_level,
        _ => return bytes.to_vec(),
    };
    bytes
        .iter()
        .flat_map(|&code| level(code).to_le_bytes())
        .collect()
}

fn to_floats(pcm: &[u8]) -> Vec<f32> {
    let (samples, _) = pcm.as_chunks::<SAMPLE_BYTES>();
    let level = |bytes: &[u8; SAMPLE_BYTES]| f32::from(i16::from_le_bytes(*bytes)) / 32768.0;
    samples.iter().map(level).collect()
}
