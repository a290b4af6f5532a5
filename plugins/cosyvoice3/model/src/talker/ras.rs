//! Repetition-aware sampling, as a custom op. Each row draws from its nucleus, and if the pick is a
//! recent one, draws again from all the other ids.

use plugin_api::blueprint::Traits;
use plugin_api::kernel::{Kernel, Shader};
use plugin_api::op::{Axis, Extent, Op, Reduction, Unary};
use plugin_api::operands::Operand;
use plugin_api::{Blueprint, Graph, Kind, Result, Rows, StageId, Value, WeightFormat, require};

pub const NAME: &str = "repetition_aware_sample";

/// The settings of one step. The kernels read the fields in this order.
#[derive(Clone, Copy)]
pub struct Settings {
    /// At 0, both draws are the arg max.
    pub temperature: f32,
    /// 0 is no limit.
    pub top_k: usize,
    /// A share of the whole distribution, not of what top-k leaves.
    pub top_p: f32,
    /// The ids from here on are masked.
    pub allowed: usize,
    /// A pick that is among the recent ids this often is rejected.
    pub repeats: usize,
    /// Two uniform random numbers. The first runs over the nucleus from the likeliest id down, and
    /// the second over the ids in order.
    pub draws: [f32; 2],
}

impl Settings {
    pub const CHANNELS: usize = 7;

    fn to_row(self) -> Vec<f32> {
        vec![
            self.temperature,
            self.top_k as f32,
            self.top_p,
            self.allowed as f32,
            self.repeats as f32,
            self.draws[0],
            self.draws[1],
        ]
    }

    fn from_row(row: &[f32]) -> Self {
        Self {
            temperature: row[0],
            top_k: row[1] as usize,
            top_p: row[2],
            allowed: row[3] as usize,
            repeats: row[4] as usize,
            draws: [row[5], row[6]],
        }
    }
}

impl Operand for Settings {
    fn into_rows(self, _: usize) -> Rows {
        Rows::floats(Self::CHANNELS, self.to_row())
    }

    fn from_rows(rows: Rows) -> Result<Self> {
        let row = rows.as_floats()?;
        require!(
            row.len() == Self::CHANNELS,
            "expected one row of sampling settings"
        );
        Ok(Self::from_row(row))
    }
}

/// `settings` and `recent` have a row for each row of `logits`.
pub fn sample(g: &mut Graph, logits: Value, settings: Value, recent: Value) -> Value {
    let ids = g.channels(logits);
    let pick = g.function(NAME, &[logits, settings, recent], Kind::Ids, 1);
    let threads = if ids > 256 { 256 } else { 32 };
    let shader = |source: &str| {
        Some(Shader {
            source: source.into(),
            threads,
            tile_rows: 1,
            tile_channels: 1,
        })
    };
    let kernel = Kernel {
        cuda: shader(include_str!("ras.cu")),
        wgsl: shader(include_str!("ras.wgsl")),
        inputs: ["logits", "settings", "recent"].map(String::from).into(),
        constants: vec![
            ("IDS".into(), ids as i32),
            ("RECENT".into(), g.channels(recent) as i32),
        ],
        // The nucleus: each id, and the mass up to it.
        scratch: 2 * ids,
        ..Kernel::default()
    };
    g.with_kernel(pick, kernel)
}

/// The op on the CPU.
pub fn function(logits: &Rows, settings: &Rows, recent: &Rows) -> Result<Rows> {
    // A fold with no early exit, so that the check is vectorised.
    let all_finite = logits
        .as_floats()?
        .iter()
        .fold(true, |all, logit| all & logit.is_finite());
    require!(
        all_finite,
        "the model gave a logit that is not finite; its weights may be damaged"
    );
    let logit_rows = logits.as_floats()?.chunks(logits.channels);
    let setting_rows = settings.as_floats()?.chunks(Settings::CHANNELS);
    let recent_rows = recent.as_ids()?.chunks(recent.channels);
    let mut picks = Vec::new();
    for ((logits, settings), recent) in logit_rows.zip(setting_rows).zip(recent_rows) {
        picks.push(pick(logits, Settings::from_row(settings), recent) as i32);
    }
    Ok(Rows::ids(1, picks))
}

fn pick(logits: &[f32], settings: Settings, recent: &[i32]) -> usize {
    let logits = &logits[..settings.allowed.clamp(2, logits.len())];
    let first = draw(nucleus(logits, settings), settings.draws[0]);
    if recent.iter().filter(|&&id| id == first as i32).count() < settings.repeats {
        return first;
    }
    let others = (0..logits.len()).filter(|&id| id != first);
    draw(
        weights(logits, others.collect(), settings.temperature),
        settings.draws[1],
    )
}

/// The likeliest first, and of equals the lowest id. A zero's sign does not count.
fn by_rank(logits: &[f32], a: usize, b: usize) -> std::cmp::Ordering {
    (logits[b] + 0.0)
        .total_cmp(&(logits[a] + 0.0))
        .then(a.cmp(&b))
}

/// Each id with its unnormalised probability. At temperature 0, only the best id is left.
fn weights(logits: &[f32], ids: Vec<usize>, temperature: f32) -> Vec<(usize, f64)> {
    let best = ids
        .iter()
        .copied()
        .min_by(|&a, &b| by_rank(logits, a, b))
        .unwrap_or(0);
    if temperature <= 0.0 {
        return vec![(best, 1.0)];
    }
    ids.into_iter()
        .map(|id| (id, ((logits[id] - logits[best]) / temperature).exp().into()))
        .collect()
}

/// The ids that top-k and top-p leave, the likeliest first, with their weights.
fn nucleus(logits: &[f32], settings: Settings) -> Vec<(usize, f64)> {
    let mut kept = weights(logits, (0..logits.len()).collect(), settings.temperature);
    let goal = f64::from(settings.top_p) * kept.iter().map(|(_, weight)| weight).sum::<f64>();
    if (1..kept.len()).contains(&settings.top_k) {
        kept.select_nth_unstable_by(settings.top_k, |a, b| by_rank(logits, a.0, b.0));
        kept.truncate(settings.top_k);
    }
    kept.sort_unstable_by(|a, b| by_rank(logits, a.0, b.0));
    let last = running_sums(&kept).position(|mass| mass >= goal);
    if let Some(last) = last {
        kept.truncate(last + 1);
    }
    kept
}

fn running_sums(weights: &[(usize, f64)]) -> impl Iterator<Item = f64> {
    weights.iter().scan(0.0, |mass, (_, weight)| {
        *mass += weight;
        Some(*mass)
    })
}

fn draw(weights: Vec<(usize, f64)>, fraction: f32) -> usize {
    let goal = f64::from(fraction) * running_sums(&weights).last().unwrap_or(0.0);
    let index = running_sums(&weights).position(|mass| mass > goal);
    let (id, _) = weights[index.unwrap_or(weights.len() - 1)];
    id
}

/// Adds the programs on which the host compares the op's kernels with [`function`].
pub fn examples(model: &mut Blueprint, stage: StageId) {
    let usual = Settings {
        temperature: 0.4,
        top_k: 6,
        top_p: 0.6,
        allowed: 45,
        repeats: 1,
        draws: [0.0; 2],
    };
    let greedy = Settings {
        temperature: 0.0,
        allowed: 500,
        ..usual
    };
    let no_top_k = Settings {
        temperature: 0.2,
        top_k: 0,
        allowed: 700,
        ..usual
    };
    let traits = Traits {
        lowest_format: WeightFormat::F32,
        sliceable: true,
        batch_rows: 1,
    };
    for (name, ids, settings) in [
        ("repetition-aware sampling", 50, usual),
        ("repetition-aware sampling, greedy", 700, greedy),
        ("repetition-aware sampling, no top-k", 700, no_top_k),
    ] {
        model.program(stage, name, traits, |g| vec![example(g, ids, settings)]);
    }
}

fn example(g: &mut Graph, ids: usize, settings: Settings) -> Value {
    const DRAWS: usize = 2;
    let mut x = g.input(Kind::Floats, ids + DRAWS, Extent::Steps);
    // Each sequence's last row is enough where the rows are long.
    if ids > 256 {
        x = g.last_row(x);
    }
    let logits = g.slice(x, 0..ids);
    let noise = g.slice(x, ids..ids + DRAWS);
    let mut fixed = settings.to_row();
    fixed.truncate(Settings::CHANNELS - DRAWS);
    let fixed = g.model.literal(fixed);
    let draws = g.unary(Unary::Sigmoid, noise);
    let fixed = g.constant(fixed);
    // A concat repeats only its later inputs, so the draws also come first, and are then cut off.
    let joined = g.concat(&[draws, fixed, draws]);
    let settings = g.slice(joined, DRAWS..DRAWS + Settings::CHANNELS);
    let mut recent = Vec::new();
    for end in [ids / 3, 2 * ids / 3] {
        let first_logits = g.slice(logits, 0..end);
        let arg_max = Op::Reduce {
            how: Reduction::ArgMax,
            over: Axis::Channels,
        };
        recent.push(g.op(arg_max, &[first_logits]));
    }
    let recent = g.concat(&recent);
    sample(g, logits, settings, recent)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(serde::Deserialize)]
    struct Vector {
        about: String,
        top_p: f32,
        top_k: usize,
        win_size: usize,
        tau_r: f64,
        logits: Vec<f32>,
        history: Vec<i32>,
        draws: [f32; 2],
        nucleus: Vec<usize>,
        token: i32,
    }

    #[test]
    fn the_talker_picks_what_the_publishers_sampler_picked() {
        let file = include_str!("../../../../../tests/fixtures/cosyvoice3/vectors/sampler.json");
        let vectors = serde_json::from_str::<serde_json::Value>(file).unwrap()["vectors"].take();
        let vectors: Vec<Vector> = serde_json::from_value(vectors).unwrap();
        assert!(vectors.len() > 5);
        for Vector {
            about,
            top_p,
            top_k,
            win_size,
            tau_r,
            logits,
            history,
            draws,
            nucleus: kept,
            token,
        } in vectors
        {
            let sampling = serde_json::json!({
                "top_p": top_p, "top_k": top_k, "win_size": win_size, "tau_r": tau_r,
            });
            let config =
                serde_json::json!({"speech_token_size": logits.len(), "sampling": sampling});
            let sampler = super::super::Sampler::new(
                &serde_json::from_value(config).unwrap(),
                &Default::default(),
            );
            let inputs = sampler.inputs(&Default::default(), &history, false, draws);
            let inputs = inputs.ras.unwrap();
            let ids: Vec<_> = nucleus(&logits, inputs.settings)
                .into_iter()
                .map(|(id, _)| id)
                .collect();
            assert_eq!(ids, kept, "{about}");
            let logits = Rows::floats(logits.len(), logits);
            let settings = inputs.settings.into_rows(Settings::CHANNELS);
            let recent = Rows::ids(win_size, inputs.recent);
            let picked = function(&logits, &settings, &recent).unwrap();
            assert_eq!(picked, Rows::ids(1, vec![token]), "{about}");
        }
    }
}
