//! The environment variables that Hugging Face's own tools read.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use ureq::Proxy;

#[derive(Clone)]
pub struct Settings {
    pub endpoint: String,
    pub token: Option<String>,
    pub cache: PathBuf,
    pub offline: bool,
    /// For the whole of one request for a file's facts.
    pub look_up_timeout: Duration,
    /// For each read of a download.
    pub download_timeout: Duration,
    proxy: Option<String>,
    /// Hosts that are reached without the proxy, with commas between.
    no_proxy: String,
}

impl Settings {
    pub fn from_env() -> Self {
        Self::from_variables(&|name| std::env::var(name).ok())
    }

    fn from_variables(variable: &dyn Fn(&str) -> Option<String>) -> Self {
        let first = |names: &[&str]| {
            names
                .iter()
                .find_map(|name| variable(name).filter(|value| !value.trim().is_empty()))
        };
        let is_on = |names| {
            first(names)
                .is_some_and(|value| ["1", "true", "yes", "on"].contains(&&*value.to_lowercase()))
        };
        let seconds = |name, usual| {
            let given = first(&[name])
                .and_then(|value| value.trim().parse::<u32>().ok())
                .filter(|&seconds| seconds > 0);
            Duration::from_secs(given.unwrap_or(usual).into())
        };
        // A unit file or a container's settings pass `~` and `$HOME` on as they are.
        let user_home =
            first(&["HOME"]).or_else(|| std::env::home_dir()?.into_os_string().into_string().ok());
        let expand = |path: &str| {
            PathBuf::from(&*shellexpand::full_with_context_no_errors(
                path,
                || user_home.as_ref(),
                variable,
            ))
        };
        let path = |names| first(names).map(|path| expand(&path));

        let user_cache = path(&["XDG_CACHE_HOME"]).unwrap_or_else(|| expand("~/.cache"));
        let home = path(&["HF_HOME"]).unwrap_or(user_cache.join("huggingface"));
        let saved_token =
            || std::fs::read_to_string(path(&["HF_TOKEN_PATH"]).unwrap_or(home.join("token"))).ok();
        let token = first(&["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"])
            .or_else(saved_token)
            .map(|token| token.trim().to_owned());
        let endpoint = first(&["HF_ENDPOINT"]).unwrap_or("https://huggingface.co".into());
        let for_scheme = if endpoint.starts_with("http:") {
            ["http_proxy", "HTTP_PROXY"]
        } else {
            ["https_proxy", "HTTPS_PROXY"]
        };
        Self {
            endpoint: endpoint.trim().trim_end_matches('/').into(),
            token: token
                .filter(|token| !token.is_empty() && !is_on(&["HF_HUB_DISABLE_IMPLICIT_TOKEN"])),
            cache: path(&["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"]).unwrap_or(home.join("hub")),
            offline: is_on(&["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"]),
            look_up_timeout: seconds("HF_HUB_ETAG_TIMEOUT", 10),
            download_timeout: seconds("HF_HUB_DOWNLOAD_TIMEOUT", 30),
            proxy: first(&for_scheme).or(first(&["all_proxy", "ALL_PROXY"])),
            no_proxy: first(&["no_proxy", "NO_PROXY"]).unwrap_or_default(),
        }
    }

    /// `ureq`'s own choice differs from Python's and curl's: it puts `ALL_PROXY` first, and reads a name in `NO_PROXY`
    /// without its subdomains.
    pub(crate) fn proxy(&self) -> Result<Option<Proxy>> {
        let Some(address) = &self.proxy else {
            return Ok(None);
        };
        // The address may hold a password, so the error does not repeat it.
        let given = Proxy::new(address.trim())
            .context("the proxy that the environment names is not a valid address")?;
        // A network that needs a proxy may have no DNS of its own.
        let resolves_here = given.protocol() == ureq::ProxyProtocol::Socks4;
        let mut proxy = Proxy::builder(given.protocol())
            .host(given.host())
            .port(given.port())
            .resolve_target(resolves_here);
        if let Some(name) = given.username() {
            proxy = proxy.username(name);
        }
        if let Some(password) = given.password() {
            proxy = proxy.password(password);
        }
        for host in self
            .no_proxy
            .split(',')
            .map(str::trim)
            .filter(|host| !host.is_empty())
        {
            proxy = proxy.no_proxy(host).no_proxy(&format!(".{host}"));
        }
        Ok(Some(proxy.build()?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(variables: &[(&str, &str)]) -> Settings {
        let all = [variables, &[("HOME", "/nonexistent/me")]].concat();
        Settings::from_variables(&|name| {
            all.iter()
                .find(|(known, _)| *known == name)
                .map(|(_, value)| value.to_string())
        })
    }

    #[test]
    fn every_spelling_of_the_python_tools_is_read() {
        assert_eq!(
            settings(&[]).cache.to_str(),
            Some("/nonexistent/me/.cache/huggingface/hub")
        );
        assert_eq!(
            settings(&[("HF_HOME", "~/hf")]).cache.to_str(),
            Some("/nonexistent/me/hf/hub")
        );
        assert_eq!(
            settings(&[("HUGGINGFACE_HUB_CACHE", "$HOME/old")])
                .cache
                .to_str(),
            Some("/nonexistent/me/old")
        );
        assert!(settings(&[("TRANSFORMERS_OFFLINE", "ON")]).offline);
        assert_eq!(
            settings(&[("HUGGING_FACE_HUB_TOKEN", "old\r\n")])
                .token
                .as_deref(),
            Some("old")
        );
        assert_eq!(
            settings(&[("HF_TOKEN", "new"), ("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")]).token,
            None
        );
    }

    #[test]
    fn the_proxy_of_the_scheme_wins_over_the_general_one() {
        let proxy = |variables| settings(variables).proxy().unwrap();
        assert_eq!(
            proxy(&[
                ("ALL_PROXY", "socks5://all:1"),
                ("HTTPS_PROXY", "http://secure:2")
            ])
            .unwrap()
            .host(),
            "secure"
        );
        assert!(proxy(&[("HTTP_PROXY", "http://plain:3")]).is_none());
        let general = proxy(&[
            ("all_proxy", "socks5h://all:1"),
            ("no_proxy", "a.example, b.example"),
        ])
        .unwrap();
        let is_direct = |url: &str| general.is_no_proxy(&url.parse().unwrap());
        assert_eq!(
            [
                "https://b.example",
                "https://cdn.b.example",
                "https://c.example"
            ]
            .map(is_direct),
            [true, true, false]
        );
    }
}
