//! Times the words of a chat model that speaks its own reply.

use descant_text::Lexicon;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use plugin_api::Result;

use crate::listening::{Listener, SegmentWords};

/// A reply's text and audio, which are gathered until both have ended.
pub struct OwnSpeech {
    listener: Listener,
    pub text: String,
    pub samples: Vec<f32>,
}

impl OwnSpeech {
    pub fn new(listener: Listener) -> Self {
        Self {
            listener,
            text: String::new(),
            samples: Vec::new(),
        }
    }

    /// The model has spoken what it wrote, with no lexicon between the two.
    pub fn time_words(self) -> BoxFuture<'static, Result<SegmentWords>> {
        let written = self.text.clone();
        let samples = self.samples.into();
        self.listener
            .time_words(written, self.text, Lexicon::default(), samples)
            .boxed()
    }
}
