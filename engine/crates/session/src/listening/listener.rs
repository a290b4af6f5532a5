//! A recogniser that is set up to hear one request's speech.

use std::sync::Arc;
use std::time::Duration;

use descant_audio::Stretcher;
use descant_text::{Lexicon, TimedWord, spoken_word_times, text_to_align, written_words};
use plugin_api::transcription::{TranscriptionRequest, TranscriptionTask, Word};
use plugin_api::{Error, Result};

use super::judge::{Verdict, judge};
use super::needs::times_words;
use crate::model::Model;
use crate::pool::SHORT_JOBS;
use crate::request::Request;
use crate::transcription::Recogniser;

/// Hears the segments that one model speaks for one request. A clone is cheap.
#[derive(Clone)]
pub struct Listener {
    recogniser: Recogniser,
    /// `None` has the recogniser detect it.
    language: Option<String>,
    /// Why the recogniser cannot be trusted with the speech's language.
    language_problem: Option<String>,
    rate: u32,
    /// The speed at which the model itself speaks. Any other change of speed comes later.
    speed: f32,
    /// The silence that the model puts between sentences.
    gap_seconds: f64,
}

/// The words of one segment.
pub struct SegmentWords {
    /// Timed from the segment's start.
    pub words: Vec<TimedWord>,
    /// The length of the audio in which they were timed, which may have had another speed.
    pub length: Duration,
}

impl Listener {
    /// A listener for what `model` makes of `request`.
    pub fn new(recogniser: Recogniser, model: &Model, request: &Request) -> Self {
        let offer = model.offer();
        let language = match offer.languages.as_slice() {
            [only] if !offer.takes_any_language => Some(only.as_str()),
            _ => request.options.asked_language(),
        };
        let language_problem = language_problem(&recogniser, model, language);
        let is_speed_native = offer.has_native_speed && !request.is_streamed;
        let gap_field = offer.segment_gap_field.as_ref();
        let asked_gap = gap_field.and_then(|name| request.plugin_fields.get(name)?.as_f64());
        Self {
            recogniser,
            language: language
                .filter(|_| language_problem.is_none())
                .map(String::from),
            language_problem,
            rate: offer.sample_rate,
            speed: request
                .options
                .speed
                .filter(|_| is_speed_native)
                .unwrap_or(1.0),
            gap_seconds: asked_gap.unwrap_or(offer.segment_gap_seconds.into()),
        }
    }

    /// Why the recogniser may not understand the speech, if that is so.
    pub fn language_problem(&self) -> Option<&str> {
        self.language_problem.as_deref()
    }

    /// Transcribes `samples`, and judges whether they say `expected`. The recogniser is never told
    /// that text, since it would then hear it.
    pub async fn check(self, expected: String, samples: Arc<[f32]>) -> Result<Verdict> {
        let samples = self.at_usual_pace(samples).await?;
        let request = TranscriptionRequest {
            language: self.language,
            wants_word_times: times_words(&self.recogniser),
            ..TranscriptionRequest::default()
        };
        let transcript = self
            .recogniser
            .transcribe(&samples, self.rate, request)
            .await?;
        let job = move || {
            Ok(judge(
                &expected,
                &transcript,
                &samples,
                self.rate,
                self.gap_seconds,
            ))
        };
        SHORT_JOBS.run(job).await
    }

    /// Times the words of `written`, for which `samples` say `spoken`.
    pub(crate) async fn time_words(
        self,
        written: String,
        spoken: String,
        lexicon: Lexicon,
        samples: Arc<[f32]>,
    ) -> Result<SegmentWords> {
        let samples = self.at_usual_pace(samples).await?;
        let text = text_to_align(&spoken);
        let mut pieces: Vec<Word> = Vec::new();
        if !text.is_empty() {
            let request = TranscriptionRequest {
                task: TranscriptionTask::Align { text: text.clone() },
                language: self.language,
                ..TranscriptionRequest::default()
            };
            let transcript = self
                .recogniser
                .transcribe(&samples, self.rate, request)
                .await?;
            pieces.extend(transcript.words().cloned());
        }
        let job = move || {
            let seconds = samples.len() as f64 / f64::from(self.rate);
            let times = spoken_word_times(&text, &pieces, seconds);
            Ok(SegmentWords {
                words: written_words(&written, &text, &times, &lexicon),
                length: Duration::from_secs_f64(seconds),
            })
        };
        SHORT_JOBS.run(job).await
    }

    /// Undoes the model's own change of speed, since a recogniser is trained on ordinary speech.
    async fn at_usual_pace(&self, samples: Arc<[f32]>) -> Result<Arc<[f32]>> {
        if self.speed == 1.0 {
            return Ok(samples);
        }
        let mut stretcher = Stretcher::new(self.rate, 1.0 / self.speed);
        let job = move || {
            let mut stretched = stretcher.push(&samples);
            stretched.extend(stretcher.finish());
            Ok::<_, Error>(stretched.into())
        };
        SHORT_JOBS.run(job).await
    }
}

fn language_problem(
    recogniser: &Recogniser,
    model: &Model,
    language: Option<&str>,
) -> Option<String> {
    let name = &recogniser.model().name;
    if let Some(language) = language {
        let problem = format!("{name} does not know the language \"{language:.60}\"");
        return (!recogniser.knows_language(language)).then_some(problem);
    }
    // A recogniser of one language cannot notice that it hears another.
    let [only] = recogniser.model().offer().languages.as_slice() else {
        return None;
    };
    let speaks_others = model.offer().languages.len() > 1 || model.offer().takes_any_language;
    speaks_others
        .then(|| format!("{name} knows only \"{only}\", and the request has no `language`"))
}
