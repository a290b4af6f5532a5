//! The figures that the engine keeps itself, read at each scrape.

use std::fmt;

use descant_runtime::{BATCH_WIDTHS, StageStats};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;

use crate::app::App;

#[derive(Debug)]
pub struct Gauges {
    server: Vec<(&'static str, &'static str, usize)>,
    /// Each model's stages.
    models: Vec<(String, Vec<(String, StageStats)>)>,
    capacities: Vec<(String, usize)>,
}

type Figure<T> = (&'static str, &'static str, fn(&StageStats) -> T);

/// Of the stage that has the most.
const OF_MODELS: [Figure<usize>; 2] = [
    ("running", "Requests that have a place", |stats| {
        stats.gauges.running
    }),
    ("waiting", "Requests that wait for a place", |stats| {
        stats.gauges.waiting
    }),
];

const STAGE_GAUGES: [Figure<usize>; 4] = [
    (
        "descant_lanes_in_use",
        "Sequences whose state requests hold",
        |stats| stats.gauges.lanes,
    ),
    (
        "descant_pages_in_use",
        "Pages of KV caches, with those of cached voices",
        |stats| stats.gauges.pages,
    ),
    (
        "descant_cache_bytes",
        "What is cached of voices and prompts",
        |stats| stats.gauges.cached_bytes,
    ),
    (
        "descant_reserved_bytes",
        "What requests have reserved for their lanes",
        |stats| stats.gauges.reserved_bytes,
    ),
];

const STAGE_COUNTERS: [Figure<f64>; 3] = [
    (
        "descant_stage_busy_seconds",
        "The time in a stage's calls",
        |stats| stats.counters.busy.as_secs_f64(),
    ),
    (
        "descant_cache_hits",
        "Voices and prompts that were found in the cache",
        |stats| stats.counters.cache_hits as f64,
    ),
    (
        "descant_cache_misses",
        "Voices and prompts that had to be computed",
        |stats| stats.counters.cache_misses as f64,
    ),
];

impl Gauges {
    pub fn read(app: &App) -> Self {
        let mut server = vec![
            (
                "descant_ready",
                "1 if it takes requests",
                usize::from(app.unreadiness().is_none()),
            ),
            (
                "descant_connections",
                "Open connections",
                app.connections.total(),
            ),
            (
                "descant_buffer_bytes",
                "Bodies and whole replies in memory",
                app.buffered.total(),
            ),
        ];
        server.extend(
            resident_bytes()
                .map(|bytes| ("process_resident_memory_bytes", "Resident memory", bytes)),
        );
        let engine = app.engine().ok();
        let models = engine.iter().flat_map(|engine| engine.loaded_models());
        let models = models.map(|model| {
            (
                model.name.clone(),
                model.stats().map(|(name, it)| (name.into(), it)).collect(),
            )
        });
        let capacities = engine.iter().flat_map(|engine| engine.models());
        let capacities =
            capacities.filter_map(|model| Some((model.name.clone(), model.max_streams()?)));
        Self {
            server,
            models: models.collect(),
            capacities: capacities.collect(),
        }
    }

    fn each_stage(
        &self,
        mut out: MetricEncoder,
        write: impl Fn(MetricEncoder, &StageStats) -> fmt::Result,
    ) -> fmt::Result {
        let mut stages = self
            .models
            .iter()
            .flat_map(|(model, stages)| stages.iter().map(move |stage| (model, stage)));
        stages.try_for_each(|(model, (stage, stats))| {
            write(
                out.encode_family(&[("model", &**model), ("stage", stage)])?,
                stats,
            )
        })
    }
}

impl Collector for Gauges {
    fn encode(&self, mut out: DescriptorEncoder) -> fmt::Result {
        let gauge = |mut out: MetricEncoder, value: usize| out.encode_gauge(&(value as i64));
        for &(name, help, value) in &self.server {
            gauge(
                out.encode_descriptor(name, help, None, MetricType::Gauge)?,
                value,
            )?;
        }
        let mut family = out.encode_descriptor(
            "descant_max_streams",
            "With real-time admission",
            None,
            MetricType::Gauge,
        )?;
        self.capacities.iter().try_for_each(|(model, most)| {
            gauge(family.encode_family(&[("model", &**model)])?, *most)
        })?;
        // The last is what Kubernetes' inference gateways read.
        for (prefix, label) in [
            ("descant_", "model"),
            ("vllm_omni:num_", "model_name"),
            ("vllm:num_", "model_name"),
        ] {
            for (state, help, figure) in OF_MODELS {
                let name = format!("{prefix}requests_{state}");
                let mut family = out.encode_descriptor(&name, help, None, MetricType::Gauge)?;
                for (model, stages) in &self.models {
                    let most = stages
                        .iter()
                        .map(|(_, stats)| figure(stats))
                        .max()
                        .unwrap_or(0);
                    gauge(family.encode_family(&[(label, &**model)])?, most)?;
                }
            }
        }
        for (name, help, figure) in STAGE_GAUGES {
            self.each_stage(
                out.encode_descriptor(name, help, None, MetricType::Gauge)?,
                |out, stats| gauge(out, figure(stats)),
            )?;
        }
        for (name, help, figure) in STAGE_COUNTERS {
            let family = out.encode_descriptor(name, help, None, MetricType::Counter)?;
            self.each_stage(family, |mut out, stats| {
                out.encode_counter::<NoLabelSet, f64, f64>(&figure(stats), None)
            })?;
        }
        let family = out.encode_descriptor(
            "descant_batch_sequences",
            "The sequences in a batch",
            None,
            MetricType::Histogram,
        )?;
        self.each_stage(family, |mut out, stats| {
            let bound = |power: usize| {
                if power + 1 < BATCH_WIDTHS {
                    f64::from(1 << power)
                } else {
                    f64::INFINITY
                }
            };
            let buckets = Vec::from_iter(
                (0..)
                    .map(bound)
                    .zip(stats.counters.batches_by_width.map(|count| count as u64)),
            );
            out.encode_histogram::<NoLabelSet>(
                stats.counters.sequences as f64,
                stats.counters.batches as u64,
                &buckets,
                None,
            )
        })
    }
}

fn resident_bytes() -> Option<usize> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kib = status.lines().find_map(|line| {
        line.strip_prefix("VmRSS:")?
            .split_whitespace()
            .next()?
            .parse::<usize>()
            .ok()
    });
    kib.map(|kib| kib << 10)
}
