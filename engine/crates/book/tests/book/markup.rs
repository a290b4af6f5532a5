//! The chapters of Markdown and HTML.

use crate::support::*;

#[test]
fn markdown_is_cut_at_its_highest_repeated_heading() {
    let text = "---\ntitle: 'Rope: a life'\nauthor:\n- name: Ann\n  city: Hull\n- name: Bo\nlang: en\n---\n\
        # The Ferry\n\n## Contents\n\n1. [One](#one)\n2. Two\n\n\
        ## *One* {#one}\n\nRope.\n\n```\n## No heading\n```\n\n### Knots\n\nTwo\n---\n\n- Water.\n";
    let document = read(text, "md");
    assert_eq!(
        outline(&document),
        [
            "The Ferry | # The Ferry",
            "One | ## *One* {#one} Rope. ``` ## No heading ``` ### Knots",
            "Two | Two --- - Water.",
        ]
    );
    assert_eq!(document.metadata.title.unwrap(), "Rope: a life");
    assert_eq!(document.metadata.author.unwrap(), "Ann, Bo");
    assert_eq!(document.metadata.language.unwrap(), "en");
}

#[test]
fn chapters_within_parts_are_chapters() {
    let text = "# Part One\n## Chapter 1\nA\n### Knots\nB\n# Part Two\n## Chapter 2\nC";
    let expected = ["Part One", "Chapter 1", "Part Two", "Chapter 2"];
    assert_eq!(titles(&read(text, "md")), expected);
}

#[test]
fn a_list_of_links_within_markdown_is_a_contents_list() {
    let document = read(
        "# Ferry\n\n- [One](#one)\n- [Two](#two)\n\nSee [one](#one).",
        "md",
    );
    assert_eq!(outline(&document), [" | # Ferry See [one](#one)."]);
    assert_eq!(document.metadata.title.unwrap(), "Ferry");
}

#[test]
fn a_web_page_is_cut_at_its_headings_without_its_navigation() {
    let page = r##"<!DOCTYPE html><html lang=de><head><meta name=author content="Ann">
        <title>The Ferry</title><script>if (a<b) write("<h2>No</h2>")</script>
        <body><nav><a href="/">Home</a></nav><h1>Ferry</h1>
        <h2>Table of Contents</h2><p><a href="#1">One</a><br><a href="#2">Two</a></p>
        <p>For Bo.<section><H2 id=1>One</H2><p>Rope &lt; water.<h3>Knots</h3></section>
        <h2 id=2>Two<br>Maps</h2><div class=contents>Charts.</div>"##;
    let document = read(page, "html");
    assert_eq!(
        outline(&document),
        [
            "Ferry | Ferry For Bo.",
            "One | One Rope &lt; water. Knots",
            "Two Maps | Two Maps Charts.",
        ]
    );
    assert_eq!(document.metadata.title.unwrap(), "The Ferry");
    assert_eq!(document.metadata.author.unwrap(), "Ann");
    assert_eq!(document.metadata.language.unwrap(), "de");
}

#[test]
fn a_number_and_the_title_below_it_head_one_chapter() {
    let markdown = "## I\n## Rope\nA\n## II\nB\n## Maps\nC";
    let page = "<h2>I</h2><h2>Rope</h2>A<h2>II</h2>B<h2>Maps</h2>C";
    for document in [read(markdown, "md"), read(page, "html")] {
        assert_eq!(titles(&document), ["I. Rope", "II", "Maps"]);
    }
}

#[test]
fn gutenbergs_name_is_no_part_of_a_title() {
    let page = "<title>The Project Gutenberg eBook of The Ferry, by Ann Lee</title>Rope.";
    let metadata = read(page, "html").metadata;
    assert_eq!(metadata.title.unwrap(), "The Ferry");
    assert_eq!(metadata.author.unwrap(), "Ann Lee");
}
