//! The speaker encoder, an ECAPA-TDNN. The voices are fixed, so it runs once for each, at load, and
//! is not kept.

use plugin_api::layers::{Ecapa, TdnnLayer};
use plugin_api::{Blueprint, Scope, WeightId};

use crate::VOICES_FILE;
use crate::config::DitConfig;
use crate::voices::{Voice, Voices};

/// A row for each voice, and a last one for silence: the embedding of its mel, and then its vector.
pub fn table(
    model: &mut Blueprint,
    scope: &Scope,
    config: &DitConfig,
    voices: &Voices,
) -> WeightId {
    let ecapa = Ecapa {
        scope: scope.clone(),
        layers: TdnnLayer::from_lists(
            &config.enc_channels,
            &config.enc_kernel_sizes,
            &config.enc_dilations,
        ),
        res2net_scale: config.enc_res2net_scale,
        se_channels: config.enc_se_channels,
        attention_channels: config.enc_attention_channels,
        embedding_size: config.enc_dim,
    };
    let mut rows = Vec::new();
    for voice in &voices.0 {
        rows.push(row(model, &ecapa, config, voice, 1.0));
    }
    rows.push(row(model, &ecapa, config, &voices.0[0], 0.0));
    model.joined(&rows, 0)
}

/// One row of the table, from a voice's mel and vector multiplied by `gain`.
fn row(
    model: &mut Blueprint,
    ecapa: &Ecapa,
    config: &DitConfig,
    voice: &Voice,
    gain: f32,
) -> WeightId {
    let file = Scope::file(VOICES_FILE);
    let name = &voice.name;
    let mel_shape = [1, voice.mel_frames, config.mel_dim];
    let mel = model.stored(&file, &format!("{name}/ref_mel"), &mel_shape);
    let vector = model.stored(&file, &format!("{name}/cond"), &[1, config.enc_emb_dim]);
    model.computed(&[1, config.enc_dim + config.enc_emb_dim], |g| {
        let mel = g.constant(mel);
        let mel = g.affine(mel, gain, 0.0);
        let vector = g.constant(vector);
        let vector = g.affine(vector, gain, 0.0);
        let embedding = ecapa.apply(g, mel);
        g.concat(&[embedding, vector])
    })
}
