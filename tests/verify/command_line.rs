//! `engine say --verify` and `engine verify`, with the toy as both speaker and recogniser.

use super::{FOUR_COMMAS, ONE_COMMA};
use crate::plugins::{toy_deployment, toy_text};
use crate::support::*;
use crate::transcription::EARS;

#[test]
fn say_ends_with_the_passages_to_listen_to() {
    let folder = Folder::empty();
    let config = toy_deployment(&folder, EARS);
    let text = format!("{ONE_COMMA} [pause 60s] [pause 5s] {FOUR_COMMAS}");
    let mut say = engine(&[
        "say",
        &text,
        "--config",
        &config,
        "-o",
        &folder.join("out.wav"),
    ]);
    let exit = run(
        say.args("--verify --seed 0 --set stumbles=true".split(' ')),
        b"",
    );
    assert_eq!(exit.code, Some(0), "{}", exit.stderr);
    let ending = format!(
        "segments verified: 2; retries: 3; passages to listen to: 1\n  \
         0:01:05 to 0:01:05, skip\n    \
         text:  {FOUR_COMMAS:?}\n    \
         heard: \"Apples, oranges, bananas\"\n"
    );
    assert!(exit.stderr.ends_with(&ending), "{}", exit.stderr);
    let audio = floats(&folder.read("out.wav")[WAV_HEADER_BYTES..]);
    assert!(toy_text(&audio).starts_with(ONE_COMMA));
}

#[test]
fn a_books_passages_have_their_chapter_and_their_time_in_its_file() {
    let folder = Folder::empty();
    let config = toy_deployment(&folder, EARS);
    let book = format!("# One\n\nRope. [pause 9s]\n\n# Two\n\n[pause 3s] {FOUR_COMMAS}");
    let flags = "--verify --seed 0 --set stumbles=true --loudness off --format wav -o";
    for (output, place) in [
        ("book.wav", "0:00:14, skip, in chapter 2 (Two)"),
        ("book/", "0:00:03, skip, in chapter 2 (Two)"),
    ] {
        let mut say = engine(&["say", "--config", &config]);
        say.args(flags.split(' ')).arg(folder.join(output));
        assert_mentions(&run(&mut say, book.as_bytes()).stderr, &[place]);
    }
}

#[test]
fn say_cuts_subtitles_by_words() {
    let folder = Folder::empty();
    let config = toy_deployment(&folder, EARS);
    let mut say = engine(&[
        "say",
        ONE_COMMA,
        "--config",
        &config,
        "-o",
        "-",
        "--word-timestamps",
    ]);
    say.args(["--subtitles", &folder.join("out.srt")]);
    succeeds(say.args("--set subtitle_lines=1 --set subtitle_line_length=25".split(' ')));
    let expected = "1\n00:00:00,000 --> 00:00:00,009\nThe ferry leaves,\n\n\
        2\n00:00:00,009 --> 00:00:00,021\nunless the fog thickens.\n\n";
    assert_eq!(String::from_utf8(folder.read("out.srt")).unwrap(), expected);
}

#[test]
fn verify_passes_a_model_that_says_its_text_and_fails_one_that_does_not() {
    let folder = Folder::empty();
    let config = toy_deployment(&folder, EARS);
    let sentences = folder.write(
        "sentences.txt",
        format!("{ONE_COMMA}\r\n\r\nGood night.\r\n"),
    );
    let verify = || engine(&["verify", "--config", &config, "--file", &sentences]);

    let report = succeeds(verify().args(["--save", &folder.join("audio")]));
    let report = String::from_utf8(report).unwrap();
    assert_mentions(
        &report,
        &[
            "word error rate: 0.0% (0 of 9 words",
            "times real time",
            "verdict: PASS",
        ],
    );
    assert_eq!(
        toy_text(&floats(&folder.read("audio/02.wav")[WAV_HEADER_BYTES..])),
        "Good night."
    );

    let exit = run(verify().args(["--set", "stumbles=true"]), b"");
    assert_eq!(exit.code, Some(1));
    let report = String::from_utf8(exit.stdout).unwrap();
    assert_mentions(
        &report,
        &[
            " 1 skip",
            "heard: The ferry leaves\n",
            "(4 of 9 words",
            "verdict: FAIL",
        ],
    );

    let error = fails(verify().args(["--model", "ears"]));
    assert_mentions(&error, &["speaks no text"]);
}
