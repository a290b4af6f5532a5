//! Turns a text, whole or in pieces, into the lines and pauses that are yet to be spoken.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use descant_text::{
    Break, Granularity, Language, Piece, Preparer, PreparerSettings, Respeller, Segmenter,
    speaker_tag,
};
use plugin_api::text::has_words;
use plugin_api::{Error, Result};

use crate::request::is_blank;
use crate::resolve::VoiceFinder;
use crate::voices::{folded, is_default_voice};

/// What a text of only punctuation or emoji sounds like. A model would make up words for it.
const WORDLESS_SILENCE: Duration = Duration::from_millis(250);
/// The silence at the end of a chapter that another follows.
const SILENCE_AFTER_CHAPTER: Duration = Duration::from_millis(1500);
/// The silence with which that other chapter begins, so that a player which jumps to it cuts off no
/// word.
const SILENCE_BEFORE_CHAPTER: Duration = Duration::from_millis(500);
/// The shortest first line whose voice is cloned. A title alone would be too short a clip.
pub const MIN_ANCHOR_BYTES: usize = 80;

/// The text of one segment.
#[derive(Clone, Default)]
pub struct Line {
    /// As the client wrote it, without its markup, for subtitles.
    pub written: String,
    /// As the model gets it, after the lexicon and the written forms.
    pub spoken: String,
    /// The line is a running utterance, and more of it may come.
    pub is_open: bool,
    /// The strongest break in the text's structure between the previous line and this one.
    pub break_before: Option<Break>,
    pub style: Style,
}

/// How the text has asked for a line to be spoken.
#[derive(Clone, PartialEq)]
pub struct Style {
    /// `None` is the request's own voice.
    pub voice: Option<String>,
    /// A factor of the request's speed.
    pub rate: f32,
}

impl Default for Style {
    fn default() -> Self {
        Self {
            voice: None,
            rate: 1.0,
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

pub enum Item {
    Line(Line),
    Pause(Duration),
}

pub struct TextQueue {
    /// The first item may be the rest of an open line that has been popped.
    items: VecDeque<Item>,
    preparer: Preparer,
    /// `None` for a running utterance, which is cut only at pauses, breaks and changes of style.
    segmenter: Option<Segmenter>,
    respeller: Respeller,
    /// The language of the request's own voice.
    language: Language,
    /// Knows the languages of the other voices. `None` once the text has ended.
    voice_finder: Option<Arc<VoiceFinder>>,
    style: Style,
    /// The voices that lines have been given, and that have not been taken yet.
    new_voices: Vec<String>,
    /// The strongest break since the last line.
    pending_break: Option<Break>,
    /// How much more text must come before a break ends a line.
    uncut_bytes: usize,
    /// The strongest break since the last text, if it has not ended a line.
    uncut_break: Option<Break>,
    /// Whether more than whitespace has come since the last cut.
    has_passage: bool,
    ends_in_line_end: bool,
    total_pause: Duration,
    /// The tag of a dialogue's latest speaker, who goes on in the next line.
    speaker_tag: String,
    follows_cut: bool,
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
    pub fn new(
        granularity: Option<Granularity>,
        settings: PreparerSettings,
        voice_finder: Option<Arc<VoiceFinder>>,
    ) -> Self {
        Self {
            items: VecDeque::new(),
            segmenter: granularity.map(Segmenter::new),
            respeller: Respeller::new(&settings),
            language: settings.language,
            preparer: Preparer::new(settings),
            voice_finder,
            style: Style::default(),
            new_voices: Vec::new(),
            pending_break: None,
            uncut_bytes: 0,
            uncut_break: None,
            has_passage: false,
            ends_in_line_end: false,
            total_pause: Duration::ZERO,
            speaker_tag: String::new(),
            follows_cut: false,
            is_skipping: false,
            is_open_line_popped: false,
            is_blank: true,
            has_popped_item: false,
            has_ended: false,
        }
    }

    /// Within the first `bytes` of the text, a break in its structure is only a line end, which the
    /// model reads as it likes.
    pub fn keep_uncut(&mut self, bytes: usize) {
        self.uncut_bytes = bytes;
    }

    /// Takes all of the text at once.
    pub fn set_whole(&mut self, text: &str, model_needs_words: bool) {
        self.push(text);
        self.flush();
        if self.items.is_empty() && (self.is_blank || !model_needs_words) {
            // It is for the model to say whether it can speak this.
            let spoken = self.respeller.respell(text);
            self.add_line(text.into(), spoken);
        }
        self.close();
    }

    /// Takes all of a book at once. Returns how many items follow each chapter except the last.
    pub fn set_chapters(
        &mut self,
        chapters: &[&str],
        settings: &PreparerSettings,
    ) -> Result<VecDeque<usize>> {
        let mut ends = Vec::new();
        for (index, chapter) in chapters.iter().enumerate() {
            if index > 0 {
                self.items.push_back(Item::Pause(SILENCE_AFTER_CHAPTER));
                ends.push(self.items.len());
                self.items.push_back(Item::Pause(SILENCE_BEFORE_CHAPTER));
            }
            self.preparer = Preparer::new(settings.clone());
            self.push(chapter);
            self.flush();
            self.check()?;
        }
        self.close();
        Ok(ends.iter().map(|end| self.items.len() - end).collect())
    }

    /// Joins the first lines, until the first is long enough to clone a voice from.
    pub fn lengthen_first_line(&mut self) {
        while let [Item::Line(first), Item::Line(second), ..] = self.items.make_contiguous()
            && first.spoken.len() < MIN_ANCHOR_BYTES
            && first.style == second.style
        {
            second.written = format!("{}\n{}", first.written, second.written);
            second.spoken = format!("{}\n{}", first.spoken, second.spoken);
            self.items.pop_front();
        }
    }

    pub fn push(&mut self, text: &str) {
        self.is_blank &= is_blank(text);
        let pieces = self.preparer.push(text);
        self.add_pieces(pieces);
    }

    pub fn end(&mut self) {
        self.flush();
        self.close();
    }

    /// Fails if the text that has come since the last call has a fault, such as too long a pause.
    pub fn check(&mut self) -> Result<()> {
        match self.preparer.take_fault() {
            Some(problem) => Err(Error::invalid("input", problem)),
            None => Ok(()),
        }
    }

    /// The voices of the lines that have been added since the last call. One may be listed twice.
    pub fn take_new_voices(&mut self) -> Vec<String> {
        std::mem::take(&mut self.new_voices)
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended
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

    /// Those of the known lines that are in the request's own voice.
    pub fn own_line_count(&self) -> usize {
        self.items
            .iter()
            .filter(|item| matches!(item, Item::Line(line) if line.style.voice.is_none()))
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
        let pieces = self.preparer.finish();
        self.add_pieces(pieces);
        self.end_passage(false);
    }

    fn close(&mut self) {
        if !self.is_blank && !self.has_popped_item && self.items.is_empty() {
            self.items.push_back(Item::Pause(WORDLESS_SILENCE));
        }
        self.voice_finder = None;
        self.has_ended = true;
    }

    fn add_pieces(&mut self, pieces: Vec<Piece>) {
        for piece in pieces {
            match &piece {
                Piece::Text(text) => self.add_text(text),
                Piece::Pause(length) => {
                    self.end_passage(true);
                    self.items.push_back(Item::Pause(*length));
                    self.total_pause += *length;
                }
                Piece::Break(strength) => self.add_break(*strength),
                Piece::Heading => {}
                Piece::Voice(name) => self.set_voice(name.as_deref()),
                Piece::Rate(rate) if *rate == self.style.rate => {}
                Piece::Rate(rate) => {
                    self.end_passage(true);
                    self.style.rate = *rate;
                }
            }
            self.respeller.follow(&piece);
        }
    }

    fn add_break(&mut self, strength: Break) {
        if self.has_passage && self.uncut_bytes > 0 {
            self.uncut_break = self.uncut_break.max(Some(strength));
        } else {
            self.end_passage(true);
            self.pending_break = self.pending_break.max(Some(strength));
        }
    }

    fn set_voice(&mut self, name: Option<&str>) {
        let name = name.filter(|name| !is_default_voice(name));
        let voice = name.map(folded);
        if voice == self.style.voice {
            return;
        }
        self.end_passage(true);
        self.style.voice = voice;
        let own_language = name.and_then(|name| self.voice_finder.as_ref()?.language_of(name));
        self.respeller
            .set_language(own_language.unwrap_or(self.language));
    }

    fn add_text(&mut self, mut text: &str) {
        if self.follows_cut {
            text = text.trim_start();
            self.follows_cut = text.is_empty();
        }
        if let Some(strength) = self.uncut_break.take() {
            // The line end that came before the break is a part of it.
            let written = usize::from(self.ends_in_line_end);
            self.extend_passage(&strength.as_text()[written..]);
        }
        self.extend_passage(text);
    }

    fn extend_passage(&mut self, text: &str) {
        self.has_passage |= !text.trim().is_empty();
        self.ends_in_line_end = text.ends_with('\n');
        self.uncut_bytes = self.uncut_bytes.saturating_sub(text.len());
        if let Some(segmenter) = &mut self.segmenter {
            let segments = segmenter.push(text);
            self.add_segments(segments);
        } else {
            let spoken = self.respeller.push(text);
            self.extend_open_line(text.into(), spoken, true);
        }
    }

    /// Ends the text that comes before a pause, a break or a change of style, which are all cuts,
    /// or before the end.
    fn end_passage(&mut self, is_cut: bool) {
        if let Some(segmenter) = &mut self.segmenter {
            let mut segments = segmenter.finish();
            if is_cut {
                for segment in &mut segments {
                    segment.truncate(segment.trim_end().len());
                }
            }
            self.add_segments(segments);
        } else {
            self.end_open_line();
        }
        self.pending_break = self.pending_break.max(self.uncut_break.take());
        self.has_passage = false;
        self.follows_cut = is_cut;
    }

    fn end_open_line(&mut self) {
        let spoken = self.respeller.finish();
        self.extend_open_line(String::new(), spoken, false);
        let is_wordless =
            |item: &mut Item| matches!(item, Item::Line(line) if !has_words(&line.spoken));
        if !self.is_open_line_popped
            && let Some(Item::Line(dropped)) = self.items.pop_back_if(is_wordless)
        {
            self.pending_break = self.pending_break.max(dropped.break_before);
        }
        self.is_skipping = false;
        self.is_open_line_popped = false;
    }

    /// Adds a line for each segment that has a word.
    fn add_segments(&mut self, segments: Vec<String>) {
        for written in segments {
            let spoken = self.respeller.respell(&written);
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
        self.push_line(written, spoken, false);
    }

    fn extend_open_line(&mut self, written: String, spoken: String, is_open: bool) {
        if self.is_skipping {
            return;
        }
        match self.items.back_mut() {
            Some(Item::Line(line)) if line.is_open => line.extend(&Line {
                written,
                spoken,
                is_open,
                ..Line::default()
            }),
            _ => self.push_line(written, spoken, is_open),
        }
    }

    fn push_line(&mut self, written: String, spoken: String, is_open: bool) {
        if let Some(voice) = &self.style.voice
            && self.new_voices.last() != Some(voice)
        {
            self.new_voices.push(voice.clone());
        }
        self.items.push_back(Item::Line(Line {
            written,
            spoken,
            is_open,
            break_before: self.pending_break.take(),
            style: self.style.clone(),
        }));
    }
}
