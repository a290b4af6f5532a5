//! The times of segments, as SRT and WebVTT.

use std::time::Duration;

/// Shows as nothing.
const WORD_JOINER: char = '\u{2060}';

#[derive(Clone, Debug, PartialEq)]
pub struct Cue {
    pub start: Duration,
    pub end: Duration,
    pub text: String,
}

/// SRT has no escapes, so a word joiner goes into whatever a player would take for markup or a time.
pub fn srt(cues: &[Cue]) -> String {
    let block = |(index, (cue, text)): (usize, (&Cue, String))| {
        format!(
            "{}\n{}\n{}\n\n",
            index + 1,
            times(cue, ','),
            without_srt_markup(&text)
        )
    };
    shown(cues).enumerate().map(block).collect()
}

pub fn web_vtt(cues: &[Cue]) -> String {
    let blocks = shown(cues).map(|(cue, text)| {
        format!(
            "{}\n{}\n\n",
            times(cue, '.'),
            text.replace('&', "&amp;")
                .replace('<', "&lt;")
                .replace('>', "&gt;")
        )
    });
    std::iter::once("WEBVTT\n\n".to_owned())
        .chain(blocks)
        .collect()
}

/// The cues that have text, without the blank lines that would end them.
fn shown(cues: &[Cue]) -> impl Iterator<Item = (&Cue, String)> {
    cues.iter().filter_map(|cue| {
        let lines = cue
            .text
            .split(|c: char| c.is_control() && c != '\t' || matches!(c, '\u{2028}' | '\u{2029}'));
        let text = Vec::from_iter(lines.map(str::trim).filter(|line| !line.is_empty())).join("\n");
        (!text.is_empty()).then_some((cue, text))
    })
}

fn times(cue: &Cue, point: char) -> String {
    let stamp = |time: Duration| {
        let ms = (time.as_micros() + 500) / 1000;
        format!(
            "{:02}:{:02}:{:02}{point}{:03}",
            ms / 3_600_000,
            ms / 60_000 % 60,
            ms / 1000 % 60,
            ms % 1000
        )
    };
    format!("{} --> {}", stamp(cue.start), stamp(cue.end.max(cue.start)))
}

fn without_srt_markup(text: &str) -> String {
    let mut plain = String::new();
    for (at, c) in text.char_indices() {
        plain.push(c);
        let rest = &text[at + c.len_utf8()..];
        let starts_markup = match c {
            '<' | '{' | '\\' => true,
            '&' => rest
                .trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '#')
                .starts_with(';'),
            '-' => rest.starts_with("->"),
            _ => false,
        };
        if starts_markup {
            plain.push(WORD_JOINER);
        }
    }
    plain
}
