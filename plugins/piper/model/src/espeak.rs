//! Phonemes from `espeak-ng`. It is under the GPL, so it runs as a child process and is never linked.

use std::io::{self, Write};
use std::process::{Command, Stdio};
use std::sync::{LazyLock, mpsc};
use std::time::Duration;

use plugin_api::{Error, Result};
use regex::Regex;
use unicode_normalization::UnicodeNormalization;
use unicode_properties::{GeneralCategory, UnicodeGeneralCategory};

const PROGRAM: &str = "espeak-ng";
const TIMEOUT: Duration = Duration::from_secs(10);
const FRACTIONS: &str = "¼½¾⅐⅑⅒⅓⅔⅕⅖⅗⅘⅙⅚⅛⅜⅝⅞";

/// A mark inside a word or a number, as in `3,5`, ends nothing.
static CLAUSE_END: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"[,;:.!?]+["'”“’»«)\]]*(?: |$)"#).unwrap());
/// Such as `(en)`, around a foreign word.
static LANGUAGE_SWITCH: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\([^)]*\)").unwrap());

pub struct Espeak {
    language: String,
}

impl Espeak {
    pub fn new(language: &str) -> Result<Self> {
        // In version 1.51, `cmn` turns Chinese characters into pinyin and then reads that as English.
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

    /// The program prints no punctuation, which the voices need, so it reads each clause apart.
    pub fn phonemes(&self, sentence: &str) -> Result<String> {
        let text = plain(&self.normalised(sentence)?);
        let spoken = clauses(&text)
            .into_iter()
            .filter(|(words, _)| words.contains(char::is_alphanumeric));
        let parts = spoken.map(|(words, mark)| Ok(self.clause_phonemes(words)? + mark));
        Ok(parts.collect::<Result<Vec<_>>>()?.join(" "))
    }

    /// The text in NFKC, apart from the fractions that the program can read. NFKC alone makes `1½` into `11⁄2`.
    fn normalised(&self, text: &str) -> Result<String> {
        let mut readable = String::new();
        for fraction in FRACTIONS
            .chars()
            .filter(|&fraction| text.contains(fraction))
        {
            let printed = self.run(&fraction.to_string())?;
            if !printed.trim().is_empty() && !LANGUAGE_SWITCH.is_match(&printed) {
                readable.push(fraction);
            }
        }
        let mut normalised = String::new();
        for part in text.split_inclusive(is_number_form) {
            let form = part
                .chars()
                .next_back()
                .filter(|&last| is_number_form(last));
            normalised.extend(part.trim_end_matches(is_number_form).nfkc());
            match form {
                Some(form) if readable.contains(form) => normalised += &format!(" {form} "),
                Some(form) => {
                    normalised += &format!(" {} ", String::from_iter(form.nfkc()).replace('⁄', "/"))
                }
                None => {}
            }
        }
        Ok(normalised)
    }

    fn clause_phonemes(&self, clause: &str) -> Result<String> {
        let printed = self.run(clause)?;
        Ok(Vec::from_iter(LANGUAGE_SWITCH.replace_all(&printed, "").split_whitespace()).join(" "))
    }

    fn run(&self, text: &str) -> Result<String> {
        let language = &self.language;
        let mut command = Command::new(PROGRAM);
        command.args(["-q", "--ipa", "-b", "1", "--stdin", "-v", language]);
        // In a group of its own, it outlives the Ctrl-C that starts a server's drain.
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

/// Such as `½`, `²` or `①`, which must not join the digits beside it.
fn is_number_form(character: char) -> bool {
    character.general_category() == GeneralCategory::OtherNumber
}

/// Without control characters and `[[`, which the program takes as commands.
fn plain(text: &str) -> String {
    let words = text.split(|c: char| c.is_whitespace() || c.is_control() || "[]".contains(c));
    Vec::from_iter(words.filter(|word| !word.is_empty()))
        .join(" ")
        .replace('。', ".")
        .replace('،', ",")
        .replace('؟', "?")
}

/// Each clause with its own punctuation, and the one mark that the voice is given after it.
fn clauses(text: &str) -> Vec<(&str, &str)> {
    // A full stop within a sentence is an abbreviation's or an ordinal's, which the program knows how to read.
    let ends = CLAUSE_END
        .find_iter(text)
        .filter(|end| end.as_str() != ". ");
    let (mut start, mut clauses) = (0, Vec::new());
    for end in ends {
        let marks = end.as_str().trim_end_matches(|c| !",;:.!?".contains(c));
        clauses.push((&text[start..end.end()], &marks[marks.len() - 1..]));
        start = end.end();
    }
    clauses.extend((start < text.len()).then(|| (&text[start..], "")));
    clauses
}

fn output(command: &mut Command, input: &str, timeout: Duration) -> io::Result<String> {
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()?;
    let (mut stdin, stdout) = child
        .stdin
        .take()
        .zip(child.stdout.take())
        .expect("both are piped");
    let (line, (sender, receiver)) = (format!("{input}\n"), mpsc::channel());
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
    let (status, printed) = (child.wait()?, printed?);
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
        let text = plain("Am 3. Mai,\r\nsagt\u{a0}er: „3,5\u{1}[[Grad]]?“");
        assert_eq!(
            clauses(&text),
            [
                ("Am 3. Mai, ", ","),
                ("sagt er: ", ":"),
                ("„3,5 Grad ?“", "?")
            ]
        );
        assert_eq!(clauses("ohne Ende"), [("ohne Ende", "")]);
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
