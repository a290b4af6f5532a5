//! Prints what `engine bench` measured, as a table or as JSON.

use descant_devtools::bench::{DeviceUsage, Drift, StageFigures, Timings, Traffic, TrafficReport};
use serde_json::{Map, Value, json};

const TRAFFIC_HEADER: &str =
    "traffic         requests  refused  audio s/s  first audio p50, p95   streams with underruns";

/// Everything that one run measured.
pub struct Report {
    /// The model's name in the deployment.
    pub model: String,
    /// The seconds that the model took to load.
    pub load_s: f64,
    /// The medians of the rounds in which one request ran alone.
    pub timings: Timings,
    /// The devices that the model ran on.
    pub devices: Vec<DeviceUsage>,
    /// One entry for each count in `--streams` and each rate in `--rate`.
    pub traffic: Vec<TrafficReport>,
    /// The peak resident memory of the process, if the system reports it.
    pub peak_memory_gib: Option<f64>,
    /// The limits that the stages' figures are compared with.
    pub cpu: CpuLimits,
}

/// The most that this machine's CPU can do.
pub struct CpuLimits {
    /// The number of threads that the limits were measured with.
    pub threads: usize,
    /// The rate at which the threads read memory.
    pub bandwidth_gb_per_s: f64,
    /// The peak of f32 arithmetic. NaN if it cannot be measured on this CPU.
    pub gflop_per_s: f64,
    /// The peak of 16-bit integer arithmetic. NaN if it cannot be measured on this CPU.
    pub integer_gop_per_s: f64,
}

impl Report {
    /// The object that `--json` prints. A figure that is NaN becomes `null`.
    pub fn to_json(&self) -> Value {
        let devices: Vec<Value> = self
            .devices
            .iter()
            .map(|device| json!({"device": device.description, "memory_gib": device.memory_gib}))
            .collect();
        let drift = &self.timings.drift;
        json!({
            "model": self.model,
            "load_s": self.load_s,
            "rtf": self.timings.rtf,
            "first_audio_ms": self.timings.first_audio_ms,
            "stage_ms_per_frame": self.by_stage(|stage| stage.ms_per_frame),
            "stage_gflop_per_s": self.by_stage(|stage| stage.gflop_per_s),
            "stage_step_gb_per_s": self.by_stage(|stage| stage.step_gb_per_s),
            "barriers_per_frame": self.timings.barriers_per_frame,
            "serial_share": self.timings.serial_share,
            "compute_in_first_and_last_tenth": [drift.first_tenth, drift.last_tenth],
            "peak_memory_gib": self.peak_memory_gib,
            "threads": self.cpu.threads,
            "bandwidth_gb_per_s": self.cpu.bandwidth_gb_per_s,
            "gflop_per_s": self.cpu.gflop_per_s,
            "integer_gop_per_s": self.cpu.integer_gop_per_s,
            "devices": devices,
            "traffic": self.traffic,
        })
    }

    fn by_stage(&self, figure: fn(&StageFigures) -> f64) -> Map<String, Value> {
        let mut figures = Map::new();
        for stage in &self.timings.stages {
            figures.insert(stage.name.clone(), figure(stage).into());
        }
        figures
    }

    /// Prints the report for a person to read.
    pub fn print_table(&self) {
        println!("model        {}", self.model);
        for device in &self.devices {
            let name = &device.description;
            match device.memory_gib {
                Some(gib) => println!("device       {name}, holding {gib:.2} GiB"),
                None => println!("device       {name}"),
            }
        }
        println!("load         {:.1} s", self.load_s);
        println!("RTF          {:.3}", self.timings.rtf);
        println!("first audio  {:.0} ms", self.timings.first_audio_ms);
        for stage in &self.timings.stages {
            println!("{}", self.stage_line(stage));
        }
        if self.timings.barriers_per_frame > 0.0 {
            println!(
                "threads      {:.0} barriers a frame, and {:.1}% of the work is on one thread",
                self.timings.barriers_per_frame,
                100.0 * self.timings.serial_share
            );
        }
        print_drift(&self.timings.drift);
        match self.peak_memory_gib {
            Some(gib) => println!("peak memory  {gib:.2} GiB"),
            None => println!("peak memory  not known on this system"),
        }
        print_cpu_limits(&self.cpu);
        if !self.traffic.is_empty() {
            println!("\n{TRAFFIC_HEADER}");
            for report in &self.traffic {
                print_traffic(report);
            }
        }
    }

    fn stage_line(&self, stage: &StageFigures) -> String {
        let mut line = format!("{:12} {:.1} ms a frame", stage.name, stage.ms_per_frame);
        if stage.gflop_per_s > 0.0 {
            let rate = stage.gflop_per_s;
            let share = self.share_of_limit(rate, self.cpu.integer_gop_per_s, "the 16-bit peak");
            line += &format!(", {rate:.0} GFLOP/s{share}");
        }
        if stage.step_gb_per_s > 0.0 {
            let rate = stage.step_gb_per_s;
            let share = self.share_of_limit(rate, self.cpu.bandwidth_gb_per_s, "the bandwidth");
            line += &format!("; its single steps read {rate:.1} GB/s{share}");
        }
        line
    }

    /// A remark such as ` (40% of the bandwidth)`. It is empty if the limit is not known, or if the
    /// model uses a GPU, about which the CPU's limits say nothing.
    fn share_of_limit(&self, figure: f64, limit: f64, limit_name: &str) -> String {
        let is_on_cpu = self
            .devices
            .iter()
            .all(|device| device.memory_gib.is_none());
        if is_on_cpu && limit > 0.0 {
            format!(" ({:.0}% of {limit_name})", 100.0 * figure / limit)
        } else {
            String::new()
        }
    }
}

fn print_drift(drift: &Drift) {
    if drift.first_tenth.is_finite() {
        println!(
            "drift        {:.2} s of compute for each second in the first tenth, {:.2} in the last",
            drift.first_tenth, drift.last_tenth
        );
    }
}

fn print_cpu_limits(cpu: &CpuLimits) {
    println!(
        "bandwidth    {:.0} GB/s on {} threads of the CPU",
        cpu.bandwidth_gb_per_s, cpu.threads
    );
    if cpu.gflop_per_s > 0.0 {
        println!(
            "arithmetic   {:.0} GFLOP/s in f32 on them, and {:.0} GOP/s in 16-bit integers",
            cpu.gflop_per_s, cpu.integer_gop_per_s
        );
    }
}

fn print_traffic(report: &TrafficReport) {
    let traffic = match report.traffic {
        Traffic::Streams(count) => format!("{count} streams"),
        Traffic::Rate(rate) => format!("{rate} a second"),
    };
    println!(
        "{traffic:15} {:8} {:8} {:10.2} {:8.0} ms {:6.0} ms   {} ({} gaps, {:.0} ms in all)",
        report.requests,
        report.refused,
        report.audio_s_per_s,
        report.first_audio_p50_ms,
        report.first_audio_p95_ms,
        report.streams_with_underruns,
        report.underruns,
        report.stalled_ms
    );
    if let Some(milliseconds) = report.ms_per_frame {
        println!("{:15} {milliseconds:.2} ms for a frame of them all", "");
    }
}
