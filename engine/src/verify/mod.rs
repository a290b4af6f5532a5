//! `engine verify`: has a model speak some sentences, and a recogniser judge them.

mod report;
mod voice;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use descant_session::listening::Listener;
use descant_session::{Engine, Event, Model, Prepared, Request, Session};
use descant_text::letters_to_say;
use pollster::block_on;
use serde_json::{Map, Value, json};

use self::report::{Report, Speech};
use crate::flags::{Deployment, FieldFlags, RecogniserFlag};
use crate::registry::registry;

const SENTENCES: &str = include_str!("sentences.txt");
/// A model that is still speaking after this long for each letter, and a few seconds more, has run
/// away. Ordinary speech takes about a fifth of that.
const MAX_TIME_PER_LETTER: Duration = Duration::from_millis(350);
const MAX_EXTRA_TIME: Duration = Duration::from_secs(5);

#[derive(Args)]
pub struct Verify {
    /// Speak these sentences, one to a line, in place of the built-in English ones
    #[arg(short, long)]
    file: Option<PathBuf>,
    /// Write each sentence's audio to this folder, as 01.wav and so on
    #[arg(long, value_name = "DIR")]
    save: Option<PathBuf>,
    #[command(flatten)]
    fields: FieldFlags,
    #[command(flatten)]
    deployment: Deployment,
    #[command(flatten)]
    recogniser: RecogniserFlag,
}

impl Verify {
    /// Prints a line for each sentence, and then the totals. The exit status is the verdict.
    pub fn run(self) -> Result<ExitCode> {
        let sentences = self.read_sentences()?;
        if let Some(folder) = &self.save {
            std::fs::create_dir_all(folder)
                .with_context(|| format!("cannot make {}", folder.display()))?;
        }
        let deploy = self.deployment.read_single_model(&self.fields)?;
        let mut engine = Engine::load(&deploy, &registry())?;
        let model = &engine.models()[0].clone();
        let is_speaker = model.speaks() && !model.offer().takes_blank_text && !model.takes_codes();
        ensure!(
            is_speaker,
            "{} speaks no text, so it cannot be verified",
            model.name
        );

        let mut fields = self.fields.to_fields(model)?;
        fields.entry("seed").or_insert(0.into());
        fields.insert("verify".into(), false.into());
        voice::add_if_needed(&mut fields, model)?;
        self.recogniser.add_to(&mut engine, &self.deployment)?;

        let mut report = Report::default();
        for (number, sentence) in (1..).zip(&sentences) {
            let request = request(model, sentence, fields.clone())?;
            let prepared = block_on(engine.prepare(model, request.clone()))?;
            let listener = self.listener(&engine, prepared.model(), request)?;
            let speech = speak(prepared, sentence)?;
            if let Some(folder) = &self.save {
                save(&speech, &folder.join(format!("{number:02}.wav")))?;
            }
            let check = listener.check(speech.text.clone(), speech.samples.as_slice().into());
            report.add(number, &speech, &block_on(check)?);
        }
        let recogniser = engine.recogniser().context("there is no recogniser")?;
        Ok(report.finish(&model.name, &recogniser.model().checkpoint))
    }

    fn read_sentences(&self) -> Result<Vec<String>> {
        let text = match &self.file {
            Some(path) => descant_text::file::read(path)
                .with_context(|| format!("cannot read {}", path.display()))?,
            None => SENTENCES.into(),
        };
        let lines = text.lines().map(str::trim);
        let sentences: Vec<String> = lines
            .filter(|line| letters_to_say(line) > 0)
            .map(String::from)
            .collect();
        ensure!(!sentences.is_empty(), "--file has no sentences");
        Ok(sentences)
    }

    /// The listener for what `model`, with the weights of its voice, makes of `request`.
    fn listener(&self, engine: &Engine, model: &Model, mut request: Request) -> Result<Listener> {
        if self.file.is_none() {
            let languages = model.voice_details("default").languages;
            ensure!(
                languages.is_empty() || languages.iter().any(|code| code.starts_with("en")),
                "the built-in sentences are English, which this voice does not speak; give it others with --file"
            );
            request.options.language = Some("en".into());
        }
        let recogniser = engine.recogniser().context("there is no recogniser")?;
        let listener = Listener::new(recogniser, model, &request);
        if let Some(problem) = listener.language_problem() {
            bail!("{problem}; name another with --recogniser");
        }
        Ok(listener)
    }
}

/// A chat model is asked to say the sentence, and is judged by the text of its own reply.
fn request(model: &Model, sentence: &str, mut fields: Map<String, Value>) -> Result<Request> {
    let mut request = if model.chats() {
        let content = format!("Repeat this sentence, and say nothing else: {sentence}");
        fields.insert(
            "messages".into(),
            json!([{"role": "user", "content": content}]),
        );
        fields.insert("modalities".into(), json!(["text", "audio"]));
        Request::chat(fields)?
    } else {
        Request::speech(sentence.into(), fields)?
    };
    request.is_streamed = true;
    Ok(request)
}

/// Runs a request to its end, or until its audio is far too long for its text.
fn speak(prepared: Prepared, sentence: &str) -> Result<Speech> {
    let is_chat = prepared.model().chats();
    let start = Instant::now();
    let mut session = Session::new(prepared)?;
    let mut speech = Speech {
        text: if is_chat {
            String::new()
        } else {
            sentence.into()
        },
        samples: Vec::new(),
        rate: session.sample_rate(),
        first_audio: Duration::ZERO,
        time: Duration::ZERO,
    };
    let mut longest = longest_audio(sentence);
    while speech.length() < longest {
        match block_on(session.next())? {
            Event::Text(more) => {
                speech.text += &more;
                longest = longest.max(longest_audio(&speech.text));
            }
            Event::Samples(more) => {
                if speech.samples.is_empty() {
                    speech.first_audio = start.elapsed();
                }
                speech.samples.extend(more);
            }
            Event::Done(_) => break,
            _ => {}
        }
    }
    speech.time = start.elapsed();
    Ok(speech)
}

fn longest_audio(text: &str) -> Duration {
    MAX_TIME_PER_LETTER * letters_to_say(text) as u32 + MAX_EXTRA_TIME
}

fn save(speech: &Speech, path: &Path) -> Result<()> {
    std::fs::write(path, descant_audio::wav_file(speech.rate, &speech.samples))
        .with_context(|| format!("cannot write {}", path.display()))
}
