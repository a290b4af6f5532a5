//! A cache that holds a budget of bytes, and drops what was used longest ago.

use indexmap::IndexMap;

/// However small the entries are, their number is bounded so that a lookup stays cheap.
const MAX_ENTRIES: usize = 4096;

/// A least-recently-used cache whose entries have sizes.
pub struct Lru<T> {
    budget: usize,
    bytes: usize,
    /// The entry that was used last is at the end.
    entries: IndexMap<String, Entry<T>>,
}

struct Entry<T> {
    value: T,
    bytes: usize,
}

impl<T> Lru<T> {
    /// An empty cache that will hold at most `budget` bytes.
    pub fn new(budget: usize) -> Self {
        Self {
            budget,
            bytes: 0,
            entries: IndexMap::new(),
        }
    }

    /// The most bytes that the cache holds.
    pub fn budget(&self) -> usize {
        self.budget
    }

    /// The size of all the entries, with their keys.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Every value, from the least recently used. This does not count as a use.
    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.entries.values().map(|entry| &entry.value)
    }

    /// Looks up a value, and marks it as the most recently used.
    pub fn get(&mut self, key: &str) -> Option<&T> {
        let index = self.entries.get_index_of(key)?;
        let last = self.entries.len() - 1;
        self.entries.move_index(index, last);
        Some(&self.entries[last].value)
    }

    /// Adds a value of this size, and returns the values that were replaced or evicted for it. A
    /// value that is larger than the whole budget is itself returned.
    pub fn insert(&mut self, key: String, value: T, bytes: usize) -> Vec<T> {
        let bytes = bytes + key.len();
        if bytes > self.budget {
            return vec![value];
        }
        let mut evicted = Vec::new();
        if let Some(replaced) = self.entries.shift_remove(&key) {
            self.bytes -= replaced.bytes;
            evicted.push(replaced.value);
        }
        self.bytes += bytes;
        while self.bytes > self.budget || self.entries.len() >= MAX_ENTRIES {
            let Some((_, oldest)) = self.entries.shift_remove_index(0) else {
                break;
            };
            self.bytes -= oldest.bytes;
            evicted.push(oldest.value);
        }
        self.entries.insert(key, Entry { value, bytes });
        evicted
    }

    /// Empties the cache, and returns its values.
    pub fn clear(&mut self) -> Vec<T> {
        self.bytes = 0;
        let entries = self.entries.drain(..);
        entries.map(|(_, entry)| entry.value).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_drops_what_was_used_longest_ago_and_nothing_for_what_cannot_fit() {
        let mut cache = Lru::new(30);
        for (key, value) in [("a", 1), ("b", 2), ("c", 3)] {
            assert!(cache.insert(key.into(), value, 9).is_empty());
        }
        assert_eq!(cache.get("a"), Some(&1));
        assert_eq!(cache.insert("d".into(), 4, 30), [4]);
        assert_eq!(cache.insert("d".into(), 4, 14), [2, 3]);
        assert_eq!(cache.insert("a".into(), 5, 2), [1]);
        assert_eq!(cache.bytes(), 18);
        assert_eq!(cache.clear(), [4, 5]);
        assert_eq!(cache.bytes(), 0);
    }
}
