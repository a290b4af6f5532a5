//! Posts a request to a chat server, and reads its server-sent events. All of this blocks.
//!
//! Errors reach clients and logs, so they name the server only by its name in the deploy file, and
//! never hold its key.

use std::io::{self, BufRead, BufReader, Read};
use std::num::NonZeroU16;
use std::time::Duration;

use anyhow::{Context, ensure};
use descant_config::ChatServerConfig;
use plugin_api::{Error, Result};
use serde_json::Value as Json;
use tokio::sync::mpsc::Sender;
use ureq::http::{Response, StatusCode, Uri};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body, Proxy};

use super::chunks::{Chunks, ServerOutput};
use crate::generation::log_error;

const DEFAULT_TIMEOUT_SECONDS: u16 = 30;
/// The events of about 100,000 tokens.
const MAX_REPLY_BYTES: u64 = 32 << 20;
const MAX_ERROR_BYTES: u64 = 64 << 10;
/// OpenAI's `code` and llama.cpp's `type` for messages that do not fit the context.
const CONTEXT_ERRORS: [&str; 2] = ["context_length_exceeded", "exceed_context_size_error"];

type Outputs = Sender<Result<ServerOutput>>;

pub struct Client {
    name: String,
    endpoint: Uri,
    key: Option<String>,
    timeout: Duration,
    agent: Agent,
}

impl Client {
    pub fn new(name: &str, config: &ChatServerConfig) -> anyhow::Result<Self> {
        let base = config.url.trim().trim_end_matches('/');
        let base = base.trim_end_matches("/chat/completions");
        let endpoint = format!("{base}/chat/completions").parse::<Uri>().ok();
        let endpoint = endpoint
            .filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")))
            .context("`url` must be an address such as \"http://127.0.0.1:11434/v1\"")?;

        let seconds = config.timeout_seconds.map(NonZeroU16::get);
        let timeout = Duration::from_secs(seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS).into());
        // A server with no TLS is nearby, and a proxy would be able to read its key.
        let proxy = Proxy::try_from_env().filter(|_| endpoint.scheme_str() == Some("https"));
        let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier);
        let settings = Agent::config_builder()
            .tls_config(tls.build())
            .proxy(proxy)
            .max_redirects(0)
            .http_status_as_error(false)
            .user_agent(concat!("descant/", env!("CARGO_PKG_VERSION")))
            .timeout_resolve(Some(timeout))
            .timeout_connect(Some(timeout))
            .timeout_send_body(Some(timeout))
            .timeout_per_read(Some(timeout));
        Ok(Self {
            name: name.into(),
            endpoint,
            key: config.api_key_env.as_deref().map(read_key).transpose()?,
            timeout,
            agent: settings.build().new_agent(),
        })
    }

    /// Sends the reply's pieces, or its failure, to `outputs`. It stops early if nobody reads them.
    pub fn ask(&self, body: &str, outputs: &Outputs) {
        if outputs.is_closed() {
            return;
        }
        let outcome = self.post(body).and_then(|reply| self.read(reply, outputs));
        if let Err(error) = outcome
            && !outputs.is_closed()
        {
            log_error(&error);
            let _ = outputs.blocking_send(Err(error));
        }
    }

    fn post(&self, body: &str) -> Result<Body> {
        let mut request = self.agent.post(&self.endpoint);
        if let Some(key) = &self.key {
            request = request.header("authorization", format!("Bearer {key}"));
        }
        let sent = request.content_type("application/json").send(body);
        let response = sent.map_err(|error| self.lost("cannot be reached", error))?;
        if response.status().is_success() {
            Ok(response.into_body())
        } else {
            Err(self.refusal(response))
        }
    }

    fn read(&self, reply: Body, outputs: &Outputs) -> Result<()> {
        let mut reader = BufReader::new(reply.into_reader().take(MAX_REPLY_BYTES));
        let mut chunks = Chunks::default();
        let mut is_done = false;
        for line in reader.by_ref().lines() {
            let line = line.map_err(|error| self.lost("broke off its reply", error.into()))?;
            if outputs.is_closed() {
                return Ok(());
            }
            let data = line.strip_prefix("data:").unwrap_or_default().trim();
            if data == "[DONE]" {
                is_done = true;
                break;
            }
            if data.is_empty() {
                continue;
            }
            let chunk = self.parse(data)?;
            let text = chunks.add(&chunk);
            if !text.is_empty() {
                let _ = outputs.blocking_send(Ok(ServerOutput::Text(text.into())));
            }
        }
        if !is_done && !chunks.has_finish_reason() {
            return Err(self.failure("broke off its reply, or did not stream it"));
        }
        let _ = outputs.blocking_send(Ok(chunks.finish()));
        // A connection is used again only if its reply has been read to the end.
        let _ = io::copy(&mut reader, &mut io::sink());
        Ok(())
    }

    fn parse(&self, data: &str) -> Result<Json> {
        let Ok(chunk) = data.parse::<Json>() else {
            return Err(self.failure("sent an event that is not JSON"));
        };
        if chunk["error"].is_null() {
            Ok(chunk)
        } else {
            Err(self.failure(&format!("failed: {}", message_of(&chunk))))
        }
    }

    fn refusal(&self, response: Response<Body>) -> Error {
        let status = response.status();
        // Such a reply may quote a part of the key.
        if matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
            return self.failure(&format!("answered {status}; check its `api_key_env`"));
        }
        let reader = response.into_body().into_reader().take(MAX_ERROR_BYTES);
        let body: Json = serde_json::from_reader(BufReader::new(reader)).unwrap_or_default();
        let error = &body["error"];
        let is_named = |name: &&str| error["code"] == *name || error["type"] == *name;
        if CONTEXT_ERRORS.iter().any(is_named) {
            let problem = format!("are too long for the chat server {}", self.name);
            return Error::invalid("messages", problem);
        }
        self.failure(&format!("answered {status}: {}", message_of(&body)))
    }

    fn lost(&self, problem: &str, cause: ureq::Error) -> Error {
        match cause {
            ureq::Error::Timeout(_) => {
                self.failure(&format!("sent nothing for {} s", self.timeout.as_secs()))
            }
            ureq::Error::Io(cause) => self.failure(&format!("{problem}: {cause}")),
            cause => self.failure(&format!("{problem}: {cause}")),
        }
    }

    fn failure(&self, problem: &str) -> Error {
        let problem = match &self.key {
            Some(key) => problem.replace(key, "[its key]"),
            None => problem.into(),
        };
        Error::failed(format!("the chat server {} {problem:.500}", self.name))
    }
}

/// The error does not quote `variable`, in case the key itself was written there.
fn read_key(variable: &str) -> anyhow::Result<String> {
    let key = std::env::var(variable).unwrap_or_default();
    let key = key.trim();
    ensure!(
        !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_graphic()),
        "`api_key_env` must name an environment variable that holds the key"
    );
    Ok(key.into())
}

/// The reason in an error's body, wherever the common servers put it.
fn message_of(body: &Json) -> &str {
    let places = [&body["error"]["message"], &body["error"], &body["message"]];
    let message = places.into_iter().find_map(Json::as_str);
    message.unwrap_or("it gave no reason")
}
