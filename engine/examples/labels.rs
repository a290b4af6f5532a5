//! Prints the values that a model labels while it answers requests, to compare them with
//! another implementation's.
//!
//! ```sh
//! cargo run --example labels -- deploy.toml ref_latent ref_codes < requests.jsonl
//! ```
//!
//! Each line of input is the body of a speech request. Each line of output holds that request's
//! rows, by label.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};

use anyhow::Result;
use clap::Parser;
use descant_config::Deploy;
use descant_runtime::Registry;
use descant_session::{Engine, Request};
use plugin_api::{Data, Rows};
use serde_json::{Map, Value, json};

// The example uses only a part of the binary's registry.
#[allow(dead_code)]
#[path = "../src/registry.rs"]
mod registry;

#[derive(Parser)]
struct Arguments {
    /// A deploy file. Its first model answers.
    config: PathBuf,
    #[arg(required = true)]
    labels: Vec<String>,
}

fn main() -> Result<()> {
    let Arguments { config, labels } = Arguments::parse();
    let (sender, recorded) = mpsc::channel();
    let tap = move |label: &str, rows: Rows| {
        if labels.iter().any(|wanted| wanted == label) {
            let _ = sender.send((label.to_owned(), rows));
        }
    };
    let registry = Registry {
        tap: Some(Arc::new(tap)),
        ..registry::registry()
    };
    let engine = Engine::load(&Deploy::read(&config)?, &registry)?;
    // Discard the values that were labelled while the model warmed up.
    while recorded.try_recv().is_ok() {}

    for line in std::io::stdin().lines() {
        run_request(&engine, &line?)?;
        let mut by_label = BTreeMap::<String, Vec<Value>>::new();
        for (label, rows) in recorded.try_iter() {
            by_label.entry(label).or_default().extend(json_rows(&rows));
        }
        println!("{}", json!(by_label));
    }
    Ok(())
}

/// Runs the speech request whose JSON is `body` to its end, and discards the audio.
fn run_request(engine: &Engine, body: &str) -> Result<()> {
    let fields: Map<String, Value> = serde_json::from_str(body)?;
    let input = fields.get("input").and_then(Value::as_str);
    let text = input.unwrap_or_default().to_owned();
    let request = Request::speech(text, fields)?;
    let session = pollster::block_on(engine.start(&engine.models()[0], request))?;
    pollster::block_on(session.collect())?;
    Ok(())
}

fn json_rows(rows: &Rows) -> Vec<Value> {
    match &rows.data {
        Data::Floats(values) => values.chunks(rows.channels).map(|row| json!(row)).collect(),
        Data::Ids(ids) => ids.chunks(rows.channels).map(|row| json!(row)).collect(),
    }
}
