//! The chat template, and each token's three positions.

use plugin_api::chat::{Author, Media, Message, Part};
use plugin_api::{Result, Span};

use super::Thinker;
use crate::decoder::{Fingerprint, Position};

const PLAIN_SYSTEM: &str = "You are a helpful assistant.";
/// The publisher warns that speech may go wrong with any other.
const SPEECH_SYSTEM: &str = "You are Qwen, a virtual human developed by the Qwen Team, Alibaba Group, capable of \
    perceiving auditory and visual inputs, as well as generating text and speech.";
/// In place of an id, for a row that an encoder gives.
const MEDIA: i32 = -1;

#[derive(Clone, Copy)]
pub struct Token {
    pub id: i32,
    pub position: Position,
}

/// The rows that one encoder fills.
pub struct Slot<'a> {
    pub media: &'a Media,
    pub is_sound: bool,
    pub rows: Vec<usize>,
}

#[derive(Default)]
pub struct Prompt<'a> {
    pub tokens: Vec<Token>,
    pub slots: Vec<Slot<'a>>,
    /// The lengths at which an earlier request may have been kept, ascending, with their keys.
    pub prefixes: Vec<(usize, String)>,
    /// Those at which this one is worth keeping: after the system's turn, the last media, and the last turn.
    milestones: [usize; 3],
    fingerprint: Fingerprint,
    /// The position of the next text, and the largest so far.
    next: i32,
    largest: i32,
}

impl<'a> Prompt<'a> {
    pub fn new(thinker: &Thinker, messages: &'a [Message], speaks: bool) -> Result<Self> {
        let (mut prompt, fixed) = (Self::default(), |text: &str| Span::Trusted(text.into()));
        let mut spans = Vec::new();
        if messages
            .first()
            .is_none_or(|message| message.author != Author::System)
        {
            let system = if speaks { SPEECH_SYSTEM } else { PLAIN_SYSTEM };
            spans.push(fixed(&format!("<|im_start|>system\n{system}<|im_end|>\n")));
        }
        for message in messages {
            spans.push(fixed(match message.author {
                Author::System => "<|im_start|>system\n",
                Author::User => "<|im_start|>user\n",
                Author::Assistant => "<|im_start|>assistant\n",
            }));
            for part in &message.parts {
                if let Part::Text(text) = part {
                    spans.push(Span::Text(text.clone()));
                } else {
                    prompt.add_text(thinker, std::mem::take(&mut spans))?;
                    prompt.add_media(thinker, part);
                }
            }
            spans.push(fixed("<|im_end|>\n"));
        }
        spans.push(fixed("<|im_start|>assistant\n"));
        prompt.add_text(thinker, spans)?;
        Ok(prompt)
    }

    pub fn key(&self) -> String {
        self.fingerprint.key()
    }

    pub fn milestones(&self) -> impl Iterator<Item = &(usize, String)> {
        self.prefixes
            .iter()
            .filter(|(length, _)| self.milestones.contains(length))
    }

    pub fn push_reply(&mut self, id: i32) {
        self.push(id, [self.largest + 1; 3]);
    }

    fn push(&mut self, id: i32, position: Position) {
        [id].into_iter()
            .chain(position)
            .for_each(|number| self.fingerprint.add(number.to_le_bytes()));
        self.largest = position.into_iter().fold(self.largest, i32::max);
        self.tokens.push(Token { id, position });
    }

    /// All of them take the next position.
    fn push_together(&mut self, ids: &[i32]) {
        ids.iter().for_each(|&id| self.push(id, [self.next; 3]));
        self.next += 1;
    }

    fn note_prefix(&mut self) {
        if self
            .prefixes
            .last()
            .is_none_or(|(length, _)| *length < self.tokens.len())
        {
            self.prefixes.push((self.tokens.len(), self.key()));
        }
    }

    fn add_text(&mut self, thinker: &Thinker, spans: Vec<Span>) -> Result<()> {
        let (ids, end) = (
            thinker.tokenizer.encode(spans)?,
            thinker.config.eos_token_id,
        );
        for (index, &id) in ids.iter().enumerate() {
            // A reply was kept before its end token, or if a limit cut it, before its last word.
            if id == end || ids.get(index + 1) == Some(&end) {
                self.note_prefix();
            }
            if id == end {
                let [first, _, last] = &mut self.milestones;
                (*first, *last) = (
                    if *first == 0 {
                        self.tokens.len()
                    } else {
                        *first
                    },
                    self.tokens.len(),
                );
            }
            self.push_together(&[id]);
        }
        Ok(())
    }

    fn add_media(&mut self, thinker: &Thinker, part: &'a Part) {
        let (config, Some(media)) = (&thinker.config, part.media()) else {
            return;
        };
        self.fingerprint.add(&media.hash);
        let (is_seen, is_heard) = (!matches!(part, Part::Sound(_)), !media.samples.is_empty());
        let markers = |vision, audio| {
            Vec::from_iter(
                is_seen
                    .then_some(vision)
                    .into_iter()
                    .chain(is_heard.then_some(audio)),
            )
        };
        self.push_together(&markers(
            config.vision_start_token_id,
            config.audio_start_token_id,
        ));

        // The publisher takes each token of a video for one second, whatever was sampled.
        let (start, second) = (self.next, config.position_id_per_seconds as i32);
        let [times, rows, columns] = if is_seen {
            thinker.vision.grid(media)
        } else {
            [0; 3]
        };
        let seen = (0..times * rows * columns).map(|at| {
            [at / (rows * columns), at / columns % rows, at % columns].map(|step| step as i32)
        });
        let mut seen = seen
            .map(|[time, row, column]| [start + second * time, start + row, start + column])
            .peekable();
        let mut heard = (0..thinker.audio.tokens(media.samples.len()))
            .map(|at| [start + at as i32; 3])
            .peekable();
        let mut slots = [false, true].map(|is_sound| Slot {
            media,
            is_sound,
            rows: Vec::new(),
        });
        // With both, they take turns, a few seconds at a time.
        let mut end = start;
        while seen.peek().is_some() || heard.peek().is_some() {
            end = if is_seen && is_heard {
                end + second * config.seconds_per_chunk as i32
            } else {
                i32::MAX
            };
            self.add_piece(
                &mut slots[0],
                std::iter::from_fn(|| seen.next_if(|position| position[0] < end)),
            );
            self.add_piece(
                &mut slots[1],
                std::iter::from_fn(|| heard.next_if(|position| position[0] < end)),
            );
        }
        self.slots.extend(slots);

        let mut closing = markers(config.vision_end_token_id, config.audio_end_token_id);
        closing.reverse();
        self.push_together(&closing);
        self.note_prefix();
        self.milestones[1] = self.tokens.len();
    }

    /// What follows goes on from the last piece, even if an earlier one reached further.
    fn add_piece(&mut self, slot: &mut Slot, positions: impl Iterator<Item = Position>) {
        let mut largest = None;
        for position in positions {
            largest = largest.max(position.into_iter().max());
            slot.rows.push(self.tokens.len());
            self.push(MEDIA, position);
        }
        self.next = largest.map_or(self.next, |largest| largest + 1);
    }
}
