//! The figures that the engine keeps itself, read at each scrape.

use std::fmt;

use descant_runtime::{BATCH_WIDTHS, StageStats};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;

use crate::app::App;
use crate::health::readiness_failure;

/// The state of the server and its models at one moment.
#[derive(Debug)]
pub struct Snapshot {
    server: Vec<ServerGauge>,
    models: Vec<ModelStats>,
    /// The name and the stream limit of each model that has real-time admission.
    max_streams: Vec<(String, usize)>,
}

#[derive(Debug)]
struct ServerGauge {
    name: &'static str,
    help: &'static str,
    value: usize,
}

#[derive(Debug)]
struct ModelStats {
    name: String,
    stages: Vec<(String, StageStats)>,
}

/// A metric that is read from a stage's statistics.
struct StageMetric<T> {
    name: &'static str,
    help: &'static str,
    read: fn(&StageStats) -> T,
}

/// The prefixes and model labels under which [`QUEUE_GAUGES`] are exported. Kubernetes' inference
/// gateways read vLLM's.
const QUEUE_GAUGE_NAMES: [(&str, &str); 3] = [
    ("descant_", "model"),
    ("vllm_omni:num_", "model_name"),
    ("vllm:num_", "model_name"),
];

/// A model's value of each of these gauges is the highest among its stages.
const QUEUE_GAUGES: [StageMetric<usize>; 2] = [
    StageMetric {
        name: "running",
        help: "Requests that have a place",
        read: |stats| stats.gauges.running,
    },
    StageMetric {
        name: "waiting",
        help: "Requests that wait for a place",
        read: |stats| stats.gauges.waiting,
    },
];

const STAGE_GAUGES: [StageMetric<usize>; 4] = [
    StageMetric {
        name: "descant_lanes_in_use",
        help: "Sequences whose state requests hold",
        read: |stats| stats.gauges.lanes,
    },
    StageMetric {
        name: "descant_pages_in_use",
        help: "Pages of KV caches, with those of cached voices",
        read: |stats| stats.gauges.pages,
    },
    StageMetric {
        name: "descant_cache_bytes",
        help: "What is cached of voices and prompts",
        read: |stats| stats.gauges.cached_bytes,
    },
    StageMetric {
        name: "descant_reserved_bytes",
        help: "What requests have reserved for their lanes",
        read: |stats| stats.gauges.reserved_bytes,
    },
];

const STAGE_COUNTERS: [StageMetric<f64>; 3] = [
    StageMetric {
        name: "descant_stage_busy_seconds",
        help: "The time in a stage's calls",
        read: |stats| stats.counters.busy.as_secs_f64(),
    },
    StageMetric {
        name: "descant_cache_hits",
        help: "Voices and prompts that were found in the cache",
        read: |stats| stats.counters.cache_hits as f64,
    },
    StageMetric {
        name: "descant_cache_misses",
        help: "Voices and prompts that had to be computed",
        read: |stats| stats.counters.cache_misses as f64,
    },
];

impl Snapshot {
    /// Reads every value, so that encoding needs no access to the engine.
    pub fn read(app: &App) -> Self {
        let mut server = vec![
            ServerGauge {
                name: "descant_ready",
                help: "1 if it takes requests",
                value: usize::from(readiness_failure(app).is_none()),
            },
            ServerGauge {
                name: "descant_connections",
                help: "Open connections",
                value: app.connections.total(),
            },
            ServerGauge {
                name: "descant_buffer_bytes",
                help: "Bodies and whole replies in memory",
                value: app.buffered.total(),
            },
        ];
        if let Some(value) = resident_bytes() {
            server.push(ServerGauge {
                name: "process_resident_memory_bytes",
                help: "Resident memory",
                value,
            });
        }
        let mut models = Vec::new();
        let mut max_streams = Vec::new();
        if let Ok(engine) = app.engine() {
            for model in engine.loaded_models() {
                let stages = model.stats().map(|(name, stats)| (name.into(), stats));
                models.push(ModelStats {
                    name: model.name.clone(),
                    stages: stages.collect(),
                });
            }
            for model in engine.models() {
                if let Some(limit) = model.max_streams() {
                    max_streams.push((model.name.clone(), limit));
                }
            }
        }
        Self {
            server,
            models,
            max_streams,
        }
    }

    fn encode_max_streams(&self, out: &mut DescriptorEncoder) -> fmt::Result {
        let mut family = out.encode_descriptor(
            "descant_max_streams",
            "With real-time admission",
            None,
            MetricType::Gauge,
        )?;
        for (model, limit) in &self.max_streams {
            encode_gauge(family.encode_family(&[("model", model.as_str())])?, *limit)?;
        }
        Ok(())
    }

    fn encode_queue_gauges(&self, out: &mut DescriptorEncoder) -> fmt::Result {
        for (prefix, label) in QUEUE_GAUGE_NAMES {
            for metric in QUEUE_GAUGES {
                let name = format!("{prefix}requests_{}", metric.name);
                let mut family =
                    out.encode_descriptor(&name, metric.help, None, MetricType::Gauge)?;
                for model in &self.models {
                    let values = model.stages.iter().map(|(_, stats)| (metric.read)(stats));
                    let labels = [(label, model.name.as_str())];
                    encode_gauge(family.encode_family(&labels)?, values.max().unwrap_or(0))?;
                }
            }
        }
        Ok(())
    }

    /// Writes one series of `family` for each stage of each model.
    fn encode_stages(
        &self,
        mut family: MetricEncoder,
        encode: impl Fn(MetricEncoder, &StageStats) -> fmt::Result,
    ) -> fmt::Result {
        for model in &self.models {
            for (stage, stats) in &model.stages {
                let labels = [("model", model.name.as_str()), ("stage", stage.as_str())];
                encode(family.encode_family(&labels)?, stats)?;
            }
        }
        Ok(())
    }
}

impl Collector for Snapshot {
    fn encode(&self, mut out: DescriptorEncoder) -> fmt::Result {
        for gauge in &self.server {
            let series = out.encode_descriptor(gauge.name, gauge.help, None, MetricType::Gauge)?;
            encode_gauge(series, gauge.value)?;
        }
        self.encode_max_streams(&mut out)?;
        self.encode_queue_gauges(&mut out)?;
        for StageMetric { name, help, read } in STAGE_GAUGES {
            let family = out.encode_descriptor(name, help, None, MetricType::Gauge)?;
            self.encode_stages(family, |series, stats| encode_gauge(series, read(stats)))?;
        }
        for StageMetric { name, help, read } in STAGE_COUNTERS {
            let family = out.encode_descriptor(name, help, None, MetricType::Counter)?;
            self.encode_stages(family, |mut series, stats| {
                series.encode_counter::<NoLabelSet, f64, f64>(&read(stats), None)
            })?;
        }
        let family = out.encode_descriptor(
            "descant_batch_sequences",
            "The sequences in a batch",
            None,
            MetricType::Histogram,
        )?;
        self.encode_stages(family, encode_batch_widths)
    }
}

fn encode_gauge(mut series: MetricEncoder, value: usize) -> fmt::Result {
    series.encode_gauge(&(value as i64))
}

/// The buckets' upper bounds are the powers of two, and the last bucket has no bound.
fn encode_batch_widths(mut series: MetricEncoder, stats: &StageStats) -> fmt::Result {
    let counters = &stats.counters;
    let mut buckets = Vec::new();
    for (power, &count) in counters.batches_by_width.iter().enumerate() {
        let bound = if power + 1 < BATCH_WIDTHS {
            f64::from(1 << power)
        } else {
            f64::INFINITY
        };
        buckets.push((bound, count as u64));
    }
    series.encode_histogram::<NoLabelSet>(
        counters.sequences as f64,
        counters.batches as u64,
        &buckets,
        None,
    )
}

/// The process's resident memory, which only Linux reports in this way.
fn resident_bytes() -> Option<usize> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix("VmRSS:"))?;
    let kib: usize = line.split_whitespace().next()?.parse().ok()?;
    Some(kib << 10)
}
