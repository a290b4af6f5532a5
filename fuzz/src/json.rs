//! Changes JSON one value at a time. Changing its bytes seldom gets past the syntax.

use plugin_api::random::Stream;
use serde_json::Value;

/// `None` if the bytes are not JSON.
pub fn mutate(bytes: &[u8], seed: u32) -> Option<Vec<u8>> {
    let mut root: Value = serde_json::from_slice(bytes).ok()?;
    let stream = Stream::named(&seed.to_string());
    let mut draws = (0..).map(|index| stream.uniform(index));
    let mut below = |limit: usize| (draws.next().unwrap() * limit as f32) as usize;

    let mut places = Vec::new();
    list(&root, String::new(), "", &mut places);
    let (pointer, key) = &places[below(places.len())];
    let alike: Vec<_> = places.iter().filter(|(_, other)| other == key).collect();
    let other = root.pointer(&alike[below(alike.len())].0)?.clone();
    let value = root.pointer_mut(pointer)?;
    match (&mut *value, below(5)) {
        (Value::Number(_) | Value::Null, 0 | 1) => *value = below(9).into(),
        (Value::Number(_), 2) => *value = (1u64 << below(64)).into(),
        (Value::Number(_), 3) => *value = (u64::MAX >> [0, 1, 32, 33][below(4)]).into(),
        (Value::Bool(flag), _) => *flag = !*flag,
        (Value::Array(items), 0 | 1) if !items.is_empty() => _ = items.remove(below(items.len())),
        (Value::Array(items), 2 | 3) if !items.is_empty() => {
            items.push(items[below(items.len())].clone())
        }
        _ => *value = other,
    }
    serde_json::to_vec(&root).ok()
}

/// Each value's pointer, and the nearest key above it.
fn list(value: &Value, pointer: String, key: &str, places: &mut Vec<(String, String)>) {
    match value {
        Value::Array(items) => {
            let key = format!("{key}[]");
            items
                .iter()
                .enumerate()
                .for_each(|(at, item)| list(item, format!("{pointer}/{at}"), &key, places));
        }
        Value::Object(fields) => {
            fields
                .iter()
                .for_each(|(key, field)| list(field, format!("{pointer}/{key}"), key, places));
        }
        _ => {}
    }
    places.push((pointer, key.into()));
}
