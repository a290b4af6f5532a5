//! Numerals, units, signs and their like become what a person would say.

use descant_text::{Language, WrittenForms};

use crate::random::{random_pieces, random_text};

fn rewrite(mut forms: WrittenForms, parts: &[&str]) -> String {
    let rewritten: String = parts.iter().map(|part| forms.push(part)).collect();
    rewritten + &forms.finish()
}

/// A case with an empty expectation must stay as it is.
#[track_caller]
fn check(forms: impl Fn() -> WrittenForms, cases: &[(&str, &str)]) {
    let mut wrong = Vec::new();
    for &(text, expected) in cases {
        let expected = if expected.is_empty() { text } else { expected };
        let spoken = rewrite(forms(), &[text]);
        let characters: Vec<&str> = text.split_inclusive(|_| true).collect();
        assert_eq!(rewrite(forms(), &characters), spoken);
        if spoken != expected {
            wrong.push(format!("{text:?}\n  gave {spoken:?}\n   not {expected:?}"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

fn english() -> WrittenForms {
    WrittenForms::new(Language::English, true)
}

#[test]
fn roman_numerals_are_read_for_every_model() {
    check(
        || WrittenForms::new(Language::Unknown, false),
        &[
            ("Chapter IV", "Chapter four"),
            (
                "CHAPTER XLII. Part I, Act V, see chapter ix",
                "CHAPTER forty two. Part one, Act five, see chapter nine",
            ),
            (
                "Henry VIII's son, Louis XIV and Pope Pius X",
                "Henry the eighth's son, Louis the fourteenth and Pope Pius the tenth",
            ),
            (
                "Elizabeth I was queen before Charles I.",
                "Elizabeth the first was queen before Charles the first.",
            ),
            (
                "After World War I we saw Rocky IV, Vol. II",
                "After World War one we saw Rocky four, Vol. two",
            ),
            ("John Smith III in MCMXIV", "John Smith the third in 1914"),
            ("IV. The Return", "four. The Return"),
            ("I. The Start", "one. The Start"),
            ("V. S. Naipaul", ""),
            ("Kapitel IV", "Kapitel 4"),
            ("Le roi Louis XIV est mort", "Le roi Louis 14 est mort"),
            ("I", ""),
            (
                "Malcolm X and I MIX a CD, an IV drip, XL shirts and my CV in DC.",
                "",
            ),
            (
                "I told Mary I was late. The Book I Read, the part I like.",
                "",
            ),
            (
                "John V. Smith, Charles X-ray, Type C, vitamin D, Part I'm in, [IV]",
                "",
            ),
            ("Call (415) 555-0132 in 5 min if 3 < 5 on Elm Dr.", ""),
        ],
    );
    let in_heading = || {
        let mut forms = WrittenForms::new(Language::English, false);
        forms.set_heading(true);
        forms
    };
    check(
        in_heading,
        &[
            ("I", "one"),
            ("V. Home", "five. Home"),
            ("I Am Here", ""),
            ("MIX", ""),
            ("C", ""),
        ],
    );
}

#[test]
fn telephone_numbers_and_postal_codes_are_read_digit_by_digit() {
    check(
        english,
        &[
            ("Call (415) 555-0132.", "Call 4 1 5, 5 5 5, 0 1 3 2."),
            (
                "1-800-555-0199 or 415.555.0132",
                "1, 8 0 0, 5 5 5, 0 1 9 9 or 4 1 5, 5 5 5, 0 1 3 2",
            ),
            ("+44 20 7946 0958", "+ 4 4, 2 0, 7 9 4 6, 0 9 5 8"),
            (
                "It is 020 7946 0958, or dial 911",
                "It is 0 2 0, 7 9 4 6, 0 9 5 8, or dial 9 1 1",
            ),
            (
                "My number is 4155550132.",
                "My number is 4 1 5 5 5 5 0 1 3 2.",
            ),
            ("Zip 94103", "Zip 9 4 1 0 3"),
            ("Reno, NV 89501-1234", "Reno, NV 8 9 5 0 1, 1 2 3 4"),
            ("London SW1A 1AA", "London S W 1 A, 1 A A"),
            (
                "94103 people, 1914-1918, 250-1000, 2024-03-01, 01.02.2024 10:30",
                "",
            ),
            ("Call 100 people for $1234567 or 3.1415926 (2019) 12", ""),
        ],
    );
}

#[test]
fn units_zones_signs_and_streets_become_words() {
    check(
        english,
        &[
            ("It takes 5-10 min.", "It takes 5-10 minutes."),
            (
                "1 hr, 6 ft. tall, 90km/h, 5 m², 20°C",
                "1 hour, 6 feet tall, 90 kilometers per hour, 5 square meters, 20 degrees Celsius",
            ),
            ("The 90s, $5m, 5 in all, 5G, MP3 s, 12 W. Main, min 5", ""),
            ("We open at 5pm EST.", "We open at 5pm E S T."),
            (
                "At 9:30 a.m. (PST), EST. 1990",
                "At 9:30 a.m. (P S T), EST. 1990",
            ),
            (
                "6 ft 2 in tall, 9 in. wide, 1 sq ft",
                "6 feet 2 inches tall, 9 inches wide, 1 square foot",
            ),
            ("Clocks use UTC+2.", "Clocks use U T C+2."),
            (
                "if count > limit or a == b",
                "if count greater than limit or a is equal to b",
            ),
            ("8 ÷ 2 is 4 ±1", "8 divided by 2 is 4 plus or minus 1"),
            (
                "She lives on Elm Dr. Bob does too.",
                "She lives on Elm Drive. Bob does too.",
            ),
            ("A 5 km walk", "A 5 kilometer walk"),
            ("We know 3 < 5.", "We know 3 is less than 5."),
            (
                "If x>=2, p<0.05 or <5%",
                "If x is greater than or equal to 2, p is less than 0.05 or less than 5%",
            ),
            ("2 * 3 in ~5 days", "2 times 3 in about 5 days"),
            (
                "I <3 you -> 5, File > Save, <strong>5</strong>, [[ 5 m ]]",
                "",
            ),
            ("She lives on Elm Dr.", "She lives on Elm Drive."),
            (
                "5th Ave. is near Main St. The end.",
                "5th Avenue is near Main Street. The end.",
            ),
            ("Ask Dr. Li or Nurse Dr. Wu in Old St. Louis.", ""),
            ("See https://example.org", "See example.org"),
        ],
    );
}

#[test]
fn german_has_its_own_words() {
    check(
        || WrittenForms::new(Language::German, true),
        &[
            ("Das war ihr 4. Anlauf.", "Das war ihr vierter Anlauf."),
            (
                "Am 21. Mai kam die 3. Klasse.",
                "Am einundzwanzigsten Mai kam die dritte Klasse.",
            ),
            (
                "Eine Frage bzgl. Ihrer Rechnung, z.B. usw.",
                "Eine Frage bezüglich Ihrer Rechnung, zum Beispiel und so weiter.",
            ),
            (
                "Ludwig XIV. las Kapitel IV.",
                "Ludwig der vierzehnte las Kapitel 4.",
            ),
            (
                "5-10 Min. bei 3 < 5 km",
                "5 bis 10 Minuten bei 3 ist kleiner als 5 Kilometer",
            ),
            ("Weg 5, 10115 Berlin", "Weg 5, 1 0 1 1 5 Berlin"),
            (
                "1½ oder 2 ¾ Zimmer",
                "eineinhalb oder zweidreiviertel Zimmer",
            ),
            ("Die Wohnung hat 3 Zimmer seit 2024-03-01.", ""),
        ],
    );
}

#[test]
fn the_start_of_a_sentence_and_the_end_of_a_clause_are_not_held_back() {
    for text in [
        "Hello there, ",
        "It is late. I",
        "Go home. C",
        "Really!",
        "Hel",
    ] {
        assert_eq!(english().push(text), text);
    }
}

#[test]
fn the_result_is_the_same_however_the_text_is_cut() {
    #[rustfmt::skip]
    let parts = [
        " ", " ", " ", ". ", ",", "\n", "I", "V", "X", "Chapter ", "Henry ", "Elm ", "Dr", "call ",
        "zip ", "der ", "z.", "B.", "(", ")", "+", "-", "0", "4", "555", "94103", "min", "m", "pm",
        "EST", "<", ">", "=", "*", "[[", "]]", "é", "字", "²", "'s",
    ];
    let rng = &mut fastrand::Rng::with_seed(22);
    for language in [Language::Unknown, Language::German].repeat(2000) {
        let text = random_text(rng, &parts, 24);
        let forms = || WrittenForms::new(language, true);
        let pieces = random_pieces(rng, &text);
        assert_eq!(
            rewrite(forms(), &pieces),
            rewrite(forms(), &[&text]),
            "{text:?}"
        );
    }
}
