//! Phonemes from `espeak-ng`. It is under the GPL, so it runs as a child process and is never
//! linked.

use std::io::{self, Write};
use std::process::{Command, Stdio};
use std::sync::{LazyLock, mpsc};
use std::time::Duration;

use plugin_api::{Error, Result};
use regex::Regex;
use unicode_normalization::UnicodeNormalization;
use unicode_properties::{GeneralCategory, UnicodeGeneralCategory};

use crate::whitespace::collapse_whitespace;

const PROGRAM: &str = "espeak-ng";
const TIMEOUT: Duration = Duration::from_secs(10);
const FRACTIONS: &str = "¼½¾⅐⅑⅒⅓⅔⅕⅖⅗⅘⅙⅚⅛⅜⅝⅞";

/// The punctuation at a clause's end. A mark inside a word or a number, as in `3,5`, ends nothing.
static CLAUSE_END: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"[,;:.!?]+["'”“’»«)\]]*(?: |$)"#).unwrap());
/// A marker such as `(en)`, which espeak-ng prints around a foreign word.
static LANGUAGE_SWITCH: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\([^)]*\)").unwrap());

/// Runs espeak-ng for one language, once for each clause.
pub struct Espeak {
    language: String,
}

impl Espeak {
    /// Runs espeak-ng once, so that a missing program or language fails the load.
    pub fn new(language: &str) -> Result<Self> {
        // In version 1.51, `cmn` turns Chinese characters into pinyin and then reads that as
        // English.
        let language = if language == "cmn" {
            "cmn-latn-pinyin"
        } else {
            language
        };
        let espeak = Self {
            language: language.into(),
        };
        espeak.clause_phonemes("a")?;
        Ok(espeak)
    }

    /// A sentence's IPA. espeak-ng prints no punctuation, which the voices need, so each clause is
    /// phonemized separately.
    pub fn phonemes(&self, sentence: &str) -> Result<String> {
        let text = plain(&self.normalised(sentence)?);
        let mut parts = Vec::new();
        for clause in clauses(&text) {
            if clause.text.contains(char::is_alphanumeric) {
                parts.push(self.clause_phonemes(clause.text)? + clause.mark);
            }
        }
        Ok(parts.join(" "))
    }

    /// The text in NFKC, apart from the fractions that the program can read. NFKC alone makes `1½`
    /// into `11⁄2`.
    fn normalised(&self, text: &str) -> Result<String> {
        let readable = self.readable_fractions(text)?;
        let mut normalised = String::new();
        for part in text.split_inclusive(is_number_form) {
            normalised.extend(part.trim_end_matches(is_number_form).nfkc());
            let Some(form) = part
                .chars()
                .next_back()
                .filter(|&last| is_number_form(last))
            else {
                continue;
            };
            normalised.push(' ');
            if readable.contains(&form) {
                normalised.push(form);
            } else {
                normalised += &String::from_iter(form.nfkc()).replace('⁄', "/");
            }
            normalised.push(' ');
        }
        Ok(normalised)
    }

    /// The fractions in `text` for which espeak-ng has a word in the voice's own language.
    fn readable_fractions(&self, text: &str) -> Result<Vec<char>> {
        let mut readable = Vec::new();
        for fraction in FRACTIONS.chars() {
            if !text.contains(fraction) {
                continue;
            }
            let printed = self.run(&fraction.to_string())?;
            if !printed.trim().is_empty() && !LANGUAGE_SWITCH.is_match(&printed) {
                readable.push(fraction);
            }
        }
        Ok(readable)
    }

    fn clause_phonemes(&self, clause: &str) -> Result<String> {
        let printed = self.run(clause)?;
        let phonemes = LANGUAGE_SWITCH.replace_all(&printed, "");
        Ok(collapse_whitespace(&phonemes))
    }

    fn run(&self, text: &str) -> Result<String> {
        let language = &self.language;
        let mut command = Command::new(PROGRAM);
        command.args(["-q", "--ipa", "-b", "1", "--stdin", "-v", language]);
        // In a process group of its own, the child outlives the Ctrl-C that starts a server's
        // drain.
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        output(&mut command, text, TIMEOUT).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => Error::failed(format!(
                "phonemes for `{language}` need {PROGRAM}, which is not on PATH; install it"
            )),
            _ => Error::failed(format!("`{PROGRAM} -v {language}` failed: {error}")),
        })
    }
}

/// Whether a character is one such as `½`, `²` or `①`, which must not join the digits beside it.
fn is_number_form(character: char) -> bool {
    character.general_category() == GeneralCategory::OtherNumber
}

/// Removes control characters and `[[`, which espeak-ng takes as commands, and writes Chinese and
/// Arabic punctuation in ASCII.
fn plain(text: &str) -> String {
    let text = text.replace(|c: char| c.is_control() || c == '[' || c == ']', " ");
    collapse_whitespace(&text)
        .replace('。', ".")
        .replace('،', ",")
        .replace('؟', "?")
}

#[derive(Debug, PartialEq)]
struct Clause<'a> {
    /// The words with their own punctuation, which espeak-ng reads.
    text: &'a str,
    /// The one mark that the voice is given after the clause. The last clause may have none.
    mark: &'a str,
}

fn clauses(text: &str) -> Vec<Clause<'_>> {
    let mut clauses = Vec::new();
    let mut start = 0;
    for end in CLAUSE_END.find_iter(text) {
        // A full stop within a sentence is an abbreviation's or an ordinal's, which espeak-ng knows
        // how to read.
        if end.as_str() == ". " {
            continue;
        }
        let marks = end.as_str().trim_end_matches(|c| !",;:.!?".contains(c));
        clauses.push(Clause {
            text: &text[start..end.end()],
            mark: &marks[marks.len() - 1..],
        });
        start = end.end();
    }
    if start < text.len() {
        clauses.push(Clause {
            text: &text[start..],
            mark: "",
        });
    }
    clauses
}

/// Gives a command one line of input, and returns what it prints. A command that is too slow is
/// killed.
fn output(command: &mut Command, input: &str, timeout: Duration) -> io::Result<String> {
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()?;
    let mut stdin = child.stdin.take().expect("stdin is piped");
    let stdout = child.stdout.take().expect("stdout is piped");
    let line = format!("{input}\n");
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || {
        // A child that stops reading has failed, and its status says so.
        let _ = stdin.write_all(line.as_bytes());
        drop(stdin);
        let _ = sender.send(io::read_to_string(stdout));
    });
    let printed = receiver
        .recv_timeout(timeout)
        .unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()));
    if printed.is_err() {
        let _ = child.kill();
    }
    // The child is reaped before a timeout is reported, so that no zombie is left.
    let status = child.wait()?;
    let printed = printed?;
    if status.success() {
        Ok(printed)
    } else {
        Err(io::Error::other(format!(
            "{status}; does it have that language?"
        )))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clauses_keep_their_marks() {
        let clause = |text, mark| Clause { text, mark };
        let text = plain("Am 3. Mai,\r\nsagt\u{a0}er: „3,5\u{1}[[Grad]]?“");
        assert_eq!(
            clauses(&text),
            [
                clause("Am 3. Mai, ", ","),
                clause("sagt er: ", ":"),
                clause("„3,5 Grad ?“", "?")
            ]
        );
        assert_eq!(clauses("ohne Ende"), [clause("ohne Ende", "")]);
    }

    #[cfg(unix)]
    #[test]
    fn a_child_is_fed_timed_and_checked() {
        assert_eq!(
            output(&mut Command::new("cat"), "-v é", TIMEOUT).unwrap(),
            "-v é\n"
        );
        let slow = output(
            Command::new("sleep").arg("60"),
            "",
            Duration::from_millis(20),
        );
        assert_eq!(slow.unwrap_err().kind(), io::ErrorKind::TimedOut);
        assert!(
            output(&mut Command::new("false"), "", TIMEOUT)
                .unwrap_err()
                .to_string()
                .contains("exit status: 1")
        );
    }
}
