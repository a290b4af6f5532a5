//! From a user's text to the lines and pauses that are yet to be spoken.

use std::collections::VecDeque;
use std::time::Duration;

use descant_runtime::{WORDLESS_SILENCE, is_blank};
use descant_text::{Granularity, Lexicon, Markup, Piece, Rewriter, Segmenter, speaker_tag};
use plugin_api::text::has_words;
use plugin_api::{Error, Result};

use crate::voice::Voice;

/// In bytes. A title alone would be too short a clip to clone.
const SHORTEST_ANCHOR: usize = 80;

/// Where a text is cut, apart from at its pauses.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Split {
    /// Only where the model needs it.
    #[default]
    Auto,
    Never,
    Sentence,
    Clause,
}

impl Split {
    pub fn named(name: &str) -> Result<Self> {
        let all = [
            ("auto", Self::Auto),
            ("none", Self::Never),
            ("sentence", Self::Sentence),
            ("clause", Self::Clause),
        ];
        let found = all
            .iter()
            .find(|(known, _)| known.eq_ignore_ascii_case(name));
        found
            .map(|(_, split)| *split)
            .ok_or_else(|| Error::not_one_of("split_granularity", name, all.map(|it| it.0)))
    }

    /// `None` for one running utterance.
    pub(crate) fn granularity(self, voice: &Voice, is_live: bool) -> Option<Granularity> {
        match self {
            Self::Auto | Self::Never if is_live && voice.model.offer().takes_live_text => None,
            Self::Auto if is_live => Some(Granularity::Sentence),
            Self::Auto if !voice.describes_whole_text() => {
                Some(Granularity::Passage(voice.model.longest_utterance))
            }
            Self::Auto | Self::Never => Some(Granularity::Whole),
            Self::Sentence => Some(Granularity::Sentence),
            Self::Clause => Some(Granularity::Clause),
        }
    }
}

#[derive(Clone, Default)]
pub struct Line {
    pub written: String,
    /// After the lexicon.
    pub spoken: String,
    /// More of it may come.
    pub is_open: bool,
}

pub enum Item {
    Line(Line),
    Pause(Duration),
}

pub struct Script {
    /// The first may be the rest of a line that is being spoken.
    pub items: VecDeque<Item>,
    /// The sum of all the pauses so far.
    pub total_pause: Duration,
    markup: Markup,
    /// `None` for a running utterance.
    cutter: Option<Segmenter>,
    lexicon: Lexicon,
    rewriter: Rewriter,
    /// The tag of a dialogue's latest speaker, who goes on after a pause.
    speaker: String,
    follows_pause: bool,
    /// The model has ended the open line by itself.
    is_skipping: bool,
    /// The open line has been taken, so the rest of it counts even if it has no word.
    is_line_taken: bool,
    /// Some of the text was not blank.
    has_text: bool,
    has_given_item: bool,
    has_ended: bool,
}

impl Script {
    pub fn new(granularity: Option<Granularity>, lexicon: Lexicon) -> Self {
        Self {
            items: VecDeque::new(),
            total_pause: Duration::ZERO,
            markup: Markup::default(),
            cutter: granularity.map(Segmenter::new),
            rewriter: Rewriter::new(lexicon.clone()),
            lexicon,
            speaker: String::new(),
            follows_pause: false,
            is_skipping: false,
            is_line_taken: false,
            has_text: false,
            has_given_item: false,
            has_ended: false,
        }
    }

    pub fn write_whole(
        &mut self,
        text: &str,
        voice: &Voice,
        begins_with_an_anchor: bool,
    ) -> Result<()> {
        self.write(text)?;
        self.flush();
        if self.items.is_empty() && (!self.has_text || !voice.needs_words()) {
            // It is for the model to say whether it can speak this.
            self.add_lines(vec![text.into()], |_| true);
        }
        self.end();
        while begins_with_an_anchor
            && let [Item::Line(first), Item::Line(next), ..] = self.items.make_contiguous()
            && first.spoken.len() < SHORTEST_ANCHOR
        {
            next.written = format!("{}\n{}", first.written, next.written);
            next.spoken = format!("{}\n{}", first.spoken, next.spoken);
            self.items.pop_front();
        }
        Ok(())
    }

    pub fn write(&mut self, text: &str) -> Result<()> {
        self.has_text |= !is_blank(text);
        let pieces = self
            .markup
            .push(text)
            .map_err(|problem| Error::invalid("input", problem))?;
        pieces.into_iter().for_each(|piece| self.add(piece));
        Ok(())
    }

    pub fn end(&mut self) {
        self.flush();
        if self.has_text && !self.has_given_item && self.items.is_empty() {
            self.items.push_back(Item::Pause(WORDLESS_SILENCE));
        }
        self.has_ended = true;
    }

    fn flush(&mut self) {
        for piece in self.markup.finish() {
            self.add(piece);
        }
        self.end_stretch(false);
    }

    /// The lines that are known and not yet taken.
    pub fn line_count(&self) -> usize {
        self.items
            .iter()
            .filter(|item| matches!(item, Item::Line(_)))
            .count()
    }

    pub fn is_over(&self) -> bool {
        self.has_ended && self.items.is_empty()
    }

    /// The next item, unless it is an open line that has no word yet.
    pub fn take_ready(&mut self) -> Option<Item> {
        let item = self.items.pop_front_if(
            |item| !matches!(item, Item::Line(it) if it.is_open && !has_words(&it.spoken)),
        )?;
        self.is_line_taken |= matches!(&item, Item::Line(line) if line.is_open);
        self.has_given_item = true;
        Some(item)
    }

    pub fn skip_rest_of_line(&mut self) {
        self.is_skipping = true;
    }

    fn add(&mut self, piece: Piece) {
        match piece {
            Piece::Pause(length) => {
                self.end_stretch(true);
                self.items.push_back(Item::Pause(length));
                self.total_pause += length;
                self.follows_pause = true;
            }
            Piece::Text(text) => {
                let text = if self.follows_pause {
                    text.trim_start()
                } else {
                    &text
                };
                self.follows_pause &= text.is_empty();
                match &mut self.cutter {
                    Some(cutter) => {
                        let lines = cutter.push(text);
                        self.add_lines(lines, has_words);
                    }
                    None => {
                        let spoken = self.rewriter.push(text);
                        self.extend_line(Line {
                            written: text.into(),
                            spoken,
                            is_open: true,
                        });
                    }
                }
            }
        }
    }

    fn end_stretch(&mut self, is_at_pause: bool) {
        if let Some(mut lines) = self.cutter.as_mut().map(Segmenter::finish) {
            lines
                .iter_mut()
                .filter(|_| is_at_pause)
                .for_each(|line| line.truncate(line.trim_end().len()));
            return self.add_lines(lines, has_words);
        }
        let spoken = self.rewriter.finish();
        self.extend_line(Line {
            spoken,
            ..Line::default()
        });
        if !self.is_line_taken {
            self.items
                .pop_back_if(|item| matches!(item, Item::Line(line) if !has_words(&line.spoken)));
        }
        (self.is_skipping, self.is_line_taken) = (false, false);
    }

    fn add_lines(&mut self, lines: Vec<String>, is_wanted: fn(&str) -> bool) {
        for written in lines {
            let mut spoken = self.lexicon.rewrite(&written);
            if !is_wanted(&spoken) {
                continue;
            }
            if !self.speaker.is_empty() && speaker_tag(&spoken).is_none() {
                spoken = format!("{} {spoken}", self.speaker);
            }
            let last_tag = spoken
                .rmatch_indices('[')
                .find_map(|(at, _)| speaker_tag(&spoken[at..]));
            self.speaker = last_tag.unwrap_or_default().into();
            self.items.push_back(Item::Line(Line {
                written,
                spoken,
                is_open: false,
            }));
        }
    }

    fn extend_line(&mut self, more: Line) {
        match self.items.back_mut() {
            _ if self.is_skipping => {}
            Some(Item::Line(line)) if line.is_open => line.extend(&more),
            _ => self.items.push_back(Item::Line(more)),
        }
    }
}

impl Line {
    pub fn extend(&mut self, more: &Self) {
        self.written += &more.written;
        self.spoken += &more.spoken;
        self.is_open = more.is_open;
    }
}
