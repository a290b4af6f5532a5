//! Another way to write the same speech is no error, and each kind of fault is told apart.

use descant_text::{FaultKind, compare};

use crate::random::random_text;

const TEXT: &str =
    "The keeper climbed the narrow stairs, and lit the lamp before the boats came home.";

#[test]
fn the_same_english_words_have_no_errors_however_they_are_written() {
    for (expected, heard) in [
        ("“Hello, WORLD!” she said…", "hello world she said"),
        (
            "It cost $45.50.",
            "It cost forty-five dollars and fifty cents",
        ),
        ("one thousand nine hundred and five", "1905"),
        ("a hundred and twelve of them", "112 of them"),
        ("About 62% left.", "About sixty two per cent left."),
        ("at 9:45 on the 3rd", "at 9.45 on the third"),
        ("at 7:00", "at seven"),
        ("Call 555-0100.", "Call 5550100."),
        (
            "Dr. Li & Mrs. Ito of Elm St.",
            "Doctor Li and Missus Ito of Elm Street",
        ),
        ("fruit, e.g. pears", "fruit, for example pears"),
        (
            "I can’t, and he's sure they won't.",
            "I cannot and he is sure they will not",
        ),
        (
            "the light-house keeper's note book",
            "the lighthouse keepers notebook",
        ),
        ("the BBC", "the B.B.C."),
        (
            "We apologised for the grey colour of the theatre.",
            "We apologized for the gray color of the theater.",
        ),
        (
            "[S1] Well [laughs] it is <strong>late</strong>.",
            "Well, it is late.",
        ),
        ("Ask [[ ʃɪˈvɔːn ]] first.", "Ask Siobhan first."),
    ] {
        let comparison = compare(expected, heard, "en");
        assert_eq!(comparison.word_errors, 0, "{expected}");
        assert_eq!(comparison.fault, None, "{expected}");
    }
}

#[test]
fn homophones_and_unusual_names_are_errors_and_no_fault() {
    for (expected, heard) in [
        ("Their knight ate two pears.", "There night eight to pairs."),
        ("Write, right?", "Right, write?"),
        (
            "We met Tchaikovsky and Nguyen Thi Okonkwo.",
            "We met chai cough ski and Win Tea O'Conco.",
        ),
        (
            "I scream for an ice cold drink.",
            "Ice cream for a nice cold drink.",
        ),
        ("Xylophagous.", "Zile of a gus."),
    ] {
        let comparison = compare(expected, heard, "en");
        assert!(comparison.word_errors > 0, "{expected}");
        assert_eq!(comparison.fault, None, "{expected}: {comparison:?}");
    }
}

#[test]
fn each_kind_of_fault_is_named() {
    for (old, new, fault) in [
        ("the lamp", "a lamp", None),
        ("and lit", "lit", None),
        ("and lit the lamp ", "", Some(FaultKind::Skip)),
        (" came home", "", Some(FaultKind::Skip)),
        ("the lamp", "the lamp the lamp", Some(FaultKind::Repeat)),
        (
            "home.",
            "home. Thanks for watching.",
            Some(FaultKind::Invention),
        ),
        (
            "lit the lamp before the boats",
            "our big musk engine or sugar",
            Some(FaultKind::Garbled),
        ),
        (TEXT, "", Some(FaultKind::Skip)),
    ] {
        assert_eq!(
            compare(TEXT, &TEXT.replace(old, new), "en").fault,
            fault,
            "{old}"
        );
    }
    assert_eq!(compare("No.", "", "en").fault, Some(FaultKind::Skip));
}

#[test]
fn a_short_skip_in_a_long_text_is_found_by_its_run() {
    let expected = format!("{TEXT} ").repeat(400);
    let (start, end) = expected.split_at(200 * (TEXT.len() + 1));
    let heard = format!("{start}{}", end.replacen("the narrow stairs, ", "", 1));
    let comparison = compare(&expected, &heard, "en");
    assert_eq!(comparison.words, 6000);
    assert_eq!(comparison.word_errors, 3);
    assert_eq!(comparison.longest_run, 3);
    assert_eq!(comparison.fault, Some(FaultKind::Skip));
}

#[test]
fn a_script_without_spaces_is_compared_by_character() {
    let expected = "今天下午我们一起去图书馆看书。";
    assert_eq!(compare(expected, expected, "zh").words, 14);
    let traditional = compare(expected, "今天下午,我們一起去圖書館看書", "zh");
    assert_eq!((traditional.wrong_words, traditional.fault), (0, None));
    let skipped = compare(expected, "今天下午我们一起看书", "zh");
    assert_eq!(
        (skipped.word_errors, skipped.fault),
        (4, Some(FaultKind::Skip))
    );
    assert_eq!(
        compare("今日は寒いです。", "きょうはさむいです", "ja").wrong_words,
        0
    );
}

#[test]
fn digits_match_the_words_of_any_language() {
    for (expected, heard, language) in [
        ("Es kostet dreiundzwanzig Euro.", "Es kostet 23 €.", "de"),
        ("Il a 97 ans.", "Il a quatre-vingt-dix-sept ans.", "fr"),
        ("二零二四年", "2024年", "zh"),
    ] {
        assert_eq!(
            compare(expected, heard, language).word_errors,
            0,
            "{expected}"
        );
    }
    assert_eq!(compare("Il a 97 ans.", "Il a 42 ans.", "fr").word_errors, 1);
}

#[test]
fn any_text_equals_itself_and_any_two_can_be_compared() {
    let pieces = [
        "a", "hundred", "and", "trillion", "oh", "n't", "'", "9", "0", ".", "$", "[", "]", "[[",
        "]]", "<", ">", " ", " ", " ", "图", "き", "\u{301}", "ß", "İ", "e", "g", "%", "\u{ad}",
    ];
    let mut random = fastrand::Rng::with_seed(1);
    let mut text = || random_text(&mut random, &pieces, 20);
    for language in ["en", "de"].repeat(200) {
        let first = text();
        let same = compare(&first, &first, language);
        assert_eq!((same.word_errors, same.fault), (0, None), "{first:?}");
        let other = compare(&first, &text(), language);
        assert!(other.longest_run <= other.wrong_words);
    }
}
