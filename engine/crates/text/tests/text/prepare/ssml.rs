//! SSML's common tags.

use descant_text::TextFormat;

use super::{check, check_refused};

#[test]
fn breaks_rates_and_voices_become_pieces() {
    let cases = [
        (
            r#"<speak>Wait here <break time="1s"/> and listen.</speak>"#,
            "Wait here{1000ms} and listen.",
        ),
        (
            "<speak>a<break/>b<break strength='none'/>c<break time='250ms'></break>d</speak>",
            "a{500ms}bc{250ms}d",
        ),
        (
            "<speak><p><s>One</s><s>Two</s></p><p>Three</p></speak>",
            "One{Sentence}Two{Paragraph}Three",
        ),
        (
            "<speak><prosody rate='50%'>a<prosody rate='+50%'>b</prosody></prosody>c</speak>",
            "{rate 0.5}a{rate 0.75}b{rate 0.5}{rate 1}c",
        ),
        (
            "<speak><voice name='Ann'>a<voice name='Bo'>b</voice>c</voice>d</speak>",
            "{voice Ann}a{voice Bo}b{voice Ann}c{voice -}d",
        ),
        (
            "<speak><amazon:effect name='x'>a</amazon:effect> <mark name='m'/><audio src='b'>c<desc>d</desc></audio></speak>",
            "a c",
        ),
    ];
    check(TextFormat::Auto, &cases);
    check(TextFormat::Ssml, &cases);
}

#[test]
fn sub_and_say_as_replace_their_text() {
    let said = |attributes: &str, text: &str| format!("<say-as {attributes}>{text}</say-as>.");
    check(
        TextFormat::Ssml,
        &[
            (
                "The <sub alias='World Wide Web'>WWW</sub>.",
                "The World Wide Web.",
            ),
            (&said("interpret-as='characters'", "ab1"), "A B 1."),
            (&said("interpret-as='digits'", "1984"), "1 9 8 4."),
            (
                &said("interpret-as='cardinal'", "1,984"),
                "one thousand nine hundred eighty four.",
            ),
            (&said("interpret-as='ordinal'", "22"), "twenty second."),
            (
                &said("interpret-as='telephone'", "(415) 55-01"),
                "4 1 5, 5 5, 0 1.",
            ),
            (
                &said("interpret-as='date' format='dmy'", "3/4/2024"),
                "April third, 2024.",
            ),
            (&said("interpret-as='date'", "2024-13-01"), "2024-13-01."),
            (&said("interpret-as='currency'", "$5"), "$5."),
        ],
    );
}

#[test]
fn a_wrong_attribute_is_refused() {
    for (text, complaint) in [
        ("<break time='61s'/>", "the longest is 60 s"),
        ("<break time='long'/>", "\"long\""),
        ("<break strength='huge'/>", "\"huge\""),
        ("<prosody rate='quick'>a</prosody>", "\"quick\""),
    ] {
        check_refused(TextFormat::Ssml, text, complaint);
    }
}
