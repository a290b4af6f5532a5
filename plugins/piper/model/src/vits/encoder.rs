//! The text encoder: a transformer over phoneme ids, which gives each one's prior distribution.

use plugin_api::op::{Norm, Op, RelativeAttention, Unary};
use plugin_api::{Graph, Result, Value, WeightId, require};

use super::conv::Conv;
use super::file::Reader;

/// The weights of the module `enc_p`.
pub struct TextEncoder {
    embedding: WeightId,
    /// The rows of the embedding.
    pub symbols: usize,
    layers: Vec<Layer>,
    to_means: Conv,
    to_log_deviations: Conv,
}

/// What the encoder makes of a sentence. Each value has a row for each id.
pub struct Encoded {
    /// The last layer's output, which the duration predictor reads.
    pub hidden: Value,
    /// The means of the prior.
    pub means: Value,
    /// The standard deviations of the prior.
    pub deviations: Value,
}

struct Layer {
    /// The queries, the keys and the values.
    projections: [Conv; 3],
    attention: RelativeAttention,
    output: Conv,
    attention_norm: Norm,
    up_projection: Conv,
    down_projection: Conv,
    feed_forward_norm: Norm,
}

impl TextEncoder {
    /// Declares the weights, and counts the layers from the file.
    pub fn read(reader: &mut Reader) -> Result<Self> {
        // With one speaker, the exporter gives the unused name of the speaker's input to the first
        // weight.
        let name = if reader.has("enc_p.emb.weight") {
            "enc_p.emb.weight"
        } else {
            "sid"
        };
        let (embedding, [symbols, _]) = reader.weight(name)?;
        let count = reader.count(|index| format!("enc_p.encoder.attn_layers.{index}.conv_q.bias"));
        let layers = (0..count)
            .map(|index| Layer::read(reader, index))
            .collect::<Result<_>>()?;
        let [to_means, to_log_deviations] = reader.conv("enc_p.proj")?.halves(reader.blueprint);
        Ok(Self {
            embedding,
            symbols,
            layers,
            to_means,
            to_log_deviations,
        })
    }

    /// The channels of the prior, and so of each frame.
    pub fn latent_width(&self) -> usize {
        self.to_means.outputs
    }

    /// Encodes a whole sentence of phoneme ids.
    pub fn apply(&self, g: &mut Graph, ids: Value) -> Encoded {
        let embedded = g.gather(&[self.embedding], ids);
        let scale = (g.channels(embedded) as f32).sqrt();
        let mut hidden = g.affine(embedded, scale, 0.0);
        for layer in &self.layers {
            hidden = layer.apply(g, hidden);
        }
        let means = self.to_means.apply(g, hidden);
        let log_deviations = self.to_log_deviations.apply(g, hidden);
        Encoded {
            hidden,
            means,
            deviations: g.unary(Unary::Exp, log_deviations),
        }
    }
}

impl Layer {
    fn read(reader: &mut Reader, index: usize) -> Result<Self> {
        let attention = format!("enc_p.encoder.attn_layers.{index}");
        let feed_forward = format!("enc_p.encoder.ffn_layers.{index}");
        let (keys, head_size) = relative_table(reader, &format!("{attention}.emb_rel_k"))?;
        let (values, _) = relative_table(reader, &format!("{attention}.emb_rel_v"))?;
        Ok(Self {
            projections: [
                reader.conv(&format!("{attention}.conv_q"))?,
                reader.conv(&format!("{attention}.conv_k"))?,
                reader.conv(&format!("{attention}.conv_v"))?,
            ],
            attention: RelativeAttention {
                head_size,
                scale: (head_size as f32).sqrt().recip(),
                keys,
                values,
            },
            output: reader.conv(&format!("{attention}.conv_o"))?,
            attention_norm: reader.layer_norm(&format!("enc_p.encoder.norm_layers_1.{index}"))?,
            up_projection: reader.conv_after_padding(&format!("{feed_forward}.conv_1"))?,
            down_projection: reader.conv_after_padding(&format!("{feed_forward}.conv_2"))?,
            feed_forward_norm: reader
                .layer_norm(&format!("enc_p.encoder.norm_layers_2.{index}"))?,
        })
    }

    fn apply(&self, g: &mut Graph, x: Value) -> Value {
        let projected = self.projections.map(|projection| projection.apply(g, x));
        let y = g.op(Op::RelativeAttention(self.attention), &projected);
        let y = self.output.apply(g, y);
        let x = g.add(x, y);
        let x = g.op(Op::Norm(self.attention_norm), &[x]);

        let y = self.up_projection.apply(g, x);
        let y = g.unary(Unary::LeakyRelu(0.0), y);
        let y = self.down_projection.apply(g, y);
        let x = g.add(x, y);
        g.op(Op::Norm(self.feed_forward_norm), &[x])
    }
}

/// A table of relative positions that all heads share, and the size of a head.
fn relative_table(reader: &mut Reader, name: &str) -> Result<(WeightId, usize)> {
    let (table, [heads, rows, head_size]) = reader.weight(name)?;
    require!(heads == 1, "each head has its own {name}");
    let table = reader.blueprint.reshaped(table, &[rows, head_size]);
    Ok((table, head_size))
}
