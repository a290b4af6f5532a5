//! Prints what `engine verify` has found, and gives the verdict.

use std::process::ExitCode;
use std::time::Duration;

use descant_session::listening::Verdict;

/// A model passes if no larger share of its words are errors, the recogniser's own included.
const MAX_WORD_ERROR_RATE: f64 = 0.1;
/// A model that samples its speech makes a fault now and then, even when it is computed rightly.
const MAX_FAULTY_SHARE: f64 = 0.15;

/// One sentence as the model has spoken it.
pub struct Speech {
    /// What the audio should say.
    pub text: String,
    pub samples: Vec<f32>,
    pub rate: u32,
    /// The wait for the first samples.
    pub first_audio: Duration,
    /// How long all the samples took to make.
    pub time: Duration,
}

impl Speech {
    /// How long the samples take to play.
    pub fn length(&self) -> Duration {
        Duration::from_secs(self.samples.len() as u64) / self.rate
    }
}

/// The sums over the sentences so far.
#[derive(Default)]
pub struct Report {
    words: usize,
    word_errors: usize,
    faulty_sentences: usize,
    audio: Duration,
    time: Duration,
    /// The wait for each sentence's first audio.
    waits: Vec<Duration>,
}

impl Report {
    /// Counts a sentence, and prints it. What was heard is printed if it differs.
    pub fn add(&mut self, number: usize, speech: &Speech, verdict: &Verdict) {
        self.words += verdict.comparison.words;
        self.word_errors += verdict.comparison.word_errors;
        self.faulty_sentences += usize::from(verdict.fault.is_some());
        self.audio += speech.length();
        self.time += speech.time;
        self.waits.push(speech.first_audio);

        let status = verdict.fault.map_or("ok", |fault| fault.name());
        println!("{number:>2} {status:<9} {}", in_one_line(&speech.text));
        if verdict.fault.is_some() || verdict.comparison.word_errors > 0 {
            println!("      heard: {}", in_one_line(&verdict.heard));
        }
    }

    /// Prints the totals and the verdict, and gives the command's exit status.
    pub fn finish(mut self, model: &str, recogniser: &str) -> ExitCode {
        let sentences = self.waits.len();
        let error_rate = self.word_errors as f64 / self.words.max(1) as f64;
        self.waits.sort();
        println!("\nmodel: {model}");
        println!(
            "word error rate: {:.1}% ({} of {} words, as {recogniser} hears them)",
            100.0 * error_rate,
            self.word_errors,
            self.words
        );
        println!(
            "sentences with a fault: {} of {sentences}",
            self.faulty_sentences
        );
        println!(
            "speed: {:.1} times real time ({:.1} s of audio in {:.1} s); first audio after {} ms (median)",
            self.audio.div_duration_f64(self.time),
            self.audio.as_secs_f64(),
            self.time.as_secs_f64(),
            self.waits[sentences / 2].as_millis()
        );

        let problem = if self.words == 0 {
            "the model has said nothing".into()
        } else if error_rate > MAX_WORD_ERROR_RATE {
            format!(
                "the word error rate is over {}%",
                100.0 * MAX_WORD_ERROR_RATE
            )
        } else if self.faulty_sentences as f64 > MAX_FAULTY_SHARE * sentences as f64 {
            format!(
                "over {}% of the sentences have a fault",
                100.0 * MAX_FAULTY_SHARE
            )
        } else {
            println!("verdict: PASS");
            return ExitCode::SUCCESS;
        };
        println!("verdict: FAIL, since {problem}");
        ExitCode::FAILURE
    }
}

/// A model's text must not break the table, or drive the terminal.
fn in_one_line(text: &str) -> String {
    text.replace(char::is_control, " ")
}
