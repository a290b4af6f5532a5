//! Knows the words with which people head a chapter or a contents list.

use std::sync::LazyLock;

use regex::Regex;

/// Words that name a division of a book when a number goes with them.
const DIVISIONS: &str = "chapter chap part book volume vol letter act canto stave section story \
    lesson lecture appendix kapitel teil buch band abschnitt chapitre partie livre tome capítulo \
    capitulo parte libro livro capitolo hoofdstuk deel rozdział kapitola luku глава часть книга \
    розділ";
/// Words that head a chapter by themselves.
const NAMED_CHAPTERS: &str = "prologue epilogue preface foreword afterword introduction conclusion \
    appendix postscript interlude acknowledgments acknowledgements prolog epilog vorwort nachwort \
    einleitung préface épilogue avant-propos prólogo epílogo prefacio introducción prologo epilogo \
    пролог эпилог предисловие 序章 序言 楔子 尾声 后记 プロローグ エピローグ";
const CONTENTS_TITLES: &str = "contents|table of contents|list of contents|toc|brief contents|\
    inhalt|inhaltsverzeichnis|table des matières|sommaire|índice|indice|índice general|contenido|\
    sumário|sommario|inhoud|inhoudsopgave|spis treści|оглавление|содержание|目录|目錄|目次|목차";
/// Cardinals and ordinals, whole. A compound such as "twenty-one" is read word by word.
const NUMBER_WORDS: &str = "one two three four five six seven eight nine ten eleven twelve \
    thirteen fourteen fifteen sixteen seventeen eighteen nineteen twenty thirty forty fifty sixty \
    seventy eighty ninety hundred first second third fourth fifth sixth seventh eighth ninth tenth \
    eleventh twelfth thirteenth fourteenth fifteenth sixteenth seventeenth eighteenth nineteenth \
    twentieth thirtieth last eins zwei drei vier fünf sechs sieben acht neun zehn elf zwölf un deux \
    trois quatre cinq sept huit neuf dix premier première uno dos tres cuatro cinco seis siete ocho \
    nueve diez primero primera segundo segunda tercero tercera primo secondo terzo первая вторая \
    третья четвертая четвёртая пятая шестая седьмая восьмая девятая десятая";
/// German ordinals, without the letter that agrees with their noun, and French ones.
const ORDINALS: &str = r"(?:ers|zwei|drit|vier|fünf|sechs|sieb|sieben|ach|neun|elf|zwölf|letz|\w*zehn|\w+zigs)te[rs]|\w+ième";
const ROMAN_DIGITS: [(&str, u32); 9] = [
    ("C", 100),
    ("XC", 90),
    ("L", 50),
    ("XL", 40),
    ("X", 10),
    ("IX", 9),
    ("V", 5),
    ("IV", 4),
    ("I", 1),
];

static LABEL: LazyLock<Regex> = LazyLock::new(|| {
    let alternatives = |words: &str| Vec::from_iter(words.split_whitespace()).join("|");
    let division = alternatives(DIVISIONS);
    let word = format!("(?:{}|{ORDINALS})", alternatives(NUMBER_WORDS));
    let words = format!(r"(?:the\s)?{word}(?:[-\s]{word})*");
    let pattern = format!(
        r"(?xi)^(?:
            (?<before>{division}) \.? \s+ (?: [0-9]+(?:\.[0-9]+)* | [ivxlc]+ | {words} | (?-i:[A-H]) ) \b
            | (?: [0-9]+\. | {words} ) \s+ (?<after>kapitel|teil|buch|abschnitt|chapter|partie|parte) \b
            | 第 \s* [0-9０-９一二三四五六七八九十百千零〇两]+ \s* (?<east_asian>[章回卷部节節話篇])
        )"
    );
    Regex::new(&pattern).expect("the pattern is valid")
});

/// The start of a heading that names a division and its number, such as "Chapter IV".
pub struct Label<'a> {
    /// The word for the division, in lower case.
    pub division: String,
    /// The whole label.
    pub text: &'a str,
    /// What follows the label.
    pub rest: &'a str,
}

/// The label that `line` starts with.
pub fn label(line: &str) -> Option<Label<'_>> {
    if !LABEL.is_match(line) {
        return None;
    }
    let found = LABEL.captures(line)?;
    let division = ["before", "after", "east_asian"]
        .into_iter()
        .find_map(|name| found.name(name))?;
    let (text, rest) = line.split_at(found.get_match().end());
    Some(Label {
        division: division.as_str().to_lowercase(),
        text,
        rest,
    })
}

/// Whether `line` is a word such as "Prologue", alone or with a colon or a dash and a title.
pub fn is_named_chapter(line: &str) -> bool {
    let name = line.split([':', '—', '–']).next().unwrap_or_default();
    let name = name.trim_end_matches(['.', ' ']).to_lowercase();
    !line.starts_with(char::is_lowercase)
        && !line.ends_with(':')
        && NAMED_CHAPTERS.split_whitespace().any(|known| known == name)
}

/// Whether `line` is the heading of a contents list.
pub fn is_contents_title(line: &str) -> bool {
    let title = line.trim_matches(|c: char| !c.is_alphanumeric());
    let title = Vec::from_iter(title.split_whitespace()).join(" ");
    let title = title.to_lowercase();
    CONTENTS_TITLES.split('|').any(|known| known == title)
}

/// The value of a chapter's number in digits, in capital Roman numerals, or as one English word.
pub fn number(text: &str) -> Option<u32> {
    if text.len() <= 3 && text.starts_with(|c: char| c.is_ascii_digit()) {
        return text.parse().ok();
    }
    let mut up_to_twenty = NUMBER_WORDS.split_whitespace().take(20);
    if let Some(index) = up_to_twenty.position(|word| word.eq_ignore_ascii_case(text)) {
        return Some(index as u32 + 1);
    }
    let mut rest = text;
    let mut value = 0;
    for (digits, digit_value) in ROMAN_DIGITS {
        while let Some(after) = rest.strip_prefix(digits) {
            value += digit_value;
            rest = after;
        }
    }
    (rest.is_empty() && value > 0).then_some(value)
}

/// Whether a heading is only a number or a label, such as "IV." or "Chapter 4".
pub fn is_bare(heading: &str) -> bool {
    let heading = heading.trim_end_matches('.');
    number(heading).is_some() || label(heading).is_some_and(|label| label.rest.is_empty())
}

/// A bare heading and the title below it, as one title.
pub fn with_title(bare: &str, title: &str) -> String {
    format!("{}. {title}", bare.trim_end_matches('.'))
}

/// Whether `lower`, which follows the heading `upper` with no text between, is that one's title.
pub fn is_title_of(upper: &str, lower: &str) -> bool {
    is_bare(upper) && !is_bare(lower) && label(lower).is_none()
}

/// The deepest level at which headings start chapters, given each heading's level and text.
///
/// That is the highest level that occurs more than once, or a deeper one whose headings are mostly
/// labelled, as chapters within parts are. `None` if no level occurs twice.
pub fn chapter_level<'a>(
    headings: impl Iterator<Item = (usize, &'a str)> + Clone,
) -> Option<usize> {
    let texts_at = |level| {
        let at_level = headings.clone().filter(move |heading| heading.0 == level);
        at_level.map(|heading| heading.1)
    };
    let mut level = (1..=6).find(|&level| texts_at(level).count() > 1)?;
    for deeper in level + 1..=6 {
        let labelled = texts_at(deeper).filter(|text| label(text).is_some());
        if 2 * labelled.count() > texts_at(deeper).count() {
            level = deeper;
        }
    }
    Some(level)
}
