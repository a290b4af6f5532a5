//! What a recogniser is to do with one segment: check it, time its words, or both.

use descant_runtime::Warnings;
use descant_text::Lexicon;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use plugin_api::Result;

use super::speaker::Speaker;
use super::text_queue::Line;
use super::tries::{Take, Tries};
use crate::listening::{Listener, SegmentWords, Verdict};
use crate::transcription::Recogniser;

/// What all the segments of a request are heard with.
pub struct HearingSetup {
    pub recogniser: Recogniser,
    /// Tells which spoken words stand for each written one.
    pub lexicon: Lexicon,
}

pub struct Hearing {
    listener: Listener,
    /// `None` if the segment is not verified, and once a take has been chosen.
    pub tries: Option<Tries>,
    /// `None` unless the words are timed.
    lexicon: Option<Lexicon>,
}

impl Hearing {
    /// For the segment that `speaker` speaks next. Speech that the recogniser would not understand
    /// is not verified, since every try would fail.
    pub fn new(setup: &HearingSetup, speaker: &Speaker, warnings: &mut Warnings) -> Self {
        let options = &speaker.request.options;
        let listener = Listener::new(setup.recogniser.clone(), &speaker.model, &speaker.request);
        let problem = listener.language_problem();
        if let Some(problem) = problem {
            if options.verifies() {
                warnings.push(format!("the speech is not verified: {problem}"));
            }
            if options.times_words() {
                warnings.push(format!("the word timestamps are rough: {problem}"));
            }
        }
        let verifies = options.verifies() && problem.is_none();
        Self {
            tries: verifies.then(|| Tries::new(options.max_tries(), speaker.sets_own_limit())),
            lexicon: options.times_words().then(|| setup.lexicon.clone()),
            listener,
        }
    }

    /// Judges a take of `line`, and gives it back.
    pub fn check(&self, line: &Line, take: Take) -> BoxFuture<'static, Result<(Take, Verdict)>> {
        let earlier = self
            .tries
            .as_ref()
            .and_then(|tries| tries.earlier_verdict(&take));
        let listener = self.listener.clone();
        let expected = line.spoken.clone();
        let check = async move {
            let verdict = match earlier {
                Some(verdict) => verdict,
                None => listener.check(expected, take.samples.clone()).await?,
            };
            Ok((take, verdict))
        };
        check.boxed()
    }

    /// Times the words of `line` in `samples`. `None` unless the request asks for that.
    pub fn time_words(
        &self,
        line: &Line,
        samples: &[f32],
    ) -> Option<BoxFuture<'static, Result<SegmentWords>>> {
        let lexicon = self.lexicon.clone()?;
        let listener = self.listener.clone();
        let words = listener.time_words(
            line.written.clone(),
            line.spoken.clone(),
            lexicon,
            samples.into(),
        );
        Some(words.boxed())
    }
}
