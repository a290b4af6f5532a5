//! The error message for a misspelt name, which suggests what was meant.

/// A valid name is suggested only if its Jaro-Winkler similarity is above this.
const MIN_SIMILARITY: f64 = 0.75;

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

fn most_similar<'a>(given: &str, names: &'a [String]) -> Option<&'a String> {
    let given = given.to_lowercase();
    let similarity = |name: &str| strsim::jaro_winkler(&given, name);
    let nearest = names
        .iter()
        .max_by(|a, b| similarity(a).total_cmp(&similarity(b)))?;
    (similarity(nearest) > MIN_SIMILARITY).then_some(nearest)
}
