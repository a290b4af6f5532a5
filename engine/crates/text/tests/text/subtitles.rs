//! Times are rounded, and text is never taken as markup.

use std::time::Duration;

use descant_text::{Cue, srt, web_vtt};

fn cue(start_micros: u64, end_micros: u64, text: &str) -> Cue {
    Cue {
        start: Duration::from_micros(start_micros),
        end: Duration::from_micros(end_micros),
        text: text.into(),
    }
}

fn awkward_cues() -> [Cue; 3] {
    [
        cue(0, 999_600, " a\r\n \r\n--> R&D"),
        cue(0, 1, " "),
        cue(3_723_004_000, 3_724_000_000, r"<i>&lt;{\an8}"),
    ]
}

#[test]
fn text_stays_text_in_srt() {
    // Each underscore stands for a word joiner.
    let expected = "1\n00:00:00,000 --> 00:00:01,000\na\n-_-> R&D\n\n\
        2\n01:02:03,004 --> 01:02:04,000\n<_i>&_lt;{_\\_an8}\n\n";
    assert_eq!(srt(&awkward_cues()), expected.replace('_', "\u{2060}"));
}

#[test]
fn text_stays_text_in_web_vtt() {
    let expected = "WEBVTT\n\n00:00:00.000 --> 00:00:01.000\na\n--&gt; R&amp;D\n\n\
        01:02:03.004 --> 01:02:04.000\n&lt;i&gt;&amp;lt;{\\an8}\n\n";
    assert_eq!(web_vtt(&awkward_cues()), expected);
}
