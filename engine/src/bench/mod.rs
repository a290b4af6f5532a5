//! `engine bench`.

mod round;
mod traffic;

use std::num::NonZeroUsize;
use std::time::Instant;

use anyhow::Result;
use clap::Args;
use descant_cpu::limits::Arithmetic;
use descant_runtime::Device;
use descant_session::Engine;
use round::{Round, StageFigures};
use serde_json::json;
use traffic::{Report, Traffic};

use crate::flags::{Deployment, FieldFlags};
use crate::registry;

#[derive(Args)]
pub struct Bench {
    #[command(flatten)]
    deployment: Deployment,
    #[command(flatten)]
    fields: FieldFlags,
    #[arg(
        long,
        default_value = "The quick brown fox jumps over the lazy dog, and then it runs back home."
    )]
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
    /// Time whole replies instead of streamed ones
    #[arg(long)]
    whole: bool,
    /// Print one JSON object instead of a table
    #[arg(long)]
    json: bool,
}

fn parse_rate(text: &str) -> Result<f64, &'static str> {
    text.trim()
        .parse()
        .ok()
        .filter(|rate| (0.001..=10_000.0).contains(rate))
        .ok_or("a rate is from 0.001 to 10000")
}

/// By nearest rank. NaN if there are no figures.
fn percentile(mut figures: Vec<f64>, percent: usize) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures
        .get((figures.len() * percent).div_ceil(100).saturating_sub(1))
        .copied()
        .unwrap_or(f64::NAN)
}

impl Bench {
    pub fn run(self) -> Result<()> {
        let (deploy, start) = (self.deployment.read_first(&self.fields)?, Instant::now());
        let engine = Engine::load(&deploy, &registry::registry())?;
        let (model, load_s) = (&engine.models()[0], start.elapsed().as_secs_f64());
        let mut request =
            model.trial(&self.text, self.frames.get(), self.fields.to_fields(model)?)?;
        request.is_streamed = !self.whole;
        // The rounds time what follows the loading of a voice and the encoding of a clip.
        let mut first_use = request.clone();
        first_use.options.max_new_tokens = Some(1);
        pollster::block_on(async { engine.start(model, first_use).await?.collect().await })?;
        let rounds: Vec<_> = (0..self.rounds.get())
            .map(|_| Round::run(&engine, model, request.clone()))
            .collect::<Result<_>>()?;
        let median =
            |figure: &dyn Fn(&Round) -> f64| percentile(rounds.iter().map(figure).collect(), 50);
        let (rtf, first_audio_ms) = (
            median(&|round| round.rtf),
            median(&|round| round.first_audio_ms),
        );
        let stages = model.stats().enumerate().map(|(at, (name, _))| {
            (
                name,
                StageFigures::median(
                    &rounds
                        .iter()
                        .map(|round| round.stages[at])
                        .collect::<Vec<_>>(),
                ),
            )
        });
        // Those that only recalled a voice have nothing to show.
        let stages: Vec<_> = stages
            .filter(|(_, figures)| figures.ms_per_frame > 0.0)
            .collect();
        let tenths = [0, 1].map(|end| median(&|round| round.compute_in_tenths[end]));
        let memory = |device: &Device| {
            device
                .backend
                .device_memory()
                .map(|bytes| bytes as f64 / f64::from(1 << 30))
        };
        let devices: Vec<_> = engine
            .schedulers()
            .devices()
            .into_iter()
            .map(|device| (device.backend.describe(), memory(&device)))
            .collect();
        let streams = self
            .streams
            .iter()
            .map(|&count| Traffic::Streams(count.into()));
        let traffic = streams.chain(self.rate.iter().map(|&rate| Traffic::Rate(rate)));
        let traffic: Vec<_> = traffic
            .map(|traffic| traffic.run(&engine, model, &request, self.requests.into()))
            .collect::<Result<_>>()?;
        // Read before the machine is measured, which takes memory of its own.
        let peak_gib = peak_memory_gib();
        let (threads, cpu) = (deploy.threads(), registry::cpu(deploy.threads()));
        let gb_per_s = cpu.measure_bandwidth()? / 1e9;
        let [gflops, integer_gops] = [Arithmetic::F32, Arithmetic::I16]
            .map(|kind| cpu.measure_peak(kind).map_or(f64::NAN, |peak| peak / 1e9));

        if self.json {
            let by_stage = |figure: fn(&StageFigures) -> f64| {
                serde_json::Map::from_iter(
                    stages
                        .iter()
                        .map(|(name, figures)| (name.to_string(), figure(figures).into())),
                )
            };
            let devices: Vec<_> = devices
                .iter()
                .map(|(name, gib)| json!({"device": name, "memory_gib": gib}))
                .collect();
            let report = json!({
                "model": model.name, "load_s": load_s, "rtf": rtf, "first_audio_ms": first_audio_ms,
                "stage_ms_per_frame": by_stage(|stage| stage.ms_per_frame),
                "stage_gflop_per_s": by_stage(|stage| stage.gflop_per_s),
                "stage_step_gb_per_s": by_stage(|stage| stage.step_gb_per_s),
                "compute_in_first_and_last_tenth": tenths, "peak_memory_gib": peak_gib,
                "threads": threads, "bandwidth_gb_per_s": gb_per_s, "gflop_per_s": gflops,
                "integer_gop_per_s": integer_gops,
                "devices": devices, "traffic": traffic,
            });
            println!("{report}");
            return Ok(());
        }
        println!("model        {}", model.name);
        for (name, gib) in devices {
            println!(
                "device       {name}{}",
                gib.map_or(String::new(), |gib| format!(", holding {gib:.2} GiB"))
            );
        }
        println!("load         {load_s:.1} s");
        println!("RTF          {rtf:.3}");
        println!("first audio  {first_audio_ms:.0} ms");
        // The limits are the CPU's, and say nothing about a GPU.
        let is_on_cpu = engine
            .schedulers()
            .devices()
            .into_iter()
            .all(|device| !device.is_gpu);
        let share = |figure: f64, limit: f64, of: &str| match is_on_cpu && limit > 0.0 {
            true => format!(" ({:.0}% of {of})", 100.0 * figure / limit),
            false => String::new(),
        };
        for (
            name,
            StageFigures {
                ms_per_frame,
                gflop_per_s,
                step_gb_per_s,
            },
        ) in stages
        {
            let arithmetic = format!(
                ", {gflop_per_s:.0} GFLOP/s{}",
                share(gflop_per_s, gflops, "the f32 peak")
            );
            let steps = format!(
                "; its single steps read {step_gb_per_s:.1} GB/s{}",
                share(step_gb_per_s, gb_per_s, "the bandwidth")
            );
            let [arithmetic, steps] = [(arithmetic, gflop_per_s), (steps, step_gb_per_s)]
                .map(|(text, figure)| if figure > 0.0 { text } else { String::new() });
            println!("{name:12} {ms_per_frame:.1} ms a frame{arithmetic}{steps}");
        }
        if let [first, last] = tenths
            && first.is_finite()
        {
            println!(
                "drift        {first:.2} s of compute for each second in the first tenth, {last:.2} in the last"
            );
        }
        println!(
            "peak memory  {}",
            peak_gib.map_or("not known on this system".into(), |gib| format!(
                "{gib:.2} GiB"
            ))
        );
        println!("bandwidth    {gb_per_s:.0} GB/s on {threads} threads of the CPU");
        if gflops > 0.0 {
            println!(
                "arithmetic   {gflops:.0} GFLOP/s in f32 on them, and {integer_gops:.0} GOP/s in 16-bit integers"
            );
        }
        if !traffic.is_empty() {
            println!("\n{}", Report::HEADER);
            traffic
                .iter()
                .for_each(|report| println!("{}", report.line()));
        }
        Ok(())
    }
}

fn peak_memory_gib() -> Option<f64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kib: f64 = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:"))?
        .split_whitespace()
        .next()?
        .parse()
        .ok()?;
    Some(kib / f64::from(1 << 20))
}
