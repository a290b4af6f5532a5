//! A recogniser's times reach the words that the client wrote, and subtitles are cut by them.

use std::time::Duration;

use descant_text::{
    Cue, CueLimits, Lexicon, TimedWord, cut_by_words, spoken_word_times, text_to_align,
    written_words,
};
use plugin_api::transcription::Word;

/// Times `written` as if each spaced piece of `spoken` took `seconds`.
fn timed(written: &str, spoken: &str, lexicon: &Lexicon, seconds: f64) -> Vec<TimedWord> {
    let text = text_to_align(spoken);
    let piece = |(index, piece): (usize, &str)| Word {
        text: format!(" {piece}"),
        start: index as f64 * seconds,
        end: (index + 1) as f64 * seconds,
        probability: 1.0,
    };
    let pieces: Vec<Word> = text.split_whitespace().enumerate().map(piece).collect();
    let times = spoken_word_times(&text, &pieces, 100.0);
    written_words(written, &text, &times, lexicon)
}

fn listed(words: &[TimedWord]) -> String {
    let describe = |word: &TimedWord| {
        format!(
            "{} {}-{}",
            word.text,
            word.start.as_secs_f32(),
            word.end.as_secs_f32()
        )
    };
    words.iter().map(describe).collect::<Vec<_>>().join(" | ")
}

fn cues(text: &str, limits: CueLimits) -> Vec<Cue> {
    let whole = Cue {
        start: Duration::ZERO,
        end: Duration::from_secs(100),
        text: text.into(),
    };
    cut_by_words(
        &whole,
        &timed(text, text, &Lexicon::default(), 0.25),
        limits,
    )
}

fn texts(cues: &[Cue]) -> Vec<&str> {
    cues.iter().map(|cue| cue.text.as_str()).collect()
}

#[test]
fn a_rewritten_word_lasts_as_long_as_all_that_was_said_for_it() {
    let entries = [
        ("SQL", "ess cue ell"),
        ("GUI", "gooey"),
        ("sic", ""),
        ("New York", "the city"),
    ];
    let lexicon = Lexicon::new(entries.map(|(key, said)| (key.into(), said.into()))).unwrap();
    let written = "SQL GUI, sic in New York.";
    assert_eq!(
        listed(&timed(written, &lexicon.rewrite(written), &lexicon, 1.0)),
        "SQL 0-3 | GUI, 3-4 | sic 4-4 | in 4-5 | New 5-6 | York. 6-7"
    );
    assert_eq!(
        listed(&timed(
            "Part XXI ends.",
            "Part twenty one ends.",
            &lexicon,
            1.0
        )),
        "Part 0-1 | XXI 1-3 | ends. 3-4"
    );
}

#[test]
fn tags_and_lone_punctuation_are_no_words_and_each_ideograph_is_one() {
    let text = "[S1] Salt & <strong>ice</strong> — 「好」吗 GPU";
    let words = timed(text, text, &Lexicon::default(), 1.0);
    assert_eq!(
        listed(&words),
        "Salt 0-1 | & 1-2 | ice 2-3 | 「好」 4-4.75 | 吗 4.75-5 | GPU 5-6"
    );
}

#[test]
fn words_that_a_recogniser_has_not_timed_share_the_audio() {
    assert_eq!(spoken_word_times("ab cdef", &[], 3.0), [0.0..1.0, 1.0..3.0]);
}

#[test]
fn cues_and_lines_are_cut_at_punctuation_where_that_fits() {
    let text = "When the evening ferry was due, she would put down her book, open the shutters, and watch the harbour.";
    let cut = cues(text, CueLimits::default());
    assert_eq!(
        texts(&cut),
        [
            "When the evening ferry was due,\nshe would put down her book,",
            "open the shutters, and watch the harbour."
        ]
    );
    assert_eq!(cut[1].start, Duration::from_secs(3));
    assert_eq!(cut[1].end, Duration::from_millis(4750));

    let narrow = CueLimits {
        line_length: 16,
        lines: 1,
        ..CueLimits::default()
    };
    assert_eq!(
        texts(&cues("今天下午，我们去图书馆。", narrow)),
        ["今天下午，", "我们去图书馆。"]
    );
    assert_eq!(
        texts(&cues("[S1] Is it? [S2] « Oui »", narrow)),
        ["[S1] Is it?", "[S2] « Oui »"]
    );
}

#[test]
fn cues_keep_every_word_and_stay_within_their_limits() {
    let pieces = [
        "a",
        "ferry,",
        "—",
        "unquestionably",
        "left.",
        "[S2]",
        "(so)",
        "\n",
        "<b>x</b>",
    ];
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..300 {
        let words: Vec<&str> = (0..random.usize(1..40))
            .map(|_| pieces[random.usize(..pieces.len())])
            .collect();
        let text = words.join(" ");
        let limits = CueLimits {
            line_length: random.usize(1..50),
            lines: random.usize(1..4),
            duration: Duration::from_millis(random.u64(100..3000)),
        };
        let cut = cues(&text, limits);
        assert!(
            texts(&cut)
                .join(" ")
                .split_whitespace()
                .eq(text.split_whitespace()),
            "{text:?}"
        );
        assert!(cut.windows(2).all(|pair| pair[0].end <= pair[1].start));
        let word_count = |text: &str| timed(text, text, &Lexicon::default(), 1.0).len();
        for cue in cut.iter().filter(|cue| word_count(&cue.text) > 1) {
            assert!(cue.end - cue.start <= limits.duration);
            assert!(cue.text.lines().count() <= limits.lines);
            for line in cue.text.lines().filter(|line| word_count(line) > 1) {
                assert!(line.chars().count() <= limits.line_length, "{line:?}");
            }
        }
    }
}
