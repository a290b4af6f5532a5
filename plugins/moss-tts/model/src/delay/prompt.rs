//! The Delay models' template.

use plugin_api::{Result, Role, Span};

use super::Delay;
use super::pattern::{Pattern, delayed};
use crate::rows::Prompt;
use crate::settings::Settings;
use crate::variant::Variant;

/// The template's own text, in which control tokens are recognised.
fn fixed(text: impl Into<String>) -> Span {
    Span::Trusted(text.into())
}

impl Delay {
    /// Builds the prompt, which ends with the audio opened and with the pattern's rows. `clips` are
    /// the codes of [`Settings::shown`].
    pub(super) fn prompt(
        &self,
        settings: &Settings,
        text: &str,
        clips: &[Vec<i32>],
        pattern: &Pattern,
    ) -> Result<Prompt> {
        let config = &self.config;
        let layout = config.layout();
        let mut prompt = Prompt::new(layout);

        // The text since the last clip, which is tokenised as one string.
        let mut spans = vec![fixed("<|im_start|>user\n<user_inst>\n- Reference(s):\n")];
        let mut next_speaker = 0;
        for (clip, codes) in settings.shown().iter().zip(clips) {
            let Role::Speaker(speaker) = clip.role else {
                continue;
            };
            if self.variant == Variant::Ttsd {
                for absent in next_speaker..speaker {
                    spans.push(fixed(format!("[S{}]: None\n", absent + 1)));
                }
            }
            next_speaker = speaker + 1;
            spans.push(fixed(format!("[S{}]:\n", speaker + 1)));
            prompt.add_text(&self.tokenizer, spans)?;
            prompt.add_token(config.start);
            prompt.add_codes(config.user_slot, &delayed(codes, layout));
            prompt.add_token(config.end);
            spans = vec![fixed("\n")];
        }
        if clips.is_empty() {
            spans.push(fixed("None\n"));
        } else {
            prompt.add_cache_point();
        }

        spans.extend(self.field_spans(settings, text));
        spans.push(fixed("</user_inst><|im_end|>\n<|im_start|>assistant\n"));
        prompt.add_text(&self.tokenizer, spans)?;
        prompt.add_token(config.start);
        prompt.add_codes(config.generate, pattern.codes());
        Ok(prompt)
    }

    /// The template's list of fields, which follows the references.
    fn field_spans(&self, settings: &Settings, text: &str) -> Vec<Span> {
        let is_dialogue = self.variant == Variant::Ttsd;
        let frames = if is_dialogue {
            None
        } else {
            settings.wanted_frames
        };
        let words = if settings.prefix().is_some() {
            format!("{} {text}", settings.transcript)
        } else {
            text.to_owned()
        };
        let has_words = !words.trim().is_empty();

        let mut spans = Vec::new();
        let mut add = |name: &str, value: Option<String>| {
            spans.push(fixed(format!("- {name}:\n")));
            spans.push(value.map_or(fixed("None"), Span::Text));
            spans.push(fixed("\n"));
        };
        add("Instruction", settings.instructions.clone());
        add("Tokens", frames.map(|frames| frames.to_string()));
        add("Quality", None);
        add("Sound Event", None);
        add("Ambient Sound", settings.ambient_sound.clone());
        add("Language", settings.language.clone());
        if is_dialogue {
            add("Scene", None);
        }
        add("Text", has_words.then_some(words));
        spans
    }
}
