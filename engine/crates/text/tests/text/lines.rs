//! Hard-wrapped files become paragraphs.

use descant_text::unwrap_lines;

const PARAGRAPHS: [&str; 4] = [
    "Chapter One",
    "The ferry left at six, and Mara was not on it. She stood on the quay with Tom and watched it \
     go. Nobody spoke. It was the last one until Monday, as Tom had told her twice, and I had told \
     her once.",
    "\"Well?\" he said.",
    "She picked up her bag and walked back up the hill to the Harbour Inn, where the lamps were \
     already lit. It rained.",
];

fn wrap(paragraph: &str, indent: &str, width: usize) -> String {
    let mut lines = Vec::new();
    let mut line = indent.to_owned();
    for word in paragraph.split(' ') {
        if line.len() + word.len() > width {
            lines.push(std::mem::take(&mut line));
        }
        line.push_str(word);
        line.push(' ');
    }
    lines.push(line);
    lines.join("\r\n")
}

#[test]
fn a_wrapped_file_gives_the_same_text_as_an_unwrapped_one() {
    let expected = PARAGRAPHS.join("\n\n");
    let styles = [
        ("", "\n\n"),
        ("  ", "\n \n\n"),
        ("    ", "\n"),
        ("\t", "\n"),
    ];
    for width in (30..=100).chain([1000]) {
        for (indent, separator) in styles {
            let paragraphs = PARAGRAPHS.map(|paragraph| wrap(paragraph, indent, width));
            let file = paragraphs.join(separator) + "\n";
            assert_eq!(unwrap_lines(&file), expected, "{file}");
        }
    }
}

#[test]
fn paragraphs_need_neither_indents_nor_blank_lines() {
    let expected = PARAGRAPHS.join("\n\n");
    assert_eq!(unwrap_lines(&PARAGRAPHS.join("\n")), expected);
    let wrapped = PARAGRAPHS.map(|paragraph| wrap(paragraph, "", 72));
    assert_eq!(unwrap_lines(&wrapped.join("\n")), expected);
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
