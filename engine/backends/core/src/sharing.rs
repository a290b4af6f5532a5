//! One copy of each packed weight on a device, however many stages and models use it.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use plugin_api::Result;

/// `Form` says how a weight was packed. A weight lasts for as long as one of its users does.
pub struct SharedWeights<Form, Packed>(Mutex<Entries<Form, Packed>>);

struct Entries<Form, Packed> {
    by_identity: HashMap<(String, Form), Weak<Packed>>,
    all: Vec<Weak<Packed>>,
}

impl<Form, Packed> Default for SharedWeights<Form, Packed> {
    fn default() -> Self {
        Self(Mutex::new(Entries {
            by_identity: HashMap::new(),
            all: Vec::new(),
        }))
    }
}

impl<Form: Eq + Hash, Packed> SharedWeights<Form, Packed> {
    fn entries(&self) -> MutexGuard<'_, Entries<Form, Packed>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes a [`Weights::identity`](crate::Weights::identity).
    pub fn get_or_pack(
        &self,
        identity: Option<String>,
        form: Form,
        pack: impl FnOnce() -> Result<Packed>,
    ) -> Result<Arc<Packed>> {
        let key = identity.map(|identity| (identity, form));
        let find = |entries: &Entries<Form, Packed>| {
            key.as_ref()
                .and_then(|key| entries.by_identity.get(key)?.upgrade())
        };
        if let Some(packed) = find(&self.entries()) {
            return Ok(packed);
        }
        // Not under the lock: a computed weight packs others as it is made.
        let packed = Arc::new(pack()?);
        let mut entries = self.entries();
        if let Some(sooner) = find(&entries) {
            return Ok(sooner);
        }
        entries.all.retain(|packed| packed.strong_count() > 0);
        entries.all.push(Arc::downgrade(&packed));
        entries
            .by_identity
            .extend(key.map(|key| (key, Arc::downgrade(&packed))));
        Ok(packed)
    }

    pub fn bytes(&self, size: impl Fn(&Packed) -> usize) -> usize {
        self.entries()
            .all
            .iter()
            .filter_map(Weak::upgrade)
            .map(|packed| size(&packed))
            .sum()
    }
}
