//! The Delay models' template.

use plugin_api::{Result, Role, Span};

use super::Delay;
use super::pattern::{Pattern, delayed};
use crate::rows::Prompt;
use crate::settings::Settings;
use crate::variant::Variant;

fn fixed(text: impl Into<String>) -> Span {
    Span::Trusted(text.into())
}

impl Delay {
    /// `clips` are the codes of [`Settings::shown`]. It ends with the audio opened, and with what the pattern holds.
    pub(super) fn prompt(
        &self,
        settings: &Settings,
        text: &str,
        clips: &[Vec<i32>],
        pattern: &Pattern,
    ) -> Result<Prompt> {
        let (config, layout, is_dialogue) = (
            &self.config,
            self.config.layout(),
            self.variant == Variant::Ttsd,
        );
        let mut prompt = Prompt::new(layout);
        let add_audio = |prompt: &mut Prompt, slot: i32, codes: &[i32]| {
            prompt.ids.extend(layout.rows([config.start]));
            prompt.ids.extend(
                codes
                    .chunks(layout.books)
                    .flat_map(|row| [&[slot], row].concat()),
            );
        };

        let (mut spans, mut next) = (
            vec![fixed("<|im_start|>user\n<user_inst>\n- Reference(s):\n")],
            0,
        );
        for (clip, codes) in settings.shown().iter().zip(clips) {
            let Role::Speaker(speaker) = clip.role else {
                continue;
            };
            spans.extend(
                (next..speaker)
                    .filter(|_| is_dialogue)
                    .map(|absent| fixed(format!("[S{}]: None\n", absent + 1))),
            );
            next = speaker + 1;
            spans.push(fixed(format!("[S{next}]:\n")));
            prompt.add_text(
                &self.tokenizer,
                std::mem::replace(&mut spans, vec![fixed("\n")]),
            )?;
            add_audio(&mut prompt, config.user_slot, &delayed(codes, layout));
            prompt.ids.extend(layout.rows([config.end]));
        }
        if clips.is_empty() {
            spans.push(fixed("None\n"));
        } else {
            prompt.mark();
        }

        let words = if settings.prefix().is_some() {
            format!("{} {text}", settings.transcript)
        } else {
            text.into()
        };
        let fields = [
            ("Instruction", settings.instructions.clone()),
            (
                "Tokens",
                settings
                    .wanted_frames
                    .filter(|_| !is_dialogue)
                    .map(|frames| frames.to_string()),
            ),
            ("Quality", None),
            ("Sound Event", None),
            ("Ambient Sound", settings.ambient_sound.clone()),
            ("Language", settings.language.clone()),
            ("Scene", None),
            ("Text", Some(words).filter(|words| !words.trim().is_empty())),
        ];
        for (name, value) in fields
            .into_iter()
            .filter(|(name, _)| is_dialogue || *name != "Scene")
        {
            spans.extend([
                fixed(format!("- {name}:\n")),
                value.map_or(fixed("None"), Span::Text),
                fixed("\n"),
            ]);
        }
        spans.push(fixed("</user_inst><|im_end|>\n<|im_start|>assistant\n"));
        prompt.add_text(&self.tokenizer, spans)?;
        add_audio(&mut prompt, config.generate, pattern.codes());
        Ok(prompt)
    }
}
