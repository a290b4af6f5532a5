//! The chapters of plain text, and what is left out of it.

use crate::support::*;

fn prose() -> String {
    "The ferry left at seven, and the gulls went out with it.\n".repeat(5)
}

fn book(headings: &[&str]) -> String {
    let chapter = |heading| format!("{heading}\n\n{}\n\n", prose());
    headings.iter().map(chapter).collect()
}

#[test]
fn headings_are_found_as_people_type_them() {
    for headings in [
        ["Chapter 1", "Chapter 2: The Door", "Chapter 3 The End"],
        ["CHAPTER I.", "CHAPTER II. In which we sail.", "Epilogue"],
        ["Prologue", "Chapter Twenty-One", "chapter the last"],
        ["Erstes Kapitel", "2. Kapitel", "Kapitel 3 – Die Tür"],
        ["Chapitre premier", "Capítulo II", "Глава 3"],
        ["第一章 出发", "第二章", "第十二回"],
        ["I. THE DOOR", "II. The Rope", "III. Maps"],
        ["I", "II", "III."],
        ["1", "2", "3"],
        ["One", "Two", "Three"],
        ["STORY OF THE DOOR", "DR. LANYON’S TALE", "THE LAST NIGHT"],
        ["The Door", "The Rope", "Maps and Charts"],
    ] {
        assert_eq!(titles(&read(book(&headings), "txt")), headings);
    }
    for (typed, expected) in [
        (["Door\n====", "Rope\n===="], ["Door", "Rope"]),
        (
            ["I\n\nIntroduction", "II\n\nThe Rope"],
            ["I. Introduction", "II. The Rope"],
        ),
        (["*** Part 1 ***", "_Part 2_"], ["Part 1", "Part 2"]),
        (
            ["CHAPTER I.\nThe Door", "CHAPTER II\n\nTHE ROPE"],
            ["CHAPTER I. The Door", "CHAPTER II. THE ROPE"],
        ),
    ] {
        let document = read(book(&typed), "txt");
        assert_eq!(titles(&document), expected);
        assert_eq!(document.chapters[1].text, prose().trim_end());
    }
    let no_blank_lines = read("Chapter 1\nWe left.\nChapter 2\nWe came back.", "txt");
    assert_eq!(
        outline(&no_blank_lines),
        ["Chapter 1 | We left.", "Chapter 2 | We came back."]
    );
}

#[test]
fn prose_lists_and_years_are_neither_headings_nor_page_numbers() {
    for text in [
        "Chapter 3 was the best.\n\nPart two of the plan failed.\n\nBook I read twice.",
        "We read as far as\nChapter 4\nand stopped.",
        "1. Rope\n\n2. Water\n\n3. Maps",
        "Count with me:\n\n1\n\n2\n\n3\n\nGo.",
        "It was the year\n\n1984\n\nand the answer was this:\n\n42\n\nWe left.",
        "ANN\n\nWho is there?\n\nBO\n\nNobody.",
        "Contents\n\nThe box held rope, water and maps.",
    ] {
        let document = read(text, "txt");
        assert_eq!(titles(&document), [""], "{text}");
        assert_eq!(document.chapters[0].text, text);
    }
}

#[test]
fn a_contents_list_is_left_out() {
    let headings = ["Chapter I. The Door", "Chapter II. The Rope"];
    for list in [
        "Contents\n\n Chapter I.   The Door\n Chapter II.  The Rope",
        "TABLE OF CONTENTS\n\nCHAPTER    PAGE\n\nThe Door ..... 1\n\nThe Rope . . . . 12",
        "Contents\n\nI. The Door\nII. The Rope",
        "Chapter I\nChapter II",
    ] {
        let document = read(format!("The Ferry\n\n{list}\n\n{}", book(&headings)), "txt");
        assert_eq!(titles(&document)[1..], headings, "{list}");
        assert_eq!(document.chapters[0].text, "The Ferry", "{list}");
    }
}

#[test]
fn page_numbers_are_left_out_and_their_sentences_mended() {
    for number in ["12", "- 12 -", "Page 12 of 90", "[Pg 12]", "12\n\u{c}"] {
        let text = format!("The ferry left at\n\n{number}\n\nseven.");
        let document = read(text, "txt");
        assert_eq!(document.chapters[0].text, "The ferry left at\nseven.");
    }
    let text = format!("Chapter 1\n\n{0}\n1\n\n{0}\n2\n\n{0}", prose());
    let document = read(text, "txt");
    assert_eq!(titles(&document), ["Chapter 1"]);
    assert!(!document.chapters[0].text.contains(char::is_numeric));
}

#[test]
fn gutenbergs_header_and_licence_are_left_out() {
    let text = "The Project Gutenberg eBook of The Ferry\n\nTitle: The Ferry\n\nAuthor: Ann Lee\n\n\
        *** START OF THIS PROJECT GUTENBERG EBOOK THE\nFERRY ***\n\nProduced by Bo\nand Cy\n\n\
        [Illustration]\n\nWe left.\n\nEnd of Project Gutenberg's The Ferry\n\n\
        *** END OF THIS PROJECT GUTENBERG EBOOK THE FERRY ***\n\nSection 1. Terms\n";
    let document = read(text, "txt");
    assert_eq!(outline(&document), [" | We left."]);
    assert_eq!(document.metadata.title.unwrap(), "The Ferry");
    assert_eq!(document.metadata.author.unwrap(), "Ann Lee");
    assert_eq!(
        outline(&read(text.repeat(2), "txt")),
        [" | We left. We left."]
    );
}
