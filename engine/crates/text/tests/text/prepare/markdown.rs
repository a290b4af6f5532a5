//! Markdown is read as a person would read it.

use descant_text::{MAX_NESTING, PreparerSettings, TextFormat};

use super::{check, check_refused, check_with};

#[test]
fn blocks_become_breaks() {
    check(
        TextFormat::Auto,
        &[
            ("### Titel", "Titel"),
            (
                "Hi.\n# One #\nText.\n\n## Two {#two}\n\nMore.\n##Three",
                "Hi.{Chapter}One{Heading}Text.{Section}Two{Heading}More.{Section}Three",
            ),
            (
                "Title\n=====\nText.\n\n---\nEnd.",
                "Title{Heading}Text.{Section}End.",
            ),
            (
                "- One\n  goes on\n  * [x] Two\n+ [ ] Three\n\nDone.",
                "One\ngoes on{Line}Two{Line}Three{Paragraph}Done.",
            ),
            ("1. **Boil** it\n2. Eat", "1. Boil it{Line}2. Eat"),
            (
                "> [!NOTE]\n> Be on\n> time.\n>\n> > Yes.",
                "note:{Line}Be on\ntime.{Paragraph}Yes.",
            ),
            (
                "| Name | Age |\n|:--|--:|\n| **Ann** | 3 |\n|Bo||\n\nEnd.",
                "Name, Age{Line}Ann, 3{Line}Bo{Paragraph}End.",
            ),
            ("a | b\n--|--\n1 | 2", "a | b{Line}1, 2"),
            (
                "Run:\n```sh title=x\n# ls *.rs\n\n  a_b [pause 1s]\n```\nDone.",
                "Run:{Paragraph}# ls *.rs{Line}a_b [pause 1s]{Paragraph}Done.",
            ),
            ("---\ntitle: A\ntags:\n- b\n---\nText.", "Text."),
            ("+++\ntitle = 'A'\n+++\n\nText.", "Text."),
            (
                "---\nNo front matter.\n\nText.",
                "No front matter.{Paragraph}Text.",
            ),
            (
                "**Name:** Ann.  \nBorn\\\nhere",
                "Name: Ann.{Line}Born{Line}here",
            ),
        ],
    );
}

#[test]
fn spans_keep_their_words_and_lose_their_addresses() {
    check(
        TextFormat::Auto,
        &[
            (
                "Read [the guide](https://example.org/a_b?x=1) first.",
                "Read the guide first.",
            ),
            ("[*A* `b`](<c d.md> \"T\"), [e](f_(g).html)", "A b, e"),
            (
                "See [the guide][g], [Docs][].\n\n[g]: https://a.b \"T\"",
                "See the guide, Docs.",
            ),
            (
                "<https://example.org> or <ann@example.org>",
                "example.org or ann@example.org",
            ),
            ("It was quite dark.[^1]", "It was quite dark."),
            (
                "Dark.[1][23] So,[4](#n4) it is.¹² 10²",
                "Dark. So, it is. 10²",
            ),
            ("Dark.[^a]\n\n[^a]: No moon.", "Dark.{Paragraph}No moon."),
            (
                "![](images/map01.png)\n\n<!-- draft -->\n\nWe set out.",
                "We set out.",
            ),
            ("![A map](my map.png) [![image](b.svg)](http://c)", "A map"),
            ("![](data:image/png;base64,iVBOR+w0/KGgo=)Go.", "Go."),
            (
                "*One* __two__ ***three four***, ~~five~~ (_six_) un**believ**able",
                "One two three four, five (six) unbelievable",
            ),
            (
                "**Bold. With *more* in it.** 2 * 3",
                "Bold. With more in it. 2 * 3",
            ),
            ("这是**重要**的", "这是重要的"),
            ("Use `a_b * c` or `` ` ``.", "Use a_b * c or `."),
            (
                "\\*Tom\\* &amp; Jos&eacute;&#33; \\[voice x]",
                "*Tom* & José! [voice x]",
            ),
            (
                "<p align=\"center\">A <b>bold</b>\n  Word<br>here</p><script>x</script>End",
                "A bold Word{Line}here{Paragraph}End",
            ),
        ],
    );
}

#[test]
fn half_finished_markup_loses_no_words() {
    check(
        TextFormat::Auto,
        &[
            ("A **bold start", "A bold start"),
            ("A `code start. Next", "A code start. Next"),
            ("See [the guide", "See [the guide"),
            ("See [the guide](https://exa", "See the guide"),
            ("See [the guide](http://a.b and go", "See the guide and go"),
            (
                "[One thing. And more](http://a.b).",
                "[One thing. And more].",
            ),
            ("```python\nprint(1)", "print(1)"),
            ("```Some words here", "Some words here"),
            ("<!-- never closed", "<!-- never closed"),
            ("<script>never closed", "<script>never closed"),
            ("<span hidden>gone\n\nBack.", "Back."),
            ("---\ntitle: never closed", "title: never closed"),
        ],
    );
}

#[test]
fn a_models_own_markup_passes_through() {
    let settings = PreparerSettings {
        own_markup: ["<strong>", "</strong>", "[breath]"]
            .map(String::from)
            .into(),
        ..PreparerSettings::default()
    };
    let text = "Oh[breath](a.b)你[h][ǎo]，<strong>hi</strong>。 [K][AE1][T]";
    check_with(&settings, &[(text, text), ("<b>hi</b>", "hi")]);
    check(TextFormat::Auto, &[("<strong>hi</strong>", "hi")]);
}

#[test]
fn commands_work_unless_a_chat_model_wrote_them() {
    let text = "**A[pause 1s](b)**[voice Old Tom]c<break time='2s'/>[voice en_US-x:y]d";
    check(
        TextFormat::Auto,
        &[(
            text,
            "A{1000ms}(b){voice Old Tom}c{2000ms}{voice en_US-x:y}d",
        )],
    );
    let of_chat = PreparerSettings {
        ignores_commands: true,
        ..PreparerSettings::default()
    };
    check_with(
        &of_chat,
        &[
            (text, "A[pause 1s](b)[voice Old Tom]c[voice en_US-x:y]d"),
            (
                "<voice name='x'><prosody rate='slow'>a</prosody></voice>",
                "a",
            ),
        ],
    );
}

#[test]
fn markup_that_is_nested_too_deep_is_refused() {
    let depth = MAX_NESTING + 1;
    let indented: String = (0..depth)
        .map(|level| " ".repeat(2 * level) + "- a\n")
        .collect();
    for text in [
        ">".repeat(depth) + " a",
        "> ".repeat(50_000) + "a",
        "- ".repeat(depth) + "a",
        "<b>".repeat(depth),
        "[".repeat(depth) + "a",
        indented,
    ] {
        check_refused(TextFormat::Auto, &text, "nested more than 256 levels");
    }
}
