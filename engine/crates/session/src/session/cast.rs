//! The voices that a text names, besides the request's own.

use std::collections::HashMap;
use std::sync::Arc;

use plugin_api::{Error, Result};

use super::speaker::Speaker;
use super::text_queue::Line;
use crate::resolve::VoiceFinder;

/// Each voice keeps its clip in memory for as long as the request runs.
const MAX_VOICES: usize = 64;

pub struct Cast {
    /// `None` once no further voice can be named. The finder keeps a whole deployment alive.
    finder: Option<Arc<VoiceFinder>>,
    speakers: HashMap<String, Speaker>,
}

impl Cast {
    pub fn new(finder: Option<Arc<VoiceFinder>>) -> Self {
        Self {
            finder,
            speakers: HashMap::new(),
        }
    }

    /// Makes the voice with this name ready to speak, unless it already is.
    pub async fn add(&mut self, name: String) -> Result<()> {
        if self.speakers.contains_key(&name) {
            return Ok(());
        }
        let Some(finder) = &self.finder else {
            let problem = "names a voice, and this model has no voices to choose from";
            return Err(Error::invalid("input", problem));
        };
        if self.speakers.len() == MAX_VOICES {
            let problem = format!("names more than {MAX_VOICES} voices");
            return Err(Error::invalid("input", problem));
        }
        let found = finder.find(&name).await?;
        let speaker = Speaker::new(found.model, found.request, found.generator, None);
        speaker.check_can_keep_voice()?;
        self.speakers.insert(name, speaker);
        Ok(())
    }

    /// Says that the text has named all its voices.
    pub fn close(&mut self) {
        self.finder = None;
    }

    /// Who speaks `line`: one of the voices that have been added, or else the request's `own`.
    pub fn speaker_of<'a>(&'a mut self, line: &Line, own: &'a mut Speaker) -> &'a mut Speaker {
        match &line.style.voice {
            Some(name) => self
                .speakers
                .get_mut(name)
                .expect("a voice is added before its lines start"),
            None => own,
        }
    }
}
