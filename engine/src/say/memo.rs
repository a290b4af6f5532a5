//! The segments of a long text that are done, kept beside the output so that an interrupted run can go on.
//!
//! Each is a file named by the hash of its words and settings, so a text may be edited between runs. It holds a line of
//! JSON, and then 16-bit samples.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use descant_narrator::Memo;
use descant_runtime::deploy::Deploy;
use plugin_api::{Error, Finish, Result};
use sha2::{Digest, Sha256};

const EXTENSION: &str = "segment";
const UNFINISHED: &str = ".unfinished-";

pub struct Takes {
    folder: PathBuf,
    /// What else the audio depends on.
    models: String,
}

impl Takes {
    pub fn beside(output: &Path, deploy: &Deploy) -> Self {
        let models = deploy
            .models
            .values()
            .map(|model| format!("{} {:?} {:?}\n", model.checkpoint, model.precision, model.options));
        let takes = Self { folder: output.with_added_extension("partial"), models: models.collect() };
        if takes.count() > 0 {
            eprintln!("resuming: {} has {} segments", takes.folder.display(), takes.count());
        }
        takes
    }

    fn files(&self) -> impl Iterator<Item = PathBuf> {
        fs::read_dir(&self.folder).into_iter().flatten().flatten().map(|entry| entry.path())
    }

    pub fn count(&self) -> usize {
        self.files().filter(|path| path.extension().is_some_and(|name| name == EXTENSION)).count()
    }

    /// Only its own files, in case the folder was there before.
    pub fn remove(&self) {
        let is_own = |name: &str| name.starts_with(UNFINISHED) || name.ends_with(EXTENSION);
        let own = self.files().filter(|path| path.file_name().and_then(|name| name.to_str()).is_some_and(is_own));
        own.for_each(|path| _ = fs::remove_file(path));
        let _ = fs::remove_dir(&self.folder);
    }

    fn path(&self, key: &str) -> PathBuf {
        let digest = Sha256::new().chain_update(&self.models).chain_update(key).finalize();
        self.folder.join(format!("{:032x}.{EXTENSION}", u128::from_be_bytes(std::array::from_fn(|at| digest[at]))))
    }
}

fn floats(pcm: &[u8]) -> Vec<f32> {
    pcm.as_chunks().0.iter().map(|&pair| f32::from(i16::from_le_bytes(pair)) / 32768.0).collect()
}

impl Memo for Takes {
    /// A damaged file is spoken again.
    fn get(&self, key: &str) -> Option<(Vec<f32>, Finish)> {
        let file = fs::read(self.path(key)).ok()?;
        let (head, pcm) = file.split_at(file.iter().position(|&byte| byte == b'\n')? + 1);
        let (finish, bytes): (Finish, usize) = serde_json::from_slice(head).ok()?;
        (pcm.len() == bytes).then(|| (floats(pcm), finish))
    }

    fn put(&self, key: &str, samples: &mut [f32], finish: Finish) -> Result<()> {
        let pcm = descant_sound::pcm16(samples);
        samples.copy_from_slice(&floats(&pcm));
        let write = || -> io::Result<()> {
            fs::create_dir_all(&self.folder)?;
            let mut file = tempfile::Builder::new().prefix(UNFINISHED).tempfile_in(&self.folder)?;
            file.write_all(&[&serde_json::to_vec(&(finish, pcm.len()))?[..], b"\n", &pcm].concat())?;
            file.as_file().sync_all()?;
            Ok(file.persist(self.path(key)).map(drop)?)
        };
        write().map_err(|error| Error::failed(format!("cannot write in {}: {error}", self.folder.display())))
    }
}
