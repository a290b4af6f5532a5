//! Holds the text front end to the publisher's pieces, and to the limit on a piece.

use std::cell::Cell;

use serde_json::Value;

use super::Rules;
use super::limit::MAX_PIECE;

const VECTORS: &str = include_str!("../../../../../tests/fixtures/cosyvoice3/vectors/text.json");

fn markup() -> Vec<&'static str> {
    include_str!("../added_tokens.txt").lines().collect()
}

/// A token for each run of ASCII punctuation, each eight letters of a word and each other
/// character. On the long English vectors, that is what the published tokenizer counts.
fn count_tokens(text: &str) -> usize {
    let words = text
        .split(|c: char| !c.is_ascii_alphanumeric())
        .map(|word| word.len().div_ceil(8));
    let punctuation = text
        .split(|c: char| !c.is_ascii_punctuation())
        .map(|run| run.len().div_ceil(8));
    words.chain(punctuation).sum::<usize>() + text.chars().filter(|c| !c.is_ascii()).count()
}

fn pieces(text: &str, rewrites: bool) -> Vec<String> {
    Rules {
        markup: &markup(),
        rewrites,
        is_english: Some(true),
        count_tokens: &count_tokens,
    }
    .pieces(text)
}

fn lengths(text: &str, rewrites: bool) -> Vec<usize> {
    pieces(text, rewrites)
        .iter()
        .map(|piece| piece.chars().count())
        .collect()
}

#[test]
fn gives_the_publishers_pieces() {
    let file: Value = serde_json::from_str(VECTORS).unwrap();
    let vectors = file["vectors"].as_array().unwrap();
    assert!(!vectors.is_empty());
    for vector in vectors {
        assert_eq!(
            Value::from(pieces(vector["text"].as_str().unwrap(), true)),
            vector["pieces"]
        );
    }
}

#[test]
fn rewrites_as_the_publisher_does() {
    for (text, piece) in [
        ("Wait... what?!", "Wait. what?"),
        ("He said \"go!?\"", "He said \"go!\""),
        (".\"Hi", "\"Hi."),
        ("好a - b，好 - 好", "好a，b，好-好。"),
        ("【好】`a`\nb  c³——", "好abc立方 。"),
        ("共42个、，,", "共42个。"),
    ] {
        assert_eq!(pieces(text, true), [piece]);
    }
}

#[test]
fn numbers_keep_their_value_and_become_words_only_in_english() {
    let read = |is_english, text| {
        Rules {
            markup: &markup(),
            rewrites: true,
            is_english,
            count_tokens: &count_tokens,
        }
        .pieces(text)
    };
    for (text, piece) in [
        ("3.05", "three point zero five."),
        ("It costs 1,000,000 now.", "It costs one million now."),
        ("[breath] I have １２", "[breath] I have twelve."),
        ("增长了3.5倍.", "增长了3.5倍。"),
        ("是3\n5和7  8", "是3 5和7 8。"),
        ("Ich habe 10 Äpfel.", "Ich habe 10 Äpfel."),
        ("Zimmer 10", "Zimmer 10."),
        (
            "Il y a 3.5 km pour le room service",
            "Il y a 3.5 km pour le room service.",
        ),
        ("Это стоит 10, yes", "Это стоит 10, yes."),
    ] {
        assert_eq!(read(None, text), [piece]);
    }
    assert_eq!(read(Some(false), "Room 12"), ["Room 12."]);
    assert_eq!(read(Some(true), "Zimmer 12"), ["Zimmer twelve."]);
}

#[test]
fn markup_is_spoken_as_written() {
    for token in markup()
        .into_iter()
        .filter(|token| !token.starts_with("<|"))
    {
        assert_eq!(pieces(token, true), [format!("{token}.")]);
        assert_eq!(
            pieces(&format!("好{token}"), true),
            [format!("好{token}。")]
        );
    }
    assert_eq!(pieces("1[AH0]2[AH3]", true), ["one[AH0]two[AH three]."]);
    let rules = Rules {
        markup: &["<1", "<1>2", "2>3"],
        rewrites: true,
        is_english: Some(true),
        count_tokens: &count_tokens,
    };
    assert_eq!(rules.pieces("<1>2>3"), ["<1>2>three."]);
}

#[test]
fn packs_by_the_publishers_thresholds() {
    for (sentences, packed) in [
        (&[60, 30][..], &[90][..]),
        (&[61, 20], &[61, 20]),
        (&[61, 19, 20], &[80, 20]),
        (&[70, 19], &[89]),
        (&[2; 100], &[80, 80, 40]),
    ] {
        let text: String = sentences
            .iter()
            .map(|length| "好".repeat(length - 1) + "。")
            .collect();
        assert_eq!(lengths(&text, true), packed);
    }
}

#[test]
fn without_rewrites_only_text_over_the_limit_is_split() {
    let sentence = " It costs 3.50... really?!";
    let short = sentence.repeat(20);
    let long = sentence.repeat(21) + " Yes";
    assert_eq!(pieces(&short, false), [short.as_str()]);
    assert_eq!(
        pieces(&long, false),
        [sentence.repeat(10), sentence.repeat(11) + " Yes"]
    );
}

#[test]
fn nothing_to_speak_gives_no_pieces() {
    for text in [
        "",
        " \n",
        "\u{feff}",
        "? !",
        ".\"",
        "……——",
        "❤️",
        &"-".repeat(5000),
    ] {
        assert!(pieces(text, true).is_empty(), "{text:?}");
        assert!(pieces(text, false).is_empty(), "{text:?}");
    }
    assert_eq!(
        lengths(&format!("{}。{}", "好".repeat(70), "…".repeat(30)), true),
        [71]
    );
}

#[test]
fn how_the_file_was_saved_does_not_matter() {
    for (text, rewrites) in [
        ("One\ntwo", true),
        ("你好\n世界", true),
        ("One\ntwo ", false),
    ] {
        let saved = format!("\u{feff}{}\r\n", text.replace('\n', "\r\n"));
        assert_eq!(pieces(&saved, rewrites), pieces(text, rewrites));
    }
}

#[test]
fn an_endless_word_is_cut_evenly() {
    assert_eq!(lengths(&"好".repeat(MAX_PIECE), false), [MAX_PIECE]);
    assert_eq!(lengths(&"好".repeat(MAX_PIECE), true), [80, 81]);
    assert_eq!(lengths(&"あ".repeat(330), false), [110; 3]);
    let tags = |count| "[breath]".repeat(count);
    assert_eq!(
        pieces(&format!("好{}", tags(199)), false),
        [format!("好{}", tags(99)), tags(100)]
    );
}

#[test]
fn a_cut_takes_the_best_place() {
    let run = |length| "あ".repeat(length);
    for (better, worse) in [
        ("。」", "、"),
        ("।", ","),
        ("؟", "،"),
        ("\n", ","),
        ("、", " "),
        (" ", "1,000"),
    ] {
        let first = run(40) + better;
        let second = run(60) + worse + &run(60);
        assert_eq!(
            pieces(&format!("{first}{second}"), false),
            [first.trim_end(), &second]
        );
    }
    let first = run(90) + ",";
    let second = format!("\"{}", run(90));
    assert_eq!(pieces(&format!("{first} {second}"), false), [first, second]);
    assert_eq!(lengths(&"か\u{3099}".repeat(101), false), [102, 100]);
}

#[test]
fn cuts_lose_nothing_and_keep_to_the_limit() {
    let bits = [
        "word", "a", "あ", "e\u{301}", "[AH0]", "<strong>", "42", " ", ", ", "\n", "।", "\"", ". ",
        "好",
    ];
    let mut state = 7_u64;
    let mut below = |bound: usize| {
        state = state
            .wrapping_mul(6364136223846793005)
            .wrapping_add(1442695040888963407);
        (state >> 33) as usize % bound
    };
    for _ in 0..200 {
        let kinds = 1 + below(bits.len());
        let text: String = (0..below(100))
            .map(|_| bits[below(kinds)].repeat(1 + below(9)) + "a")
            .collect();
        let pieces = pieces(&text, false);
        assert_eq!(
            pieces.concat().replace([' ', '\n'], ""),
            text.replace([' ', '\n'], "")
        );
        for piece in pieces {
            let plain = piece.replace("[AH0]", "x").replace("<strong>", "x");
            let length = if text.contains('好') {
                plain.chars().count()
            } else {
                count_tokens(&piece)
            };
            assert!(length <= MAX_PIECE, "{piece:?}");
            assert!(!plain.contains(['[', '<']), "{piece:?}");
            assert!(!piece.starts_with('\u{301}'), "{piece:?}");
        }
    }
}

#[test]
fn huge_texts_are_counted_a_few_times_and_in_small_parts() {
    for bit in [
        "The river runs past the mill. ",
        "a.",
        "a",
        "7",
        "[breath]",
        "あ",
        "\u{301}",
    ] {
        let counted = Cell::new(0);
        let count_tokens = |text: &str| {
            assert!(text.len() < 30_000, "{bit}");
            counted.set(counted.get() + text.len());
            count_tokens(text)
        };
        let rules = Rules {
            markup: &markup(),
            rewrites: true,
            is_english: Some(true),
            count_tokens: &count_tokens,
        };
        let pieces = rules.pieces(&format!("a{}", bit.repeat(100_000 / bit.len())));
        assert!(
            counted.get() < 20 * pieces.concat().len().max(100_000),
            "{bit}"
        );
        assert!(!pieces.is_empty(), "{bit}");
        for piece in &pieces {
            assert!(count_tokens(piece) <= MAX_PIECE, "{bit}");
        }
    }
}
