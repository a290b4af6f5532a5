//! The words of recent spoken chat replies. OpenAI's clients send only a spoken reply's id back in
//! the next turn.

use descant_runtime::lru::Lru;
use parking_lot::Mutex;

const CACHE_BYTES: usize = 16 << 20;
/// What an entry takes apart from its id and its words, roughly.
const ENTRY_BYTES: usize = 128;

pub struct Transcripts(Mutex<Lru<String>>);

impl Default for Transcripts {
    fn default() -> Self {
        Self(Mutex::new(Lru::new(CACHE_BYTES)))
    }
}

impl Transcripts {
    pub fn get(&self, audio_id: &str) -> Option<String> {
        self.0.lock().get(audio_id).cloned()
    }

    pub fn insert(&self, audio_id: String, transcript: &str) {
        self.0
            .lock()
            .insert(audio_id, transcript.into(), transcript.len() + ENTRY_BYTES);
    }
}
