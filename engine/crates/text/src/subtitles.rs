//! Writes the times of segments as SRT and WebVTT subtitles.

use std::time::Duration;

/// A character that shows as nothing.
const WORD_JOINER: char = '\u{2060}';

/// One subtitle.
#[derive(Clone, Debug, PartialEq)]
pub struct Cue {
    /// When the text appears, from the start of the audio.
    pub start: Duration,
    /// When the text disappears. An end before the start is written as the start.
    pub end: Duration,
    /// Plain text, which is never taken as markup. A cue with blank text is left out.
    pub text: String,
}

/// Gives a whole SRT file.
///
/// SRT has no escapes, so an invisible word joiner goes into whatever a player would take for
/// markup or for a time.
pub fn srt(cues: &[Cue]) -> String {
    let mut file = String::new();
    for (index, cue) in visible_cues(cues).enumerate() {
        let number = index + 1;
        let times = time_range(&cue, ',');
        let text = escape_for_srt(&cue.text);
        file.push_str(&format!("{number}\n{times}\n{text}\n\n"));
    }
    file
}

/// Gives a whole WebVTT file.
pub fn web_vtt(cues: &[Cue]) -> String {
    let mut file = String::from("WEBVTT\n\n");
    for cue in visible_cues(cues) {
        let times = time_range(&cue, '.');
        let text = escape_for_web_vtt(&cue.text);
        file.push_str(&format!("{times}\n{text}\n\n"));
    }
    file
}

/// The cues that have text, without the blank lines that would end a cue early.
fn visible_cues(cues: &[Cue]) -> impl Iterator<Item = Cue> {
    cues.iter()
        .map(|cue| Cue {
            text: without_blank_lines(&cue.text),
            ..*cue
        })
        .filter(|cue| !cue.text.is_empty())
}

fn without_blank_lines(text: &str) -> String {
    let lines: Vec<&str> = text
        .split(breaks_line)
        .map(str::trim)
        .filter(|line| !line.is_empty())
        .collect();
    lines.join("\n")
}

fn breaks_line(c: char) -> bool {
    (c.is_control() && c != '\t') || matches!(c, '\u{2028}' | '\u{2029}')
}

fn time_range(cue: &Cue, decimal_mark: char) -> String {
    let start = timestamp(cue.start, decimal_mark);
    let end = timestamp(cue.end.max(cue.start), decimal_mark);
    format!("{start} --> {end}")
}

/// Rounds to the nearest millisecond.
fn timestamp(time: Duration, decimal_mark: char) -> String {
    let total_milliseconds = (time.as_micros() + 500) / 1000;
    let hours = total_milliseconds / 3_600_000;
    let minutes = total_milliseconds / 60_000 % 60;
    let seconds = total_milliseconds / 1000 % 60;
    let milliseconds = total_milliseconds % 1000;
    format!("{hours:02}:{minutes:02}:{seconds:02}{decimal_mark}{milliseconds:03}")
}

fn escape_for_web_vtt(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
}

fn escape_for_srt(text: &str) -> String {
    let mut escaped = String::new();
    for (offset, c) in text.char_indices() {
        escaped.push(c);
        if starts_srt_markup(c, &text[offset + c.len_utf8()..]) {
            escaped.push(WORD_JOINER);
        }
    }
    escaped
}

/// Whether `first` and the text after it could be a tag, an entity or the arrow between two times.
fn starts_srt_markup(first: char, after: &str) -> bool {
    match first {
        '<' | '{' | '\\' => true,
        '&' => after
            .trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '#')
            .starts_with(';'),
        '-' => after.starts_with("->"),
        _ => false,
    }
}

/// The function that writes subtitles in the format with this name or file extension.
pub fn subtitle_writer(name: &str) -> Option<fn(&[Cue]) -> String> {
    match name.to_lowercase().as_str() {
        "srt" => Some(srt),
        "vtt" | "webvtt" => Some(web_vtt),
        _ => None,
    }
}
