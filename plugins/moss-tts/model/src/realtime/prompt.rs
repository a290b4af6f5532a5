//! Realtime's template.

use plugin_api::{Reference, Result, Role, Span};

use super::{LEAD, Realtime};
use crate::rows::{Layout, Prompt};

/// The model was trained on exactly these words.
const SYSTEM: &str = "<|im_start|>system\nYou are a highly expressive text-to-speech (TTS) engine \
    developed by Mosi Intelligence. \nYou possess natural language understanding, emotional \
    modeling, and multi-style speech generation capabilities, allowing you to generate the \
    corresponding speech based on the text given in the assistant.<|im_end|>\n";
const TIMBRE: &str = "<|im_start|>context\nThe assistant section should be synthesized using the \
    following voice timbre:";
const CLOSE: &str = "<|im_end|>\n";

impl Realtime {
    /// Builds the prompt up to the text to speak. `recordings` are the references' codes.
    pub(super) fn prompt(
        &self,
        references: &[Reference],
        recordings: &[Vec<i32>],
    ) -> Result<Prompt> {
        let mut prompt = Prompt::new(self.config.layout());
        let add_fixed = |prompt: &mut Prompt, text: &str| {
            prompt.add_text(&self.tokenizer, vec![Span::Trusted(text.into())])
        };
        let (voices, turns): (Vec<_>, Vec<_>) = references
            .iter()
            .zip(recordings)
            .partition(|(clip, _)| matches!(clip.role, Role::Speaker(_)));
        add_fixed(&mut prompt, SYSTEM)?;
        for (_, codes) in voices {
            add_fixed(&mut prompt, TIMBRE)?;
            prompt.add_codes(self.config.reference_audio_pad, codes);
            add_fixed(&mut prompt, CLOSE)?;
        }
        prompt.add_cache_point();
        // Each turn opens by closing what came before, so the voice's section is closed twice, as
        // in the publisher's inference.
        for (turn, codes) in &turns {
            let role = if turn.role == Role::UserTurn {
                "user"
            } else {
                "assistant"
            };
            add_fixed(&mut prompt, &format!("{CLOSE}<|im_start|>{role}\n"))?;
            let words = turn.transcript.clone().unwrap_or_default();
            let tokens = self.tokenizer.encode(vec![Span::Text(words)])?;
            prompt.ids.extend(self.turn_rows(&tokens, codes));
            prompt.add_cache_point();
        }
        let close = if turns.is_empty() { "" } else { CLOSE };
        add_fixed(&mut prompt, &format!("{close}<|im_start|>assistant\n"))?;
        Ok(prompt)
    }

    /// An earlier turn's rows, as the model would have spoken it: the lead, then a token beside
    /// each frame, and the end code.
    fn turn_rows(&self, tokens: &[i32], codes: &[i32]) -> Vec<i32> {
        let layout = self.config.layout();
        let (lead, later) = tokens.split_at(LEAD.min(tokens.len()));
        let frames = codes.len() / layout.codebooks;
        let mut text_ids = later.to_vec();
        text_ids.resize(later.len().max(frames + 1), self.config.text_pad);
        let mut rows = layout.rows(text_ids);
        for (row, frame) in rows
            .chunks_mut(layout.width())
            .zip(codes.chunks(layout.codebooks))
        {
            row[1..].copy_from_slice(frame);
        }
        rows[frames * layout.width() + 1] = layout.end_code();
        [lead_rows(layout, lead), rows].concat()
    }
}

/// The rows of the tokens that run ahead of the frames. The last row has the code that begins the
/// speech.
pub fn lead_rows(layout: Layout, tokens: &[i32]) -> Vec<i32> {
    let mut rows = layout.rows(tokens.iter().copied());
    if let Some(last) = rows.rchunks_mut(layout.width()).next() {
        last[1] = layout.begin_code();
    }
    rows
}
