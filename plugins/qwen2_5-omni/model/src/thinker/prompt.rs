//! The chat template, and each token's three positions.

use std::iter::Peekable;

use plugin_api::chat::{Author, Media, Message, Part};
use plugin_api::{Result, Span, Tokenizer};

use super::audio::AudioEncoder;
use super::vision::{Grid, VisionEncoder};
use crate::config::ThinkerConfig;
use crate::decoder::{Fingerprint, Position, Prefix};

const PLAIN_SYSTEM: &str = "You are a helpful assistant.";
/// The default system prompt for speech. The publisher warns that any other may spoil the speech.
const SPEECH_SYSTEM: &str = "You are Qwen, a virtual human developed by the Qwen Team, \
    Alibaba Group, capable of perceiving auditory and visual inputs, as well as generating \
    text and speech.";
/// In place of an id, for a row that an encoder gives.
const MEDIA: i32 = -1;

/// The parts of the thinker that decide which tokens a conversation becomes.
pub struct Processor<'a> {
    /// Holds the special tokens' ids.
    pub config: &'a ThinkerConfig,
    /// Encodes the text.
    pub tokenizer: &'a Tokenizer,
    /// Says how many tokens a sound takes.
    pub audio: &'a AudioEncoder,
    /// Says how many tokens an image or a video takes.
    pub vision: &'a VisionEncoder,
}

/// One row of the thinker's input.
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

/// A conversation as the thinker reads it. The reply is appended as it is generated.
#[derive(Default)]
pub struct Prompt<'a> {
    pub tokens: Vec<Token>,
    pub slots: Vec<Slot<'a>>,
    /// The prefixes that an earlier request may have left in the cache, ascending.
    pub prefixes: Vec<Prefix>,
    /// The length before the end token of the system's turn. This length and the next two are the
    /// prefixes that are worth keeping.
    first_turn_end: usize,
    last_media_end: usize,
    last_turn_end: usize,
    fingerprint: Fingerprint,
    /// The position of the next text.
    next_position: i32,
    largest_position: i32,
}

impl<'a> Prompt<'a> {
    /// Applies the chat template. `speaks` chooses the default system prompt.
    pub fn new(processor: &Processor, messages: &'a [Message], speaks: bool) -> Result<Self> {
        let mut prompt = Self::default();
        let trusted = |text: &str| Span::Trusted(text.into());
        let mut spans = Vec::new();
        if messages
            .first()
            .is_none_or(|message| message.author != Author::System)
        {
            let system = if speaks { SPEECH_SYSTEM } else { PLAIN_SYSTEM };
            spans.push(trusted(&format!(
                "<|im_start|>system\n{system}<|im_end|>\n"
            )));
        }
        for message in messages {
            spans.push(trusted(match message.author {
                Author::System => "<|im_start|>system\n",
                Author::User => "<|im_start|>user\n",
                Author::Assistant => "<|im_start|>assistant\n",
            }));
            for part in &message.parts {
                if let Part::Text(text) = part {
                    spans.push(Span::Text(text.clone()));
                } else {
                    prompt.add_text(processor, std::mem::take(&mut spans))?;
                    prompt.add_media(processor, part);
                }
            }
            spans.push(trusted("<|im_end|>\n"));
        }
        spans.push(trusted("<|im_start|>assistant\n"));
        prompt.add_text(processor, spans)?;
        Ok(prompt)
    }

    /// The cache key for the state after all the tokens so far.
    pub fn key(&self) -> String {
        self.fingerprint.key()
    }

    /// The prefixes that a later request is likely to share, ascending.
    pub fn prefixes_to_keep(&self) -> impl Iterator<Item = &Prefix> {
        let lengths = [self.first_turn_end, self.last_media_end, self.last_turn_end];
        self.prefixes
            .iter()
            .filter(move |prefix| lengths.contains(&prefix.length))
    }

    /// Appends a generated token.
    pub fn push_reply(&mut self, id: i32) {
        self.push(id, [self.largest_position + 1; 3]);
    }

    fn push(&mut self, id: i32, position: Position) {
        self.fingerprint.add(id.to_le_bytes());
        for step in position {
            self.fingerprint.add(step.to_le_bytes());
        }
        self.largest_position = position.into_iter().fold(self.largest_position, i32::max);
        self.tokens.push(Token { id, position });
    }

    /// Appends tokens that all take the same, next position.
    fn push_together(&mut self, ids: &[i32]) {
        for &id in ids {
            self.push(id, [self.next_position; 3]);
        }
        self.next_position += 1;
    }

    fn note_prefix(&mut self) {
        let length = self.tokens.len();
        if self.prefixes.last().is_none_or(|last| last.length < length) {
            self.prefixes.push(Prefix {
                length,
                key: self.key(),
            });
        }
    }

    fn add_text(&mut self, processor: &Processor, spans: Vec<Span>) -> Result<()> {
        let ids = processor.tokenizer.encode(spans)?;
        let end = processor.config.eos_token_id;
        for (index, &id) in ids.iter().enumerate() {
            // A reply was kept before its end token, or if a limit cut it, before its last word.
            if id == end || ids.get(index + 1) == Some(&end) {
                self.note_prefix();
            }
            if id == end {
                if self.first_turn_end == 0 {
                    self.first_turn_end = self.tokens.len();
                }
                self.last_turn_end = self.tokens.len();
            }
            self.push_together(&[id]);
        }
        Ok(())
    }

    fn add_media(&mut self, processor: &Processor, part: &'a Part) {
        let Some(media) = part.media() else {
            return;
        };
        let config = processor.config;
        self.fingerprint.add(&media.hash);
        let has_frames = !matches!(part, Part::Sound(_));
        let has_sound = !media.samples.is_empty();
        let mut opening = Vec::new();
        let mut closing = Vec::new();
        if has_frames {
            opening.push(config.vision_start_token_id);
            closing.push(config.vision_end_token_id);
        }
        if has_sound {
            opening.push(config.audio_start_token_id);
            closing.insert(0, config.audio_end_token_id);
        }
        self.push_together(&opening);

        let start = self.next_position;
        let per_second = config.position_id_per_seconds as i32;
        let grid = if has_frames {
            processor.vision.grid(media)
        } else {
            Grid::default()
        };
        let mut frames = grid_positions(grid, start, per_second)
            .into_iter()
            .peekable();
        let sound_tokens = processor.audio.tokens(media.samples.len());
        let mut sound = (0..sound_tokens)
            .map(|index| [start + index as i32; 3])
            .peekable();
        let mut frames_slot = Slot {
            media,
            is_sound: false,
            rows: Vec::new(),
        };
        let mut sound_slot = Slot {
            media,
            is_sound: true,
            rows: Vec::new(),
        };
        // A video's frames and its sound are interleaved, a few seconds at a time.
        let mut end = start;
        while frames.peek().is_some() || sound.peek().is_some() {
            end = if has_frames && has_sound {
                end + per_second * config.seconds_per_chunk as i32
            } else {
                i32::MAX
            };
            self.add_piece(&mut frames_slot, &mut frames, end);
            self.add_piece(&mut sound_slot, &mut sound, end);
        }
        self.slots.extend([frames_slot, sound_slot]);

        self.push_together(&closing);
        self.note_prefix();
        self.last_media_end = self.tokens.len();
    }

    /// Adds a row for each of `positions` whose time is before `end`. The next text goes on from
    /// this piece, even if an earlier piece reached further.
    fn add_piece(
        &mut self,
        slot: &mut Slot,
        positions: &mut Peekable<impl Iterator<Item = Position>>,
        end: i32,
    ) {
        let mut largest = None;
        while let Some(position) = positions.next_if(|position| position[0] < end) {
            largest = largest.max(position.into_iter().max());
            slot.rows.push(self.tokens.len());
            self.push(MEDIA, position);
        }
        if let Some(largest) = largest {
            self.next_position = largest + 1;
        }
    }
}

/// The position of each token of an image or a video. The publisher takes each time step of a video
/// for one second, whatever rate was sampled.
fn grid_positions(grid: Grid, start: i32, per_second: i32) -> Vec<Position> {
    let mut positions = Vec::new();
    for time in 0..grid.times as i32 {
        for row in 0..grid.rows as i32 {
            for column in 0..grid.columns as i32 {
                positions.push([start + per_second * time, start + row, start + column]);
            }
        }
    }
    positions
}
