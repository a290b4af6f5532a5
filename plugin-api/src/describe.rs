//! What a plugin says about itself: before a checkpoint is known, and once one is loaded.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::blueprint::Blueprint;
pub use crate::fields::{Control, Field, FieldType, Fields};
pub use crate::offer::{Cloning, Offer, Profiles, Sex, Speaker};
use crate::published::PublishedModel;

/// What [`Model::describe`](crate::Model::describe) gives. It needs no checkpoint.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Description {
    /// What a deploy file's `plugin` key calls it.
    pub name: String,
    /// A checkpoint is of this family if any of these matches.
    pub signatures: Vec<Signature>,
    /// The weight files in a checkpoint, by the names that [`Scope::file`](crate::Scope::file)
    /// takes: safetensors, which may be sharded, torch pickles, or ONNX files, where `NODE.0` is
    /// the first initializer that a node reads. Only those that a model uses are fetched.
    pub weight_files: BTreeMap<String, String>,
    /// The name of every stage that `load` may declare. A deploy file's `stages` are checked
    /// against them.
    pub stages: Vec<String>,
    /// The keys of `[models.X.options]`.
    pub options: Vec<Field>,
    /// What a request may hold beyond the fields of [`Request`](crate::Request).
    pub request_fields: Vec<Field>,
    /// A small program for each custom op and each way in which it is used, with which the host
    /// tests the op's kernels. Each takes one input of floats with
    /// [`Extent::Steps`](crate::op::Extent::Steps). That input and the stored weights are seeded
    /// noise.
    pub examples: Blueprint,
    /// The family's checkpoints on the hub, the usual choice first.
    pub published: Vec<PublishedModel>,
}

/// A voice with weights of its own. The host loads it as a model, under the name of the one that
/// lists it.
///
/// All of a model's separate voices must declare the same stages and ports.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SeparateVoice {
    /// What a request's `voice` calls it. `NAME:SPEAKER` asks for one of its `speakers`.
    pub name: String,
    /// They override the deployment's options when [`Model::load`](crate::Model::load) is called
    /// for this voice.
    pub options: Fields,
    /// What its [`Offer::voices`] will be.
    pub speakers: Vec<String>,
    /// What its [`Offer::languages`] will be.
    pub languages: Vec<String>,
    /// What its [`Offer::sample_rate`] will be. `None` if its files cannot be read: the voice is
    /// then left out of lists, and a request for it gets the error of loading it.
    pub sample_rate: Option<u32>,
    /// `None` if it is not known, or if the voice has speakers of both.
    pub sex: Option<Sex>,
}

/// A file that only this family's checkpoints have, or a string in a JSON file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Signature {
    /// Its path in the checkpoint. `*.onnx.json` stands for any file of a local folder whose name
    /// ends so.
    pub file: String,
    /// A JSON pointer, and the string that it must lead to.
    pub holds: Option<(String, String)>,
}
