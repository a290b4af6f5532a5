//! [`Op::Sample`](plugin_api::op::Op::Sample) on the host.

use plugin_api::{Result, Sampling, require};

/// Picks an id from [`distribution`], given a uniform `draw` from 0 to 1.
pub fn sample(
    logits: &[f32],
    settings: Sampling,
    draw: f32,
    penalised: &[i32],
    forbidden: &[i32],
) -> Result<i32> {
    let candidates = distribution(logits, settings, penalised, forbidden)?;
    let mut mass = 0.0;
    for &(id, probability) in &candidates {
        mass += probability;
        if mass > f64::from(draw) {
            return Ok(id);
        }
    }
    // Rounding has left the total just below the draw.
    let (least_likely, _) = candidates[candidates.len() - 1];
    Ok(least_likely)
}

/// The ids that can be drawn, with their probabilities: the likeliest first, and ties in order of
/// id. The list is never empty.
///
/// `forbidden` holds pairs: the start and the end of each range of ids.
pub fn distribution(
    logits: &[f32],
    settings: Sampling,
    penalised: &[i32],
    forbidden: &[i32],
) -> Result<Vec<(i32, f64)>> {
    // A fold with no early exit is vectorised, which `all` is not.
    let all_finite = logits
        .iter()
        .fold(true, |all, logit| all & logit.is_finite());
    require!(
        all_finite,
        "the model gave a logit that is not finite; its weights may be damaged"
    );
    let mut scores = penalise(logits, penalised, settings.repetition_penalty);
    forbid(&mut scores, forbidden);

    let is_greedy = settings.temperature <= 0.0;
    let candidates = top_k(&scores, if is_greedy { 1 } else { settings.top_k });
    require!(!candidates.is_empty(), "every id is forbidden");
    let (best_id, best_score) = candidates[0];
    if is_greedy {
        return Ok(vec![(best_id, 1.0)]);
    }

    let temperature = f64::from(settings.temperature);
    let mut weights = Vec::with_capacity(candidates.len());
    for (id, score) in candidates {
        let below_best = f64::from(score) - f64::from(best_score);
        weights.push((id, (below_best / temperature).exp()));
    }
    Ok(top_p(weights, settings.top_p))
}

/// Applies the repetition penalty. An id that is listed twice is penalised once.
fn penalise(logits: &[f32], ids: &[i32], penalty: f32) -> Vec<f32> {
    let mut scores = logits.to_vec();
    for &id in ids {
        if let Ok(id) = usize::try_from(id)
            && let Some(&logit) = logits.get(id)
        {
            scores[id] = if logit > 0.0 {
                logit / penalty
            } else {
                logit * penalty
            };
        }
    }
    scores
}

fn forbid(scores: &mut [f32], ranges: &[i32]) {
    for range in ranges.chunks_exact(2) {
        let start = (range[0].max(0) as usize).min(scores.len());
        let end = (range[1].max(0) as usize).clamp(start, scores.len());
        scores[start..end].fill(f32::NEG_INFINITY);
    }
}

/// The ids and scores of the `k` best and of any that tie with them, the best first. Forbidden ids
/// are left out. A `k` of 0 is no limit.
fn top_k(scores: &[f32], k: usize) -> Vec<(i32, f32)> {
    let floor = kth_largest(scores, k).max(f32::MIN);
    let mut kept = Vec::new();
    for (id, &score) in scores.iter().enumerate() {
        if score >= floor {
            kept.push((id as i32, score));
        }
    }
    kept.sort_by(|(_, a), (_, b)| b.total_cmp(a));
    kept
}

/// Minus infinity if `k` is 0 or keeps everything.
fn kth_largest(scores: &[f32], k: usize) -> f32 {
    if k == 0 || k >= scores.len() {
        return f32::NEG_INFINITY;
    }
    let mut scores = scores.to_vec();
    let (_, kth, _) = scores.select_nth_unstable_by(k - 1, |a, b| b.total_cmp(a));
    *kth
}

/// Keeps the shortest prefix that has the share `p` of all the weight, and scales its sum to 1.
fn top_p(mut weights: Vec<(i32, f64)>, p: f32) -> Vec<(i32, f64)> {
    let total: f64 = weights.iter().map(|(_, weight)| weight).sum();
    let wanted = f64::from(p) * total;
    let mut mass = 0.0;
    let mut kept = 0;
    for (_, weight) in &weights {
        mass += weight;
        kept += 1;
        if mass >= wanted {
            break;
        }
    }
    weights.truncate(kept);
    for (_, weight) in &mut weights {
        *weight /= mass;
    }
    weights
}
