use std::time::Duration;

use descant_text::{Cue, srt, unwrap_lines, web_vtt};

const PARAGRAPHS: [&str; 4] = [
    "Chapter One",
    "The ferry left at six, and Mara was not on it. She stood on the quay with Tom and watched it go. Nobody spoke. \
     It was the last one until Monday, as Tom had told her twice, and I had told her once.",
    "\"Well?\" he said.",
    "She picked up her bag and walked back up the hill to the Harbour Inn, where the lamps were already lit. It rained.",
];

fn wrap(paragraph: &str, indent: &str, width: usize) -> String {
    let mut lines = vec![indent.to_owned()];
    for word in paragraph.split(' ') {
        match lines.last_mut().unwrap() {
            line if line.len() + word.len() <= width => line.extend([word, " "]),
            _ => lines.push(format!("{word} ")),
        }
    }
    lines.join("\r\n")
}

#[test]
fn a_wrapped_file_gives_the_same_text_as_an_unwrapped_one() {
    let expected = PARAGRAPHS.join("\n\n");
    for width in (30..=100).chain([1000]) {
        for (indent, gap) in [
            ("", "\n\n"),
            ("  ", "\n \n\n"),
            ("    ", "\n"),
            ("\t", "\n"),
        ] {
            let file = PARAGRAPHS
                .map(|paragraph| wrap(paragraph, indent, width))
                .join(gap)
                + "\n";
            assert_eq!(unwrap_lines(&file), expected, "{file}");
        }
    }
    assert_eq!(unwrap_lines(&PARAGRAPHS.join("\n")), expected);
    assert_eq!(
        unwrap_lines(
            &PARAGRAPHS
                .map(|paragraph| wrap(paragraph, "", 72))
                .join("\n")
        ),
        expected
    );
}

#[test]
fn words_are_mended_and_lists_kept() {
    let cases = [
        (
            "a hy\u{ad}\nphen\u{ad}ated, well-\nknown\n\u{c}\nword\n\u{c}here",
            "a hyphenated, well-known word here",
        ),
        ("Buy:\n- eggs\n- milk", "Buy:\n\n- eggs\n\n- milk"),
        (
            "Hello.\nThis is the second one.\nThird.",
            "Hello.\n\nThis is the second one.\n\nThird.",
        ),
        (
            "今天天气很好，我们一起去\n公园散步，然后回家吃晚饭\n了。\n\n好。",
            "今天天气很好，我们一起去公园散步，然后回家吃晚饭了。\n\n好。",
        ),
        (" \n\n", ""),
    ];
    for (file, expected) in cases {
        assert_eq!(unwrap_lines(file), expected);
    }
}

#[test]
fn text_stays_text_in_subtitles() {
    let cue = |start, end, text: &str| Cue {
        start: Duration::from_micros(start),
        end: Duration::from_micros(end),
        text: text.into(),
    };
    let cues = [
        cue(0, 999_600, " a\r\n \r\n--> R&D"),
        cue(0, 1, " "),
        cue(3_723_004_000, 3_724_000_000, r"<i>&lt;{\an8}"),
    ];
    let expected = "1\n00:00:00,000 --> 00:00:01,000\na\n-_-> R&D\n\n2\n01:02:03,004 --> 01:02:04,000\n<_i>&_lt;{_\\_an8}\n\n";
    assert_eq!(srt(&cues), expected.replace('_', "\u{2060}"));
    let expected = "WEBVTT\n\n00:00:00.000 --> 00:00:01.000\na\n--&gt; R&amp;D\n\n\
        01:02:03.004 --> 01:02:04.000\n&lt;i&gt;&amp;lt;{\\an8}\n\n";
    assert_eq!(web_vtt(&cues), expected);
}
