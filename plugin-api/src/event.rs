//! What a stage tells the host beside its text or its audio.

use serde::{Deserialize, Serialize};

use crate::transcription::TranscriptSegment;
use crate::{Error, Result};

/// A structured message on an [events port](crate::Port::events). Later versions of the ABI may add
/// kinds of event.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Event {
    /// The language of a recording. It comes before the first segment.
    Language {
        /// One of [`Offer::languages`](crate::Offer::languages).
        code: String,
    },
    /// The next part of a transcript.
    Segment(TranscriptSegment),
    /// The stage has dealt with more of a recording, whether or not that held any speech.
    Progress {
        /// How far it has come from the start.
        seconds: f64,
    },
}

impl Event {
    /// The text in which the event crosses a port.
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("an event holds no map, so it is always JSON")
    }

    /// The reverse of [`Self::to_json`]. It fails for an event of a later version of the ABI.
    pub fn from_json(json: &str) -> Result<Self> {
        serde_json::from_str(json)
            .map_err(|error| Error::failed(format!("an event cannot be read: {error}")))
    }
}
