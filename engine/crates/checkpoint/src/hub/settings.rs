//! The hub's settings, from the environment variables that Hugging Face's own tools read.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use ureq::{Proxy, ProxyProtocol};

const DEFAULT_ENDPOINT: &str = "https://huggingface.co";
const DEFAULT_LOOK_UP_TIMEOUT: Duration = Duration::from_secs(10);
const DEFAULT_DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub(super) struct Settings {
    /// The URL of the hub or a mirror, with no `/` at its end.
    pub endpoint: String,
    pub token: Option<String>,
    /// The folder that holds every cached model.
    pub cache: PathBuf,
    pub offline: bool,
    /// The limit on one whole request for a file's metadata.
    pub look_up_timeout: Duration,
    /// The limit on each read of a download.
    pub download_timeout: Duration,
    proxy: Option<String>,
    /// The hosts that are reached without the proxy, separated by commas.
    no_proxy: String,
}

impl Settings {
    pub fn from_env() -> Self {
        Self::read(&Environment {
            variable: &|name| std::env::var(name).ok(),
        })
    }

    fn read(env: &Environment) -> Self {
        let user_cache = env.path(&["XDG_CACHE_HOME"]);
        let user_cache = user_cache.unwrap_or_else(|| env.expand("~/.cache"));
        let hf_home = env.path(&["HF_HOME"]);
        let hf_home = hf_home.unwrap_or(user_cache.join("huggingface"));
        let cache = env.path(&["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"]);

        let endpoint = env.first(&["HF_ENDPOINT"]);
        let endpoint = endpoint.as_deref().unwrap_or(DEFAULT_ENDPOINT);
        let scheme_proxy = if endpoint.starts_with("http:") {
            env.first(&["http_proxy", "HTTP_PROXY"])
        } else {
            env.first(&["https_proxy", "HTTPS_PROXY"])
        };
        let look_up_timeout = env.seconds("HF_HUB_ETAG_TIMEOUT");
        let download_timeout = env.seconds("HF_HUB_DOWNLOAD_TIMEOUT");
        Self {
            endpoint: endpoint.trim().trim_end_matches('/').into(),
            token: read_token(env, &hf_home),
            cache: cache.unwrap_or(hf_home.join("hub")),
            offline: env.is_on(&["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"]),
            look_up_timeout: look_up_timeout.unwrap_or(DEFAULT_LOOK_UP_TIMEOUT),
            download_timeout: download_timeout.unwrap_or(DEFAULT_DOWNLOAD_TIMEOUT),
            proxy: scheme_proxy.or(env.first(&["all_proxy", "ALL_PROXY"])),
            no_proxy: env.first(&["no_proxy", "NO_PROXY"]).unwrap_or_default(),
        }
    }

    /// The proxy that Python and curl would use. `ureq`'s own choice differs: it puts `ALL_PROXY`
    /// first, and reads a name in `NO_PROXY` without its subdomains.
    pub fn proxy(&self) -> Result<Option<Proxy>> {
        let Some(address) = &self.proxy else {
            return Ok(None);
        };
        // The address may hold a password, so the error does not repeat it.
        let given = Proxy::new(address.trim())
            .context("the proxy that the environment names is not a valid address")?;
        // A network that needs a proxy may have no DNS, so the proxy resolves names if it can.
        let resolves_locally = given.protocol() == ProxyProtocol::Socks4;
        let mut proxy = Proxy::builder(given.protocol())
            .host(given.host())
            .port(given.port())
            .resolve_target(resolves_locally);
        if let Some(name) = given.username() {
            proxy = proxy.username(name);
        }
        if let Some(password) = given.password() {
            proxy = proxy.password(password);
        }
        for host in self.no_proxy.split(',').map(str::trim) {
            if !host.is_empty() {
                proxy = proxy.no_proxy(host).no_proxy(&format!(".{host}"));
            }
        }
        Ok(Some(proxy.build()?))
    }
}

/// The token from a variable, or else from the file that the Python tools save it in.
fn read_token(env: &Environment, hf_home: &Path) -> Option<String> {
    if env.is_on(&["HF_HUB_DISABLE_IMPLICIT_TOKEN"]) {
        return None;
    }
    let token = match env.first(&["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"]) {
        Some(token) => token,
        None => {
            let path = env.path(&["HF_TOKEN_PATH"]);
            std::fs::read_to_string(path.unwrap_or(hf_home.join("token"))).ok()?
        }
    };
    let token = token.trim();
    (!token.is_empty()).then(|| token.to_owned())
}

/// Typed access to environment variables, which tests can replace.
struct Environment<'a> {
    variable: &'a dyn Fn(&str) -> Option<String>,
}

impl Environment<'_> {
    /// The value of the first of these variables that is set and not blank.
    fn first(&self, names: &[&str]) -> Option<String> {
        let mut values = names.iter().filter_map(|name| (self.variable)(name));
        values.find(|value| !value.trim().is_empty())
    }

    fn is_on(&self, names: &[&str]) -> bool {
        let value = self.first(names).unwrap_or_default().to_lowercase();
        matches!(value.as_str(), "1" | "true" | "yes" | "on")
    }

    /// `None` unless the variable holds a whole number above zero.
    fn seconds(&self, name: &str) -> Option<Duration> {
        let seconds: u32 = self.first(&[name])?.trim().parse().ok()?;
        (seconds > 0).then(|| Duration::from_secs(seconds.into()))
    }

    fn path(&self, names: &[&str]) -> Option<PathBuf> {
        self.first(names).map(|path| self.expand(&path))
    }

    /// Expands `~` and `$HOME`, which a unit file or a container's settings pass on as they are.
    fn expand(&self, path: &str) -> PathBuf {
        let home = || self.user_home();
        let expanded = shellexpand::full_with_context_no_errors(path, home, self.variable);
        PathBuf::from(expanded.into_owned())
    }

    fn user_home(&self) -> Option<String> {
        self.first(&["HOME"])
            .or_else(|| std::env::home_dir()?.into_os_string().into_string().ok())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    fn settings(variables: &[(&str, &str)]) -> Settings {
        let mut variables: HashMap<_, _> = variables.iter().copied().collect();
        variables.insert("HOME", "/nonexistent/me");
        Settings::read(&Environment {
            variable: &|name| variables.get(name).map(|value| value.to_string()),
        })
    }

    fn proxy(variables: &[(&str, &str)]) -> Option<Proxy> {
        settings(variables).proxy().unwrap()
    }

    #[test]
    fn the_cache_is_where_the_python_tools_put_it() {
        let cache = settings(&[]).cache;
        assert_eq!(cache, Path::new("/nonexistent/me/.cache/huggingface/hub"));
        let cache = settings(&[("HF_HOME", "~/hf")]).cache;
        assert_eq!(cache, Path::new("/nonexistent/me/hf/hub"));
    }

    #[test]
    fn older_names_of_variables_are_read() {
        let older = settings(&[
            ("HUGGINGFACE_HUB_CACHE", "$HOME/old"),
            ("TRANSFORMERS_OFFLINE", "ON"),
            ("HUGGING_FACE_HUB_TOKEN", "old\r\n"),
        ]);
        assert_eq!(older.cache, Path::new("/nonexistent/me/old"));
        assert!(older.offline);
        assert_eq!(older.token.as_deref(), Some("old"));
    }

    #[test]
    fn the_token_can_be_withheld() {
        let withheld = settings(&[("HF_TOKEN", "new"), ("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")]);
        assert_eq!(withheld.token, None);
    }

    #[test]
    fn the_proxy_of_the_scheme_wins_over_the_general_one() {
        let chosen = proxy(&[
            ("ALL_PROXY", "socks5://all:1"),
            ("HTTPS_PROXY", "http://secure:2"),
        ]);
        assert_eq!(chosen.unwrap().host(), "secure");
        assert!(proxy(&[("HTTP_PROXY", "http://plain:3")]).is_none());
    }

    #[test]
    fn no_proxy_covers_subdomains() {
        let general = proxy(&[
            ("all_proxy", "socks5h://all:1"),
            ("no_proxy", "a.example, b.example"),
        ])
        .unwrap();
        let is_direct = |url: &str| general.is_no_proxy(&url.parse().unwrap());
        assert!(is_direct("https://b.example"));
        assert!(is_direct("https://cdn.b.example"));
        assert!(!is_direct("https://c.example"));
    }
}
