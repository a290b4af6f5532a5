//! The error message for a misspelt name, which suggests what was meant.

/// A valid name is suggested only if its Jaro-Winkler similarity is above this.
const MIN_SIMILARITY: f64 = 0.75;
/// A name is near another if at least this share of its characters need no edit.
const MIN_SHARE_UNEDITED: f64 = 0.6;

/// Says that `given` is not one of the valid names for a `what`, as in
/// "unknown key `lisen`; did you mean `listen`? Valid: listen, threads".
pub fn unknown(
    what: &str,
    given: &str,
    valid: impl IntoIterator<Item = impl AsRef<str>>,
) -> String {
    let valid: Vec<String> = valid
        .into_iter()
        .map(|name| name.as_ref().to_owned())
        .collect();
    let list = valid.join(", ");
    match most_similar(given, &valid) {
        Some(name) => format!("unknown {what} `{given}`; did you mean `{name}`? Valid: {list}"),
        None => format!("unknown {what} `{given}`. Valid: {list}"),
    }
}

/// Up to three of `names` that `given` may be a mistake for, the likeliest first. A name that
/// contains `given` counts as the likeliest.
pub fn nearest<'a>(given: &str, names: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
    let given = given.to_lowercase();
    let mut scored = Vec::new();
    for name in names {
        let lowered = name.to_lowercase();
        let similarity = strsim::normalized_damerau_levenshtein(&given, &lowered);
        if lowered.contains(&given) {
            scored.push((1.0 + similarity, name));
        } else if similarity >= MIN_SHARE_UNEDITED {
            scored.push((similarity, name));
        }
    }
    scored.sort_by(|(left, _), (right, _)| right.total_cmp(left));
    scored.into_iter().take(3).map(|(_, name)| name).collect()
}

fn most_similar<'a>(given: &str, names: &'a [String]) -> Option<&'a String> {
    let given = given.to_lowercase();
    let similarity = |name: &str| strsim::jaro_winkler(&given, name);
    let nearest = names
        .iter()
        .max_by(|a, b| similarity(a).total_cmp(&similarity(b)))?;
    (similarity(nearest) > MIN_SIMILARITY).then_some(nearest)
}
