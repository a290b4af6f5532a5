//! The publisher's rewrites of Chinese text. No markup token holds a character that they touch.

/// The order matters: ` - ` counts only where its spaces were kept, and the space from `——` always stays.
pub(super) fn chinese(text: &str) -> String {
    let text = drop_spaces(&text.replace('\n', ""))
        .replace('²', "平方")
        .replace('³', "立方")
        .replace('.', "。")
        .replace(" - ", "，")
        .replace(['（', '）', '【', '】', '`'], "")
        .replace("——", " ");
    let body = text.trim_end_matches(['，', ',', '、']);
    if body.len() < text.len() { format!("{body}。") } else { text }
}

/// Keeps a space only between two ASCII characters that are not spaces.
fn drop_spaces(text: &str) -> String {
    let is_solid = |neighbour: Option<char>| neighbour.is_some_and(|c| c.is_ascii() && c != ' ');
    let separates = |at: usize| is_solid(text[..at].chars().next_back()) && is_solid(text[at + 1..].chars().next());
    text.char_indices().filter(|&(at, c)| c != ' ' || separates(at)).map(|(_, c)| c).collect()
}
