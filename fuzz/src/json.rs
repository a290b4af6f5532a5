//! Mutates JSON one value at a time, since mutating its bytes seldom gets past the parser.

use plugin_api::random::Stream;
use serde_json::Value;

/// The largest values of `u64`, `i64`, `u32` and `i32`.
const INTEGER_LIMITS: [u64; 4] = [u64::MAX, i64::MAX as u64, u32::MAX as u64, i32::MAX as u64];

/// Changes one value, which `seed` chooses. `None` if the bytes are not JSON.
pub fn mutate(bytes: &[u8], seed: u32) -> Option<Vec<u8>> {
    let mut root: Value = serde_json::from_slice(bytes).ok()?;
    let mut random = Random::new(seed);

    let mut locations = Vec::new();
    list_locations(&root, String::new(), "", &mut locations);
    let target = random.choose(&locations);
    // A value from under a key of the same name is likely to have the right type.
    let similar: Vec<&Location> = locations
        .iter()
        .filter(|location| location.key == target.key)
        .collect();
    let replacement = root.pointer(&random.choose(&similar).pointer)?.clone();

    let value = root.pointer_mut(&target.pointer)?;
    match (&mut *value, random.below(5)) {
        (Value::Number(_) | Value::Null, 0 | 1) => *value = random.below(9).into(),
        (Value::Number(_), 2) => *value = (1u64 << random.below(64)).into(),
        (Value::Number(_), 3) => *value = (*random.choose(&INTEGER_LIMITS)).into(),
        (Value::Bool(flag), _) => *flag = !*flag,
        (Value::Array(items), 0 | 1) if !items.is_empty() => {
            items.remove(random.below(items.len()));
        }
        (Value::Array(items), 2 | 3) if !items.is_empty() => {
            let copy = random.choose(items).clone();
            items.push(copy);
        }
        _ => *value = replacement,
    }
    serde_json::to_vec(&root).ok()
}

/// Where one value is in a document.
struct Location {
    /// The value's JSON pointer.
    pointer: String,
    /// The nearest key above the value, with `[]` for each array in between.
    key: String,
}

/// Appends the locations of `value` and of everything inside it.
fn list_locations(value: &Value, pointer: String, key: &str, locations: &mut Vec<Location>) {
    match value {
        Value::Array(items) => {
            let item_key = format!("{key}[]");
            for (index, item) in items.iter().enumerate() {
                list_locations(item, format!("{pointer}/{index}"), &item_key, locations);
            }
        }
        Value::Object(fields) => {
            for (name, field) in fields {
                list_locations(field, format!("{pointer}/{name}"), name, locations);
            }
        }
        _ => {}
    }
    locations.push(Location {
        pointer,
        key: key.into(),
    });
}

/// Random choices that depend only on a seed.
struct Random {
    stream: Stream,
    draws: usize,
}

impl Random {
    fn new(seed: u32) -> Self {
        Self {
            stream: Stream::named(&seed.to_string()),
            draws: 0,
        }
    }

    fn below(&mut self, limit: usize) -> usize {
        let uniform = self.stream.uniform(self.draws);
        self.draws += 1;
        (uniform * limit as f32) as usize
    }

    fn choose<'a, T>(&mut self, items: &'a [T]) -> &'a T {
        &items[self.below(items.len())]
    }
}
