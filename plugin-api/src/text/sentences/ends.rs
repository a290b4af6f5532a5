//! Where a sentence ends, in any script.

const CLOSERS: &str = "\"')]*_”’»›」』）】》〉｣\u{fe0f}";
/// Marks that close a quotation in German, and open one in most other languages.
const GERMAN_CLOSERS: &str = "“‘«‹";
const MOST_CLOSERS: usize = 12;
/// Marks that end a sentence only before a space.
const SPACED_ENDS: &str = ".!?…‼⁇⁈⁉";
const ENDS: &str = "。｡．！？।॥؟۔։።፧፨။។៕།༎᠃᙮᱾\u{37e}";
/// The fewest characters in a Thai or Lao sentence. Thai and Lao end a sentence with a space alone,
/// but set off names and phrases with one too.
const SHORTEST_THAI: usize = 40;

/// Abbreviations that never end a sentence.
const TITLES: &str = "mr mrs ms dr prof st mt jr sr vs e.g i.e cf fig approx capt lt sgt messrs \
    hr fr nr bzw vgl ggf evtl inkl sog z.b d.h u.a sra srta dra ud uds avda ej mme mlle mgr ste \
    ул проф тов гр напр св т.е т.к т.н";
/// Abbreviations that do not end a sentence if a number follows.
const BEFORE_NUMBERS: &str = "no nos vol ch chap pp art sec op ca est tel ext jan feb mar apr jun \
    jul aug sep sept oct nov dec abs abb bd kap pág núm cap env стр рис гл ст кв табл";
/// Of the words that are long enough to end a sentence in a text without capitals, these are
/// abbreviations.
const LONG_ABBREVIATIONS: &str =
    "dept corp blvd govt univ assn misc incl excl resp tbsp mins secs sept aprox млрд";
/// Words that are as short as abbreviations, and can end a sentence in a text without capitals.
const SHORT_WORDS: &str = "it me us you him her ok so too yes no up out off now do go be is was \
    are did not one all day way bad fun lol hi hey bye";
/// German words after which a number with a full stop is an ordinal.
const BEFORE_ORDINALS: &str = "am im vom zum zur beim der dem den des das die bis seit";

/// Whether a sentence ends with `before`. `None` if that depends on more of `after`, which starts
/// with no space.
pub(super) fn is_sentence_boundary(before: &str, after: &str) -> Option<bool> {
    let mut ahead = after.chars();
    let next = ahead.next()?;
    let words = before.trim_end();
    let gap = &before[words.len()..];
    if gap.matches('\n').count() > 1 || gap.contains('\u{2029}') {
        return Some(true);
    }
    let bare = without_closers(words);
    let mut behind = bare.chars().rev();
    let Some(last) = behind.next() else {
        return Some(false);
    };
    let previous = behind.next().unwrap_or(' ');
    let is_closed = bare.len() < words.len();
    if is_thai(last) {
        let is_plain_space = !gap.is_empty() && !gap.contains('\n') && !is_closed;
        let is_repeat_sign = [last, next].iter().any(|&c| "ๆฯໆຯ".contains(c));
        return Some(
            is_plain_space
                && is_thai(next)
                && !is_repeat_sign
                && words.chars().count() >= SHORTEST_THAI,
        );
    }
    if last.is_alphanumeric() {
        return Some(false);
    }
    // Keyboards give the Greek question mark and the Armenian full stop as their ASCII twins.
    let is_twin = matches!((previous, last), ('Ά'..='ώ' | 'ἀ'..='ῼ', ';') | ('Ա'..='և', ':'));
    let needs_no_space =
        ENDS.contains(last) || SPACED_ENDS.contains(last) && is_cjk(previous) && is_cjk(next);
    if !(needs_no_space || is_twin || SPACED_ENDS.contains(last))
        || ENDS.contains(next)
        || ",;，、；".contains(next)
    {
        return Some(false);
    }
    if gap.is_empty() {
        let is_inner_point =
            last == '．' && !is_closed && ('０'..='ｚ').contains(&next) && !is_cjk(previous);
        let is_quoted_phrase = is_closed && "とっ".contains(next);
        let is_trailing = CLOSERS.contains(next) || SPACED_ENDS.contains(next);
        return Some(needs_no_space && !is_inner_point && !is_quoted_phrase && !is_trailing);
    }
    // French sets a space before its closing marks. Directly before a word, the same marks open a
    // quotation.
    if (SPACED_ENDS.contains(next) || ")]”’»›」』）".contains(next))
        && !ahead.next()?.is_alphanumeric()
    {
        return Some(false);
    }
    // A dash may lead to who spoke: `— Привет! — сказал он.`
    let first = match next {
        '—' | '–' => match ahead.next()? {
            space if space.is_whitespace() => ahead.next()?,
            letter => letter,
        },
        _ => next,
    };
    if needs_no_space {
        return Some(true);
    }
    if first.is_lowercase() {
        return Some(!is_closed && ends_without_capitals(bare));
    }
    Some(!is_abbreviated(bare, next))
}

/// The text without the closing quotes, brackets and spaces at its end.
fn without_closers(text: &str) -> &str {
    let is_closer =
        |c: char| !c.is_alphanumeric() && (CLOSERS.contains(c) || GERMAN_CLOSERS.contains(c));
    let mut end = text.len();
    for (offset, c) in text.char_indices().rev().take(MOST_CLOSERS) {
        if !c.is_whitespace() && !is_closer(c) {
            break;
        }
        end = offset;
    }
    &text[..end]
}

/// A small letter can start a sentence only for a writer who uses no capitals.
fn ends_without_capitals(text: &str) -> bool {
    let is_whole = |word: &str| {
        let is_long = word.chars().count() > 3 && word.chars().all(char::is_alphabetic);
        is_long && !is_in(LONG_ABBREVIATIONS, word) && !is_in(TITLES, word)
            || is_in(SHORT_WORDS, word)
    };
    (text.ends_with(['!', '?']) || text.strip_suffix('.').map(last_word).is_some_and(is_whole))
        && !text.contains(char::is_uppercase)
}

/// Whether the last word of `text` is a title, an initial, a German ordinal, or the number of an
/// item in a list.
fn is_abbreviated(text: &str, next: char) -> bool {
    let Some(text) = text.strip_suffix('.') else {
        return false;
    };
    let line = text.rsplit('\n').next().unwrap_or_default().trim_start();
    let word = last_word(line);
    let lower = word.to_lowercase();
    let is_initial = |part: &str| part.chars().count() == 1 && part.chars().all(char::is_uppercase);
    if (1..=2).contains(&word.len()) && word.bytes().all(|byte| byte.is_ascii_digit()) {
        let lead = text[..text.len() - word.len()].trim_end();
        return word == line
            || is_in(BEFORE_ORDINALS, &last_word(lead).to_lowercase()) && !lead.ends_with("I am");
    }
    // Not the end of `don't` or `Li's`.
    let stands_alone = !line[..line.len() - word.len()].ends_with(['\'', '’']);
    is_in(TITLES, &lower)
        || next.is_numeric() && is_in(BEFORE_NUMBERS, &lower)
        || word != "I" && word.split('.').all(is_initial)
        || stands_alone && is_in("z d u v p c s г т с д п", word)
}

fn last_word(text: &str) -> &str {
    text.rsplit(|c: char| !c.is_alphanumeric() && c != '.')
        .next()
        .unwrap_or_default()
}

fn is_in(list: &str, word: &str) -> bool {
    list.split(' ').any(|entry| entry == word)
}

fn is_thai(c: char) -> bool {
    matches!(c, 'ก'..='\u{e4e}' | 'ກ'..='\u{ece}')
}

fn is_cjk(c: char) -> bool {
    matches!(c, 'ぁ'..='ヿ' | '㐀'..='鿿' | 'ｦ'..='ﾟ')
}
