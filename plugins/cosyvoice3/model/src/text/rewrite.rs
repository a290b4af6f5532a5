//! The publisher's rewrites of Chinese text. No markup token holds a character that they touch.

/// The order matters: ` - ` counts only where its spaces were kept, and the space from `——` always
/// stays.
pub(super) fn chinese(text: &str) -> String {
    let text = join_lines(text);
    let text = drop_spaces(&text);
    let text = with_full_stops(&text)
        .replace('²', "平方")
        .replace('³', "立方")
        .replace(" - ", "，")
        .replace(['（', '）', '【', '】', '`'], "")
        .replace("——", " ");
    let body = text.trim_end_matches(['，', ',', '、']);
    if body.len() < text.len() {
        format!("{body}。")
    } else {
        text
    }
}

/// Drops line breaks. Between two digits any run of space becomes one space, or two numbers would
/// become one.
fn join_lines(text: &str) -> String {
    let mut joined = String::new();
    for word in text.split_inclusive(|c: char| !c.is_whitespace()) {
        let after_space = word.trim_start();
        let separates_numbers =
            after_space.len() < word.len() && is_between_digits(&joined, after_space);
        if separates_numbers {
            joined.push(' ');
            joined += after_space;
        } else {
            joined.extend(word.chars().filter(|&c| c != '\n'));
        }
    }
    joined
}

/// Each point becomes a Chinese full stop, unless it is a decimal point.
fn with_full_stops(text: &str) -> String {
    let mut rewritten = String::new();
    for (at, c) in text.char_indices() {
        if c == '.' && !is_between_digits(&text[..at], &text[at + 1..]) {
            rewritten.push('。');
        } else {
            rewritten.push(c);
        }
    }
    rewritten
}

fn is_between_digits(before: &str, after: &str) -> bool {
    before.ends_with(char::is_numeric) && after.starts_with(char::is_numeric)
}

/// Keeps a space only between two ASCII characters that are not spaces.
fn drop_spaces(text: &str) -> String {
    let is_ascii_non_space =
        |neighbour: Option<char>| neighbour.is_some_and(|c| c.is_ascii() && c != ' ');
    let separates = |at: usize| {
        is_ascii_non_space(text[..at].chars().next_back())
            && is_ascii_non_space(text[at + 1..].chars().next())
    };
    text.char_indices()
        .filter(|&(at, c)| c != ' ' || separates(at))
        .map(|(_, c)| c)
        .collect()
}
