//! Voices that are not part of a checkpoint's main weights: clips to clone, stored voices,
//! precomputed ones, and voices with weights of their own. None of it depends on a family.

mod clips;
mod fitting;
mod hash;
mod privacy;
pub(crate) mod profiles;
mod sample;
mod separate;
mod store;
mod transcripts;

pub(crate) use clips::{
    ClipOrigin, embedding_reference, samples_reference, terse_transcript_warning,
};
pub use clips::{NewVoice, Voices};
pub(crate) use fitting::Fitting;
pub(crate) use hash::sha256;
pub use sample::stock_sentence;
pub(crate) use sample::{Sample, SampleCache};
pub use separate::SPEAKER_MARK;
pub(crate) use separate::{SeparateVoiceSlot, SeparateVoices};
pub use store::{Excerpt, IfTaken, Store, StoredVoice, check_name, folded, is_name_taken};
pub(crate) use transcripts::{transcribe_clip, transcribe_stored_voice};

/// Whether a value of the field `voice` leaves the choice to the model.
pub(crate) fn is_default_voice(name: &str) -> bool {
    matches!(folded(name).as_str(), "" | "default")
}
