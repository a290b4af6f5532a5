//! Turns a text, whole or in pieces, into the lines and pauses that are yet to be spoken.

use std::collections::VecDeque;
use std::time::Duration;

use descant_text::{Granularity, Lexicon, Markup, Piece, Rewriter, Segmenter, speaker_tag};
use plugin_api::text::has_words;
use plugin_api::{Error, Result};

use crate::request::is_blank;

/// What a text of only punctuation or emoji sounds like. A model would make up words for it.
const WORDLESS_SILENCE: Duration = Duration::from_millis(250);
/// The shortest first line whose voice is cloned. A title alone would be too short a clip.
const MIN_ANCHOR_BYTES: usize = 80;

/// The text of one segment.
#[derive(Clone, Default)]
pub struct Line {
    /// As the client wrote it, for subtitles.
    pub written: String,
    /// As the model gets it, after the lexicon.
    pub spoken: String,
    /// The line is a running utterance, and more of it may come.
    pub is_open: bool,
}

impl Line {
    pub fn extend(&mut self, more: &Self) {
        self.written += &more.written;
        self.spoken += &more.spoken;
        self.is_open = more.is_open;
    }
}

pub enum Item {
    Line(Line),
    Pause(Duration),
}

pub struct TextQueue {
    /// The first item may be the rest of an open line that has been popped.
    items: VecDeque<Item>,
    /// Finds `[pause 2s]`. `None` for a text in which that is not a command.
    markup: Option<Markup>,
    /// `None` for a running utterance, which is cut only at pauses.
    segmenter: Option<Segmenter>,
    lexicon: Lexicon,
    /// Applies the lexicon to a running utterance.
    rewriter: Rewriter,
    total_pause: Duration,
    /// The tag of a dialogue's latest speaker, who goes on in the next line.
    speaker_tag: String,
    follows_pause: bool,
    /// The model has ended the open line by itself, so the rest of that line is dropped.
    is_skipping: bool,
    /// The open line has been popped, so the rest of it counts even if it has no word.
    is_open_line_popped: bool,
    is_blank: bool,
    has_popped_item: bool,
    has_ended: bool,
}

impl TextQueue {
    /// With no `granularity`, the text is one running utterance.
    pub fn new(granularity: Option<Granularity>, lexicon: Lexicon, has_markup: bool) -> Self {
        Self {
            items: VecDeque::new(),
            markup: has_markup.then(Markup::default),
            segmenter: granularity.map(Segmenter::new),
            rewriter: Rewriter::new(lexicon.clone()),
            lexicon,
            total_pause: Duration::ZERO,
            speaker_tag: String::new(),
            follows_pause: false,
            is_skipping: false,
            is_open_line_popped: false,
            is_blank: true,
            has_popped_item: false,
            has_ended: false,
        }
    }

    /// Takes all of the text at once.
    pub fn set_whole(&mut self, text: &str, model_needs_words: bool) -> Result<()> {
        self.push(text)?;
        self.flush();
        if self.items.is_empty() && (self.is_blank || !model_needs_words) {
            // It is for the model to say whether it can speak this.
            self.add_line(text.into(), self.lexicon.rewrite(text));
        }
        self.end();
        Ok(())
    }

    /// Joins the first lines, until the first is long enough to clone a voice from.
    pub fn lengthen_first_line(&mut self) {
        while let [Item::Line(first), Item::Line(second), ..] = self.items.make_contiguous()
            && first.spoken.len() < MIN_ANCHOR_BYTES
        {
            second.written = format!("{}\n{}", first.written, second.written);
            second.spoken = format!("{}\n{}", first.spoken, second.spoken);
            self.items.pop_front();
        }
    }

    pub fn push(&mut self, text: &str) -> Result<()> {
        self.is_blank &= is_blank(text);
        let pieces = match &mut self.markup {
            Some(markup) => markup
                .push(text)
                .map_err(|problem| Error::invalid("input", problem))?,
            None => vec![Piece::Text(text.into())],
        };
        self.add_pieces(pieces);
        Ok(())
    }

    pub fn end(&mut self) {
        self.flush();
        if !self.is_blank && !self.has_popped_item && self.items.is_empty() {
            self.items.push_back(Item::Pause(WORDLESS_SILENCE));
        }
        self.has_ended = true;
    }

    /// The lines and pauses that are known and not popped yet.
    pub fn len(&self) -> usize {
        self.items.len()
    }

    /// The lines that are known and not popped yet.
    pub fn line_count(&self) -> usize {
        self.items
            .iter()
            .filter(|item| matches!(item, Item::Line(_)))
            .count()
    }

    /// The sum of all the pauses so far.
    pub fn total_pause(&self) -> Duration {
        self.total_pause
    }

    /// Whether all the text so far is blank.
    pub fn is_blank(&self) -> bool {
        self.is_blank
    }

    /// Whether the text has ended, and every item has been popped.
    pub fn is_over(&self) -> bool {
        self.has_ended && self.items.is_empty()
    }

    /// The next item, unless it is an open line that has no word yet.
    pub fn pop_ready(&mut self) -> Option<Item> {
        if let Item::Line(line) = self.items.front()?
            && line.is_open
        {
            if !has_words(&line.spoken) {
                return None;
            }
            self.is_open_line_popped = true;
        }
        self.has_popped_item = true;
        self.items.pop_front()
    }

    /// What has been added to the open line since it was popped.
    pub fn pop_rest_of_line(&mut self) -> Option<Line> {
        match self
            .items
            .pop_front_if(|item| matches!(item, Item::Line(_)))
        {
            Some(Item::Line(line)) => Some(line),
            _ => None,
        }
    }

    /// Drops whatever else comes of the open line.
    pub fn skip_rest_of_line(&mut self) {
        self.is_skipping = true;
    }

    fn flush(&mut self) {
        if let Some(markup) = &mut self.markup {
            let pieces = markup.finish();
            self.add_pieces(pieces);
        }
        self.end_passage(false);
    }

    fn add_pieces(&mut self, pieces: Vec<Piece>) {
        for piece in pieces {
            match piece {
                Piece::Text(text) => self.add_text(&text),
                Piece::Pause(length) => {
                    self.end_passage(true);
                    self.items.push_back(Item::Pause(length));
                    self.total_pause += length;
                    self.follows_pause = true;
                }
                // `Markup` finds only pauses here.
                Piece::Break(_) | Piece::Heading | Piece::Voice(_) | Piece::Rate(_) => {}
            }
        }
    }

    fn add_text(&mut self, mut text: &str) {
        if self.follows_pause {
            text = text.trim_start();
            self.follows_pause = text.is_empty();
        }
        if let Some(segmenter) = &mut self.segmenter {
            let segments = segmenter.push(text);
            self.add_segments(segments);
        } else {
            let spoken = self.rewriter.push(text);
            self.extend_open_line(Line {
                written: text.into(),
                spoken,
                is_open: true,
            });
        }
    }

    /// Ends the text that comes before a pause, or before the end.
    fn end_passage(&mut self, is_at_pause: bool) {
        if let Some(segmenter) = &mut self.segmenter {
            let mut segments = segmenter.finish();
            if is_at_pause {
                for segment in &mut segments {
                    segment.truncate(segment.trim_end().len());
                }
            }
            self.add_segments(segments);
            return;
        }
        let spoken = self.rewriter.finish();
        self.extend_open_line(Line {
            written: String::new(),
            spoken,
            is_open: false,
        });
        if !self.is_open_line_popped {
            self.items
                .pop_back_if(|item| matches!(item, Item::Line(line) if !has_words(&line.spoken)));
        }
        self.is_skipping = false;
        self.is_open_line_popped = false;
    }

    /// Adds a line for each segment that has a word.
    fn add_segments(&mut self, segments: Vec<String>) {
        for written in segments {
            let spoken = self.lexicon.rewrite(&written);
            if has_words(&spoken) {
                self.add_line(written, spoken);
            }
        }
    }

    fn add_line(&mut self, written: String, mut spoken: String) {
        if !self.speaker_tag.is_empty() && speaker_tag(&spoken).is_none() {
            spoken = format!("{} {spoken}", self.speaker_tag);
        }
        let last_tag = spoken
            .rmatch_indices('[')
            .find_map(|(start, _)| speaker_tag(&spoken[start..]));
        self.speaker_tag = last_tag.unwrap_or_default().into();
        self.items.push_back(Item::Line(Line {
            written,
            spoken,
            is_open: false,
        }));
    }

    fn extend_open_line(&mut self, more: Line) {
        if self.is_skipping {
            return;
        }
        match self.items.back_mut() {
            Some(Item::Line(line)) if line.is_open => line.extend(&more),
            _ => self.items.push_back(Item::Line(more)),
        }
    }
}
