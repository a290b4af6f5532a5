//! `engine bench`.

mod traffic;

use std::num::NonZeroUsize;
use std::time::Instant;

use anyhow::Result;
use clap::Args;
use descant_runtime::{Device, Engine, Event, Model, Speech};
use serde_json::json;
use traffic::{Report, Traffic};

use crate::flags::{Deployment, FieldFlags};
use crate::parts;

#[derive(Args)]
pub struct Bench {
    #[command(flatten)]
    deployment: Deployment,
    #[command(flatten)]
    fields: FieldFlags,
    #[arg(long, default_value = "The quick brown fox jumps over the lazy dog, and then it runs back home.")]
    text: String,
    /// The frames to make in each round. The model may not stop sooner
    #[arg(long, default_value = "40")]
    frames: NonZeroUsize,
    /// Each figure is the median of this many
    #[arg(long, default_value = "3")]
    rounds: NonZeroUsize,
    /// Also time this many streams that start together. Several counts go with commas between
    #[arg(long, value_name = "N", value_delimiter = ',', value_parser = clap::value_parser!(u16).range(1..=4096))]
    streams: Vec<u16>,
    /// Also time Poisson arrivals at this many requests a second. Several rates go with commas between
    #[arg(long, value_name = "R", value_delimiter = ',', value_parser = parse_rate)]
    rate: Vec<f64>,
    /// The requests that arrive at each rate
    #[arg(long, value_name = "N", default_value = "100", value_parser = clap::value_parser!(u16).range(1..=4096))]
    requests: u16,
    /// Print one JSON object instead of a table
    #[arg(long)]
    json: bool,
}

fn parse_rate(text: &str) -> Result<f64, &'static str> {
    text.trim().parse().ok().filter(|rate| (0.001..=10_000.0).contains(rate)).ok_or("a rate is from 0.001 to 10000")
}

/// By nearest rank. NaN if there are no figures.
fn percentile(mut figures: Vec<f64>, percent: usize) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures.get((figures.len() * percent).div_ceil(100).saturating_sub(1)).copied().unwrap_or(f64::NAN)
}

struct Round {
    rtf: f64,
    first_audio_ms: f64,
    /// For each stage.
    ms_per_frame: Vec<f64>,
}

impl Bench {
    pub fn run(self) -> Result<()> {
        let (deploy, start) = (self.deployment.read_first(&self.fields)?, Instant::now());
        let engine = Engine::load(&deploy, &parts::parts())?;
        let (model, load_s) = (&engine.models()[0], start.elapsed().as_secs_f64());
        let mut speech = model.trial(&self.text, self.frames.get());
        self.fields.apply(model, &mut speech)?;
        let rounds: Vec<_> = (0..self.rounds.get()).map(|_| round(model, speech.clone())).collect::<Result<_>>()?;
        let median = |figure: &dyn Fn(&Round) -> f64| percentile(rounds.iter().map(figure).collect(), 50);
        let (rtf, first_audio_ms) = (median(&|round| round.rtf), median(&|round| round.first_audio_ms));
        let stages = model.stats().enumerate().map(|(at, (name, _))| (name, median(&|round| round.ms_per_frame[at])));
        let stages: Vec<_> = stages.collect();
        let memory = |device: &Device| device.backend.device_memory().map(|bytes| bytes as f64 / f64::from(1 << 30));
        let devices: Vec<_> = engine.devices().map(|device| (device.backend.describe(), memory(device))).collect();
        let streams = self.streams.iter().map(|&count| Traffic::Streams(count.into()));
        let traffic = streams.chain(self.rate.iter().map(|&rate| Traffic::Rate(rate)));
        let traffic: Vec<_> =
            traffic.map(|traffic| traffic.run(model, &speech, self.requests.into())).collect::<Result<_>>()?;
        // Read before the machine is measured, which takes memory of its own.
        let peak_gib = peak_memory_gib();
        let (threads, cpu) = (deploy.threads(), parts::cpu(deploy.threads()));
        let (gb_per_s, gflops) = (cpu.measure_bandwidth()? / 1e9, cpu.measure_flops() / 1e9);

        if self.json {
            let stages: serde_json::Map<_, _> = stages.iter().map(|&(name, ms)| (name.into(), ms.into())).collect();
            let devices: Vec<_> =
                devices.iter().map(|(name, gib)| json!({"device": name, "memory_gib": gib})).collect();
            let report = json!({
                "model": model.name, "load_s": load_s, "rtf": rtf, "first_audio_ms": first_audio_ms,
                "stage_ms_per_frame": stages, "peak_memory_gib": peak_gib,
                "threads": threads, "bandwidth_gb_per_s": gb_per_s, "gflop_per_s": gflops,
                "devices": devices, "traffic": traffic,
            });
            println!("{report}");
            return Ok(());
        }
        println!("model        {}", model.name);
        for (name, gib) in devices {
            println!("device       {name}{}", gib.map_or(String::new(), |gib| format!(", holding {gib:.2} GiB")));
        }
        println!("load         {load_s:.1} s");
        println!("RTF          {rtf:.3}");
        println!("first audio  {first_audio_ms:.0} ms");
        stages.iter().for_each(|(name, ms)| println!("{name:12} {ms:.1} ms a frame"));
        println!("peak memory  {}", peak_gib.map_or("not known on this system".into(), |gib| format!("{gib:.2} GiB")));
        println!("bandwidth    {gb_per_s:.0} GB/s on {threads} threads of the CPU");
        println!("arithmetic   {gflops:.0} GFLOP/s in f32 on them");
        if !traffic.is_empty() {
            println!("\n{}", Report::HEADER);
            traffic.iter().for_each(|report| println!("{}", report.line()));
        }
        Ok(())
    }
}

fn round(model: &Model, speech: Speech) -> Result<Round> {
    let before: Vec<_> = model.stats().map(|(_, stats)| stats.busy).collect();
    let (start, mut samples) = (Instant::now(), 0);
    let mut reply = model.speak(speech)?;
    let frames = loop {
        match reply.wait()? {
            Event::Audio(audio) => samples += audio.len(),
            Event::Done(finish) => break finish.output_tokens as f64,
        }
    };
    let busy = model.stats().zip(before).map(|((_, stats), before)| stats.busy - before);
    Ok(Round {
        rtf: start.elapsed().as_secs_f64() * f64::from(model.offer().sample_rate) / samples as f64,
        first_audio_ms: reply.first_audio().map_or(f64::NAN, |time| time.as_secs_f64() * 1e3),
        ms_per_frame: busy.map(|time| time.as_secs_f64() * 1e3 / frames).collect(),
    })
}

fn peak_memory_gib() -> Option<f64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kib: f64 =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.split_whitespace().next()?.parse().ok()?;
    Some(kib / f64::from(1 << 20))
}
