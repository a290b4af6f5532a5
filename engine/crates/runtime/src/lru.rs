//! A cache that holds a budget of bytes, and drops what was used longest ago.

use indexmap::IndexMap;

pub struct Lru<T> {
    budget: usize,
    bytes: usize,
    /// With their sizes. The latest is last.
    entries: IndexMap<String, (T, usize)>,
}

impl<T> Lru<T> {
    /// However small the entries, a use stays cheap.
    const MAX_ENTRIES: usize = 4096;

    pub fn new(budget: usize) -> Self {
        Self {
            budget,
            bytes: 0,
            entries: IndexMap::new(),
        }
    }

    pub fn budget(&self) -> usize {
        self.budget
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.entries.values().map(|(value, _)| value)
    }

    pub fn get(&mut self, key: &str) -> Option<&T> {
        let (index, last) = (self.entries.get_index_of(key)?, self.entries.len() - 1);
        self.entries.move_index(index, last);
        Some(&self.entries[last].0)
    }

    /// Gives back what it no longer holds: the value itself, if that is beyond the whole budget.
    pub fn insert(&mut self, key: String, value: T, bytes: usize) -> Vec<T> {
        let bytes = bytes + key.len();
        if bytes > self.budget {
            return vec![value];
        }
        let mut dropped = Vec::from_iter(self.entries.shift_remove(&key));
        self.bytes = self.bytes + bytes - dropped.first().map_or(0, |(_, size)| *size);
        while self.bytes > self.budget || self.entries.len() >= Self::MAX_ENTRIES {
            let Some((_, oldest)) = self.entries.shift_remove_index(0) else {
                break;
            };
            self.bytes -= oldest.1;
            dropped.push(oldest);
        }
        self.entries.insert(key, (value, bytes));
        dropped.into_iter().map(|(value, _)| value).collect()
    }

    pub fn clear(&mut self) -> Vec<T> {
        self.bytes = 0;
        self.entries
            .drain(..)
            .map(|(_, (value, _))| value)
            .collect()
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
        assert_eq!(
            (cache.bytes(), cache.clear(), cache.bytes()),
            (18, vec![4, 5], 0)
        );
    }
}
