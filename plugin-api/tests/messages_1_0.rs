//! Plugins that were built against ABI 1.0 send and read this JSON for ever. If a test here fails,
//! mend the types and leave the JSON as it is.

use plugin_api::op::Op;
use plugin_api::protocol::{Service, TaskResume, TaskYield};
use plugin_api::weights::Recipe;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value as Json;

/// Each message is written back too, since parsing alone would pass over an optional field that was
/// renamed.
fn check<T: Serialize + DeserializeOwned>(section: &str) {
    let stored: Json = serde_json::from_str(include_str!("messages_1_0.json")).unwrap();
    for old in stored[section].as_array().unwrap() {
        let parsed = T::deserialize(old).unwrap_or_else(|error| panic!("{old}: {error}"));
        let new = serde_json::to_value(parsed).unwrap();
        assert!(keeps(&new, old), "{old} became {new}");
    }
}

/// Fields may be added.
fn keeps(new: &Json, old: &Json) -> bool {
    match (new, old) {
        (Json::Object(new), Json::Object(old)) => old
            .iter()
            .all(|(key, old)| new.get(key).is_some_and(|new| keeps(new, old))),
        (Json::Array(new), Json::Array(old)) => {
            new.len() == old.len() && new.iter().zip(old).all(|(new, old)| keeps(new, old))
        }
        _ => new == old,
    }
}

#[test]
fn ops_and_recipes_are_still_read() {
    check::<Op>("op");
    check::<Recipe>("recipe");
}

#[test]
fn the_protocol_is_still_read_and_written() {
    check::<TaskYield>("want");
    check::<TaskResume>("grant");
    check::<Service>("service");
}
