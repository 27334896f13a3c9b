//! Where the API servers are, and how to prove who we are.

mod kubeconfig;

use std::path::{Path, PathBuf};
use std::{fmt, fs, io, str::FromStr};

use keelson_pki::{KeyPair, Pem};

use crate::Client;

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("cannot read {}: {error}", path.display())]
    Read { path: PathBuf, error: io::Error },
    #[error("{0}")]
    Invalid(String),
    #[error(transparent)]
    Certificate(#[from] keelson_pki::Error),
}

/// The flags of every program that talks to the API server.
#[derive(Clone, Debug, clap::Args)]
#[command(about = None, long_about = None)]
pub struct ClientFlags {
    /// The kubeconfig file whose current context names the cluster and this program's credential
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: PathBuf,
    /// API servers to use instead of the kubeconfig's; the first that answers is used until it fails
    #[arg(long, value_name = "URL,...", value_delimiter = ',')]
    pub api_servers: Vec<Server>,
    /// The same, a URL on each line of a file that is followed as it changes
    #[arg(long, value_name = "FILE", overrides_with = "api_servers")]
    pub api_servers_file: Option<PathBuf>,
}

impl ClientFlags {
    /// See [`Client::new`].
    pub fn client(&self, program: &str) -> Result<Client, ConfigError> {
        let mut config = Config::from_kubeconfig(&self.kubeconfig)?;
        if !self.api_servers.is_empty() {
            config.servers.clone_from(&self.api_servers);
        }
        match &self.api_servers_file {
            Some(file) => Client::following(file, config, program),
            None => Client::new(config, program),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Config {
    pub servers: Vec<Server>,
    /// The authorities that may sign a server's certificate.
    pub authority: Pem,
    /// The name to expect in a server's certificate, if not its host.
    pub server_name: Option<String>,
    pub identity: Option<KeyPair>,
    pub token: Option<Token>,
}

impl Config {
    /// Reads the file's current context.
    pub fn from_kubeconfig(path: &Path) -> Result<Self, ConfigError> {
        kubeconfig::parse(read(path)?.as_bytes(), path.parent().unwrap_or(Path::new("")))
            .map_err(|fault| ConfigError::Invalid(format!("kubeconfig {}: {fault}", path.display())))
    }
}

/// A bearer token. A file is read again each minute, so that it can be replaced while we run.
#[derive(Clone)]
pub enum Token {
    Text(String),
    File(PathBuf),
}

impl Token {
    pub(crate) fn read(&self) -> Result<String, ConfigError> {
        match self {
            Self::Text(text) => Ok(text.clone()),
            Self::File(path) => Ok(read(path)?.trim_start_matches('\u{feff}').trim().to_owned()),
        }
    }
}

/// Keeps the secret out of logs.
impl fmt::Debug for Token {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("Token")
    }
}

fn read(path: &Path) -> Result<String, ConfigError> {
    fs::read_to_string(path).map_err(|error| ConfigError::Read { path: path.to_owned(), error })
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
