//! The environment variables that Hugging Face's own tools read.

use std::path::PathBuf;

#[derive(Clone)]
pub struct Settings {
    pub endpoint: String,
    pub token: Option<String>,
    pub cache: PathBuf,
    pub offline: bool,
}

impl Settings {
    pub fn from_env() -> Self {
        let var = |name: &str| std::env::var(name).ok().filter(|value| !value.trim().is_empty());
        let path = |name: &str| var(name).map(PathBuf::from);
        let user_cache = || path("XDG_CACHE_HOME").unwrap_or(std::env::home_dir().unwrap_or_default().join(".cache"));
        let home = path("HF_HOME").unwrap_or_else(|| user_cache().join("huggingface"));
        let saved_token = || std::fs::read_to_string(path("HF_TOKEN_PATH").unwrap_or(home.join("token"))).ok();
        let is_on = |value: String| ["1", "true", "yes", "on"].contains(&value.to_lowercase().as_str());
        Self {
            endpoint: var("HF_ENDPOINT").as_deref().unwrap_or("https://huggingface.co").trim_end_matches('/').into(),
            token: var("HF_TOKEN").or_else(saved_token).map(|token| token.trim().into()),
            cache: path("HF_HUB_CACHE").unwrap_or(home.join("hub")),
            offline: var("HF_HUB_OFFLINE").is_some_and(is_on),
        }
    }
}
