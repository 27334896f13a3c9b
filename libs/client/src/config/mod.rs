//! Where the API servers are, and how to prove who we are.

mod kubeconfig;

use std::path::{Path, PathBuf};
use std::{fmt, fs, io, str::FromStr};

use crate::Client;

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("cannot read {}: {error}", path.display())]
    Read { path: PathBuf, error: io::Error },
    #[error("{0}")]
    Invalid(String),
}

/// The flags of every program that talks to the API server.
#[derive(Clone, Debug, clap::Args)]
pub struct ClientFlags {
    /// The kubeconfig file whose current context names the cluster and this program's credential.
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: PathBuf,
    /// API servers to use instead of the kubeconfig's. The first that answers is used until it fails.
    #[arg(long, value_name = "URL,...", value_delimiter = ',')]
    pub api_servers: Vec<Server>,
}

impl ClientFlags {
    /// See [`Client::new`].
    pub fn client(&self, program: &str) -> Result<Client, ConfigError> {
        let mut config = Config::from_kubeconfig(&self.kubeconfig)?;
        if !self.api_servers.is_empty() {
            config.servers.clone_from(&self.api_servers);
        }
        Client::new(config, program)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Config {
    pub servers: Vec<Server>,
    /// The authorities that may sign a server's certificate, in PEM.
    pub authority: Source,
    /// The name to expect in a server's certificate, if not its host.
    pub server_name: Option<String>,
    /// A client certificate and its key, in PEM.
    pub identity: Option<(Source, Source)>,
    pub token: Option<Source>,
}

impl Config {
    /// Reads the file's current context.
    pub fn from_kubeconfig(path: &Path) -> Result<Self, ConfigError> {
        let text = Source::File(path.to_owned()).read()?;
        kubeconfig::parse(&text, path.parent().unwrap_or(Path::new("")))
            .map_err(|fault| ConfigError::Invalid(format!("kubeconfig {}: {fault}", path.display())))
    }
}

/// Bytes given in place, or a file that is read again at each use, so that it can be replaced while we run.
#[derive(Clone, PartialEq, Eq)]
pub enum Source {
    Inline(Vec<u8>),
    File(PathBuf),
}

impl Source {
    pub fn read(&self) -> Result<Vec<u8>, ConfigError> {
        let bytes = match self {
            Self::Inline(bytes) => bytes.clone(),
            Self::File(path) => fs::read(path).map_err(|error| ConfigError::Read { path: path.clone(), error })?,
        };
        Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
    }
}

impl Default for Source {
    fn default() -> Self {
        Self::Inline(Vec::new())
    }
}

/// Keeps keys and tokens out of logs.
impl fmt::Debug for Source {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Inline(_) => out.write_str("given in place"),
            Self::File(path) => write!(out, "in {}", path.display()),
        }
    }
}

/// The URL of one API server.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Server {
    /// Without a final slash. It has a path where a proxy serves the API below one.
    url: String,
    pub(crate) host: String,
    pub(crate) port: u16,
}

impl FromStr for Server {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let url = text.trim().trim_end_matches('/');
        let wrong = || format!("{text:?} is not a URL of the form https://HOST[:PORT]");
        let uri: http::Uri = url.parse().map_err(|_| wrong())?;
        let (Some("https"), Some(authority), None) = (uri.scheme_str(), uri.authority(), uri.query()) else {
            return Err(wrong());
        };
        let port = match authority.as_str().strip_prefix(authority.host()).ok_or_else(wrong)? {
            "" => 443,
            _ => authority.port_u16().ok_or_else(wrong)?,
        };
        Ok(Self { url: url.to_owned(), host: authority.host().trim_matches(['[', ']']).to_owned(), port })
    }
}

impl fmt::Display for Server {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.url)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_is_an_https_url() {
        let place = |text: &str| text.parse::<Server>().ok().map(|server| (server.host, server.port));
        assert_eq!(place("https://[::1]:6443/"), Some(("::1".into(), 6443)));
        assert_eq!(place(" https://api.test/prefix"), Some(("api.test".into(), 443)));
        for text in ["", "api.test:6443", "http://api.test", "https://api.test:99999", "https://me@api.test"] {
            assert_eq!(place(text), None, "{text}");
        }
    }
}
