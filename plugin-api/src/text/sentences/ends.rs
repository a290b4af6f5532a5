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
    gov col maj cpl cmdr adm pres supt insp viz \
    bzgl bezgl zzgl abzgl exkl bspw insb insbes einschl ggü geb dipl hrn frl hl \
    z.t z.zt u.u v.a i.d.r o.g i.a i.v eigtl urspr ehem allg tägl monatl jährl \
    ул проф тов гр напр св т.е т.к т.н";
/// Titles that are also words, and so are titles only with a capital.
const CAPITALISED_TITLES: &str = "Gen Rev Sen Rep Hon Ing Ft";
/// Abbreviations that do not end a sentence if a number follows.
const BEFORE_NUMBERS: &str = "no nos vol ch chap pp art sec op ca est tel ext jan feb mar apr jun \
    jul aug sep sept oct nov dec abs abb bd kap mind max okt dez pág núm cap env стр рис гл ст кв табл";
/// Of the words that are long enough to end a sentence in a text without capitals, these are
/// abbreviations.
const LONG_ABBREVIATIONS: &str =
    "dept corp blvd govt univ assn misc incl excl resp tbsp mins secs sept aprox млрд";
/// Words that are as short as abbreviations, and can end a sentence in a text without capitals.
const SHORT_WORDS: &str = "it me us you him her ok so too yes no up out off now do go be is was \
    are did not one all day way bad fun lol hi hey bye";
/// German words after which a number with a full stop is an ordinal.
const BEFORE_ORDINALS: &str = "am im vom zum zur beim ins ans aufs fürs der dem den des das die \
    bis seit ab";
/// German determiners that do the same, with any of the [`DETERMINER_ENDINGS`].
const DETERMINER_STEMS: &str = "ein kein mein dein sein ihr unser euer eur jed";
const DETERMINER_ENDINGS: [&str; 6] = ["", "e", "em", "en", "er", "es"];
/// German words before which a number with a full stop is an ordinal.
const AFTER_ORDINALS: &str = "Januar Jänner Februar März April Mai Juni Juli August September \
    Oktober November Dezember Jahrhundert Jahrhunderts Klasse Stock Etage Auflage Platz Mal";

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
    if is_abbreviated(bare, next) {
        return Some(false);
    }
    let follows_number = bare
        .strip_suffix('.')
        .map(last_word)
        .is_some_and(is_short_number);
    if follows_number && !is_closed {
        return Some(!starts_with_word_of(AFTER_ORDINALS, after)?);
    }
    Some(true)
}

/// Whether the first word of `text` is in `list`. `None` if that depends on more of the text.
fn starts_with_word_of(list: &str, text: &str) -> Option<bool> {
    if let Some((word, _)) = text.split_once(|c: char| !c.is_alphabetic()) {
        return Some(is_in(list, word));
    }
    let may_become_entry = list.split(' ').any(|entry| entry.starts_with(text));
    if may_become_entry { None } else { Some(false) }
}

fn is_short_number(word: &str) -> bool {
    (1..=3).contains(&word.len()) && word.bytes().all(|byte| byte.is_ascii_digit())
}

/// Whether a number with a full stop is an ordinal after the German `word`.
fn leads_to_ordinal(word: &str) -> bool {
    let word = word.to_lowercase();
    let is_determiner = DETERMINER_ENDINGS
        .iter()
        .filter_map(|ending| word.strip_suffix(ending))
        .any(|stem| is_in(DETERMINER_STEMS, stem));
    is_determiner || is_in(BEFORE_ORDINALS, &word)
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
    if is_short_number(word) {
        let lead = text[..text.len() - word.len()].trim_end();
        return word == line || leads_to_ordinal(last_word(lead)) && !lead.ends_with("I am");
    }
    // Three capitals with spaces between them spell a word, and are nobody's initials.
    if line
        .rsplit(' ')
        .take(3)
        .filter(|part| is_initial(part))
        .count()
        == 3
    {
        return false;
    }
    // Not the end of `don't` or `Li's`.
    let stands_alone = !line[..line.len() - word.len()].ends_with(['\'', '’']);
    is_in(TITLES, &lower)
        || is_in(CAPITALISED_TITLES, word)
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
