//! The address of a member.

use std::fmt;
use std::str::FromStr;

use http::Uri;
use http::uri::Authority;

/// `https://HOST:PORT`, and nothing more.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Url(Authority);

impl Url {
    pub fn with_port(&self, port: u16) -> Self {
        Self(format!("{}:{port}", self.0.host()).parse().expect("the host was valid before"))
    }

    /// The connector brings TLS, and tonic would add its own for `https`.
    pub fn for_connector(&self) -> Uri {
        let uri = Uri::builder().scheme("http").authority(self.0.clone()).path_and_query("/").build();
        uri.expect("each part is valid")
    }
}

impl FromStr for Url {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let rest = text.strip_prefix("https://").map(|rest| rest.trim_end_matches('/').to_lowercase());
        let authority = rest.filter(|rest| !rest.contains('@')).and_then(|rest| rest.parse::<Authority>().ok());
        let complete = authority.filter(|authority| !authority.host().is_empty() && authority.port_u16() > Some(0));
        complete.map(Self).ok_or_else(|| format!("{text:?} is not of the form https://HOST:PORT"))
    }
}

impl fmt::Display for Url {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "https://{}", self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_host_and_a_port_over_tls_are_accepted() {
        let read = |text: &str| text.parse::<Url>().ok().map(|url| url.to_string());
        assert_eq!(read("https://Store-1:2380/").as_deref(), Some("https://store-1:2380"));
        assert_eq!(read("https://[::1]:2380").as_deref(), Some("https://[::1]:2380"));
        for bad in ["", "a:1", "http://a:1", "https://a", "https://:1", "https://a:0", "https://a:1/b", "https://u@a:1"]
        {
            assert_eq!(read(bad), None, "{bad}");
        }
    }
}
