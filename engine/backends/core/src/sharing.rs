//! One copy of each packed weight on a device, however many stages and models use it.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use plugin_api::Result;

/// A device's packed weights. `Form` says how a weight was packed. A weight lasts for as long as
/// one of its users does.
pub struct SharedWeights<Form, Packed>(Mutex<Entries<Form, Packed>>);

struct Entries<Form, Packed> {
    by_identity: HashMap<(String, Form), Weak<Packed>>,
    /// Includes the weights that have no identity, and so are never shared.
    all: Vec<Weak<Packed>>,
}

impl<Form: Eq + Hash, Packed> Entries<Form, Packed> {
    fn find(&self, key: Option<&(String, Form)>) -> Option<Arc<Packed>> {
        self.by_identity.get(key?)?.upgrade()
    }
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

    /// Returns the weight that has this [identity](crate::Weights::identity) and form, and calls
    /// `pack` if nobody holds such a weight.
    pub fn get_or_pack(
        &self,
        identity: Option<String>,
        form: Form,
        pack: impl FnOnce() -> Result<Packed>,
    ) -> Result<Arc<Packed>> {
        let key = identity.map(|identity| (identity, form));
        if let Some(packed) = self.entries().find(key.as_ref()) {
            return Ok(packed);
        }
        // The lock is not held here, since a computed weight packs other weights as it is made.
        let packed = Arc::new(pack()?);
        let mut entries = self.entries();
        if let Some(packed_meanwhile) = entries.find(key.as_ref()) {
            return Ok(packed_meanwhile);
        }
        entries.all.retain(|packed| packed.strong_count() > 0);
        entries.all.push(Arc::downgrade(&packed));
        if let Some(key) = key {
            entries.by_identity.insert(key, Arc::downgrade(&packed));
        }
        Ok(packed)
    }

    /// The sum of `size` over the weights that are still in use.
    pub fn bytes(&self, size: impl Fn(&Packed) -> usize) -> usize {
        self.entries()
            .all
            .iter()
            .filter_map(Weak::upgrade)
            .map(|packed| size(&packed))
            .sum()
    }
}
