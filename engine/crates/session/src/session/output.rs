//! The end of a request's path: puts gaps between segments, changes their speed, and encodes them.

use std::collections::VecDeque;
use std::time::Duration;

use descant_audio::{Encoder, StreamResampler, Stretcher};
use descant_runtime::Warnings;
use descant_text::Cue;
use plugin_api::{Error, Result};

use super::event::{AudioChunk, AudioHeader, Event};
use crate::model::Model;
use crate::request::{Encoding, Files, Request};

type Events = VecDeque<Event>;

pub struct AudioOutput {
    sample_rate: u32,
    speed: f32,
    /// The request's speed, or 1 if the model sees to it.
    stretch: f32,
    /// The silence between two sentences, at the request's speed.
    gap_seconds: f32,
    /// `None` if the request wants plain samples.
    files: Option<FileWriter>,
    /// The request's text, until the file that holds all of it begins.
    whole_text: Option<String>,
    segment: Option<OpenSegment>,
    follows_speech: bool,
    samples_given: usize,
    cues: Vec<Cue>,
}

/// How a segment's audio is fitted into the reply.
pub struct Delivery {
    pub is_pause: bool,
    /// `None` is the request's own voice.
    pub voice: Option<String>,
    /// What the text's structure adds to the gap before the segment, at speed 1.
    pub extra_silence: Duration,
    /// How fast the text asks for the segment to be spoken, as a factor of the request's speed.
    pub rate: f32,
    /// The sample rate of the segment's voice, which may not be that of the reply.
    pub sample_rate: u32,
}

impl Delivery {
    /// Speech at `sample_rate`, with no more than the usual gap before it.
    pub fn plain(sample_rate: u32) -> Self {
        Self {
            is_pause: false,
            voice: None,
            extra_silence: Duration::ZERO,
            rate: 1.0,
            sample_rate,
        }
    }
}

/// The segment that has started and not ended.
struct OpenSegment {
    is_pause: bool,
    start: Duration,
    resampler: Option<StreamResampler>,
    stretcher: Option<Stretcher>,
}

struct FileWriter {
    encoding: Encoding,
    is_streamed: bool,
    model_rate: u32,
    /// In dBTP.
    peak_limit: Option<f32>,
    /// The encoder of the open file, or else of the next one.
    encoder: Encoder,
    is_file_open: bool,
}

impl AudioOutput {
    /// Fails if the request's format does not have its sample rate.
    pub fn new(model: &Model, request: &Request) -> Result<Self> {
        let offer = model.offer();
        let speed = request.options.speed.unwrap_or(1.0);
        let is_speed_native = offer.has_native_speed && !request.is_streamed;
        let gap_field = offer.segment_gap_field.as_ref();
        let asked_gap = gap_field.and_then(|name| request.plugin_fields.get(name)?.as_f64());
        let gap_seconds =
            asked_gap.map_or(offer.segment_gap_seconds, |seconds| seconds as f32) / speed;
        let files = match request.encoding {
            Some(encoding) => Some(FileWriter::new(
                encoding,
                request.is_streamed,
                offer.sample_rate,
                request.options.peak_limit(),
            )?),
            None => None,
        };
        Ok(Self {
            sample_rate: offer.sample_rate,
            speed,
            stretch: if is_speed_native { 1.0 } else { speed },
            gap_seconds,
            files,
            whole_text: None,
            segment: None,
            follows_speech: false,
            samples_given: 0,
            cues: Vec::new(),
        })
    }

    /// A reply that is one file has `text` in its header, in place of its first segment's.
    pub fn set_whole_text(&mut self, text: String) {
        if self
            .files
            .as_ref()
            .is_some_and(|files| files.encoding.files == Files::One)
        {
            self.whole_text = Some(text);
        }
    }

    pub fn sample_rate(&self) -> u32 {
        self.sample_rate
    }

    pub fn encoded_sample_rate(&self) -> u32 {
        self.files
            .as_ref()
            .map_or(self.sample_rate, |files| files.encoder.rate())
    }

    pub fn samples_given(&self) -> usize {
        self.samples_given
    }

    pub fn take_cues(&mut self) -> Vec<Cue> {
        std::mem::take(&mut self.cues)
    }

    pub fn is_in_segment(&self) -> bool {
        self.segment.is_some()
    }

    /// `text` is as much of the segment's as is known.
    pub fn start_segment(
        &mut self,
        text: String,
        delivery: &Delivery,
        warnings: &Warnings,
        events: &mut Events,
    ) -> Result<()> {
        if let Some(files) = &mut self.files
            && !files.is_file_open
        {
            files.is_file_open = true;
            events.push_back(Event::FileStart(AudioHeader {
                text: self.whole_text.take().unwrap_or(text),
                sample_rate: files.encoder.rate(),
                warning: warnings.line(),
            }));
        }
        let is_pause = delivery.is_pause;
        if self.follows_speech && !is_pause {
            let extra_seconds = delivery.extra_silence.as_secs_f64() / f64::from(self.speed);
            let seconds = f64::from(self.gap_seconds) + extra_seconds;
            let length = (seconds * f64::from(self.sample_rate)).round() as usize;
            self.give(vec![0.0; length], events)?;
        }
        self.follows_speech = !is_pause;

        let resampler = (delivery.sample_rate != self.sample_rate)
            .then(|| StreamResampler::new(delivery.sample_rate, self.sample_rate))
            .transpose()
            .map_err(Error::failed)?;
        // A pause lasts as long as it says, at any speed.
        let stretch = self.stretch * delivery.rate;
        let stretcher =
            (stretch != 1.0 && !is_pause).then(|| Stretcher::new(self.sample_rate, stretch));
        self.segment = Some(OpenSegment {
            is_pause,
            start: self.time(),
            resampler,
            stretcher,
        });
        Ok(())
    }

    /// Adds samples to the open segment.
    pub fn push(&mut self, mut samples: Vec<f32>, events: &mut Events) -> Result<()> {
        if let Some(segment) = &mut self.segment {
            if let Some(resampler) = &mut segment.resampler {
                samples = resampler.push(&samples).map_err(Error::failed)?;
            }
            if let Some(stretcher) = &mut segment.stretcher {
                samples = stretcher.push(&samples);
            }
        }
        self.give(samples, events)
    }

    /// Ends the open segment, if there is one. `text` is all of the segment's.
    pub fn end_segment(&mut self, text: String, events: &mut Events) -> Result<()> {
        let resampler = self.segment.as_mut().and_then(|open| open.resampler.take());
        if let Some(resampler) = resampler {
            self.push(resampler.finish().map_err(Error::failed)?, events)?;
        }
        let Some(segment) = self.segment.take() else {
            return Ok(());
        };
        if let Some(stretcher) = segment.stretcher {
            self.give(stretcher.finish(), events)?;
        }
        if !segment.is_pause {
            self.cues.push(Cue {
                start: segment.start,
                end: self.time(),
                text: text.trim().into(),
            });
        }
        if self
            .files
            .as_ref()
            .is_some_and(|files| files.encoding.files == Files::PerSegment)
        {
            self.end_file(events)?;
        }
        events.push_back(Event::SegmentEnd);
        Ok(())
    }

    /// Ends the open file, if there is one.
    pub fn end_file(&mut self, events: &mut Events) -> Result<()> {
        match &mut self.files {
            Some(files) if files.is_file_open => files.end_file(events),
            _ => Ok(()),
        }
    }

    fn give(&mut self, samples: Vec<f32>, events: &mut Events) -> Result<()> {
        if samples.is_empty() {
            return Ok(());
        }
        self.samples_given += samples.len();
        let duration = self.duration_of(samples.len());
        events.push_back(match &mut self.files {
            Some(files) => Event::Audio(AudioChunk {
                bytes: files.encode(&samples)?,
                duration,
            }),
            None => Event::Samples(samples),
        });
        Ok(())
    }

    fn time(&self) -> Duration {
        self.duration_of(self.samples_given)
    }

    fn duration_of(&self, samples: usize) -> Duration {
        Duration::from_secs_f64(samples as f64 / f64::from(self.sample_rate))
    }
}

impl FileWriter {
    fn new(
        encoding: Encoding,
        is_streamed: bool,
        model_rate: u32,
        peak_limit: Option<f32>,
    ) -> Result<Self> {
        let is_streamed = is_streamed && encoding.files != Files::PerChunk;
        let encoder = new_encoder(encoding, is_streamed, model_rate, peak_limit)?;
        Ok(Self {
            encoding,
            is_streamed,
            model_rate,
            peak_limit,
            encoder,
            is_file_open: false,
        })
    }

    fn encode(&mut self, samples: &[f32]) -> Result<Vec<u8>> {
        let bytes = match self.encoding.files {
            Files::PerChunk => self.replace_encoder()?.whole(samples),
            Files::One | Files::PerSegment => self.encoder.push(samples),
        };
        bytes.map_err(Error::failed)
    }

    fn end_file(&mut self, events: &mut Events) -> Result<()> {
        self.is_file_open = false;
        if self.encoding.files == Files::PerChunk {
            return Ok(());
        }
        let ending = self.replace_encoder()?.finish().map_err(Error::failed)?;
        events.push_back(Event::Audio(AudioChunk {
            bytes: ending.tail,
            duration: Duration::ZERO,
        }));
        events.push_back(Event::FileEnd {
            header: ending.head,
        });
        Ok(())
    }

    /// Makes an encoder for the next file, and returns the old one.
    fn replace_encoder(&mut self) -> Result<Encoder> {
        let next = new_encoder(
            self.encoding,
            self.is_streamed,
            self.model_rate,
            self.peak_limit,
        )?;
        Ok(std::mem::replace(&mut self.encoder, next))
    }
}

fn new_encoder(
    encoding: Encoding,
    is_streamed: bool,
    model_rate: u32,
    peak_limit: Option<f32>,
) -> Result<Encoder> {
    let encoder = if is_streamed {
        Encoder::streamed(encoding.format, model_rate, encoding.sample_rate)
    } else {
        Encoder::file(encoding.format, model_rate, encoding.sample_rate)
    };
    let mut encoder = encoder.map_err(|problem| Error::invalid("sample_rate", problem))?;
    if let Some(decibels) = peak_limit {
        encoder.limit_true_peak(decibels);
    }
    Ok(encoder)
}
