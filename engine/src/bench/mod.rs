//! `engine bench`: times a model, beside the limits of the machine.

mod report;

use std::num::NonZeroUsize;
use std::ops::RangeInclusive;
use std::time::Instant;

use anyhow::Result;
use clap::Args;
use descant_config::{Deploy, Threads};
use descant_cpu::limits::Arithmetic;
use descant_devtools::bench::{self, Traffic};
use descant_session::Engine;

use self::report::{CpuLimits, Report};
use crate::flags::{Deployment, FieldFlags, parse_threads};
use crate::registry;

/// The requests that one pattern of traffic may have. Each may take a thread.
const REQUEST_COUNTS: RangeInclusive<i64> = 1..=4096;
/// The rates of arrival that are accepted, in requests a second.
const RATES: RangeInclusive<f64> = 0.001..=10_000.0;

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
    #[arg(
        long,
        value_name = "N",
        value_delimiter = ',',
        value_parser = clap::value_parser!(u16).range(REQUEST_COUNTS)
    )]
    streams: Vec<u16>,
    /// Also time Poisson arrivals at this many requests a second. Several rates go with commas
    /// between
    #[arg(long, value_name = "R", value_delimiter = ',', value_parser = parse_rate)]
    rate: Vec<f64>,
    /// The requests that arrive at each rate
    #[arg(
        long,
        value_name = "N",
        default_value = "100",
        value_parser = clap::value_parser!(u16).range(REQUEST_COUNTS)
    )]
    requests: u16,
    /// Take every measurement at each of these numbers of threads, with commas between
    #[arg(long, value_name = "N", value_delimiter = ',', value_parser = parse_threads)]
    thread_sweep: Vec<Threads>,
    /// Time only the host's work for a GPU, on a device that computes nothing
    #[arg(long)]
    null_device: bool,
    /// Time whole replies instead of streamed ones
    #[arg(long)]
    whole: bool,
    /// Print one JSON object instead of each table
    #[arg(long)]
    json: bool,
}

fn parse_rate(text: &str) -> Result<f64, &'static str> {
    match text.trim().parse() {
        Ok(rate) if RATES.contains(&rate) => Ok(rate),
        _ => Err("a rate is from 0.001 to 10000"),
    }
}

impl Bench {
    /// Prints a report for the deployment as it is, or else one for each count in the sweep.
    pub fn run(self) -> Result<()> {
        let mut deploy = self.deployment.read_single_model(&self.fields)?;
        if self.thread_sweep.is_empty() {
            return self.measure(&deploy);
        }
        for &threads in &self.thread_sweep {
            deploy.server.threads = Some(threads);
            self.measure(&deploy)?;
        }
        Ok(())
    }

    /// Loads the model, takes every measurement, and then prints the report.
    fn measure(&self, deploy: &Deploy) -> Result<()> {
        let registry = if self.null_device {
            registry::with_null_device()
        } else {
            registry::registry()
        };
        let load_start = Instant::now();
        let engine = Engine::load(deploy, &registry)?;
        engine.prepare_for_streams();
        let load_s = load_start.elapsed().as_secs_f64();

        let model = &engine.models()[0];
        let mut fields = self.fields.to_fields(model)?;
        // The model is timed alone, even if the deploy file has its speech verified.
        fields.entry("verify").or_insert(false.into());
        let mut request = model.trial(&self.text, self.frames.get(), fields)?;
        request.is_streamed = !self.whole;

        let timings = bench::time_single_request(&engine, model, &request, self.rounds)?;
        let devices = bench::device_usage(&engine);
        let mut traffic = Vec::new();
        for pattern in self.traffic_patterns() {
            traffic.push(pattern.run(&engine, model, &request, self.requests.into())?);
        }
        // The peak is read before the CPU is measured, which takes memory of its own.
        let peak_memory_gib = bench::peak_memory_gib();
        let cpu = measure_cpu(deploy.threads())?;

        let report = Report {
            model: model.name.to_string(),
            load_s,
            timings,
            devices,
            traffic,
            peak_memory_gib,
            cpu,
        };
        if self.json {
            println!("{}", report.to_json());
        } else {
            report.print_table();
        }
        Ok(())
    }

    fn traffic_patterns(&self) -> Vec<Traffic> {
        let mut patterns = Vec::new();
        for &count in &self.streams {
            patterns.push(Traffic::Streams(count.into()));
        }
        for &rate in &self.rate {
            patterns.push(Traffic::Rate(rate));
        }
        patterns
    }
}

fn measure_cpu(threads: usize) -> Result<CpuLimits> {
    let cpu = registry::cpu(threads);
    let peak = |arithmetic| cpu.measure_peak(arithmetic).unwrap_or(f64::NAN);
    Ok(CpuLimits {
        threads,
        bandwidth_gb_per_s: cpu.measure_bandwidth()? / 1e9,
        gflop_per_s: peak(Arithmetic::F32) / 1e9,
        integer_gop_per_s: peak(Arithmetic::I16) / 1e9,
    })
}
