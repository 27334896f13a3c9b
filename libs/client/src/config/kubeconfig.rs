//! kubectl's configuration file.

use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use keelson_api::yaml;
use keelson_pki::{KeyPair, Pem};
use serde_json::Value;

use super::{Config, Token};

/// Ignoring one of these would reach another server, or act as another user, than the file says.
const UNSUPPORTED: [&str; 7] =
    ["proxy-url", "insecure-skip-tls-verify", "exec", "auth-provider", "username", "as", "as-groups"];

/// Relative paths start at `folder`.
pub fn parse(text: &[u8], folder: &Path) -> Result<Config, String> {
    let file = yaml::document(text).map_err(|error| error.to_string())?;
    let context = entry(&file, "context", required(&file, "current-context")?)?;
    let cluster = entry(&file, "cluster", required(context, "cluster")?)?;
    let user = entry(&file, "user", required(context, "user")?)?;
    if let Some(field) = UNSUPPORTED.iter().find(|&field| is_set(&cluster[field]) || is_set(&user[field])) {
        return Err(format!("{field} is not supported"));
    }
    let identity = match (pem(user, "client-certificate", folder)?, pem(user, "client-key", folder)?) {
        (Some(certificate), Some(key)) => Some(KeyPair { certificate, key }),
        (None, None) => None,
        _ => return Err("client-certificate and client-key are needed together".to_owned()),
    };
    let token_file = optional(user, "tokenFile").map(|path| Token::File(folder.join(path)));
    Ok(Config {
        servers: vec![required(cluster, "server")?.parse()?],
        authority: pem(cluster, "certificate-authority", folder)?.ok_or("certificate-authority is missing")?,
        server_name: optional(cluster, "tls-server-name").map(str::to_owned),
        identity,
        token: token_file.or(optional(user, "token").map(|token| Token::Text(token.trim().into()))),
    })
}

fn is_set(value: &Value) -> bool {
    !(value.is_null() || value == false || value == "" || value.as_array().is_some_and(Vec::is_empty))
}

fn optional<'a>(section: &'a Value, field: &str) -> Option<&'a str> {
    section[field].as_str().filter(|text| !text.is_empty())
}

fn required<'a>(section: &'a Value, field: &str) -> Result<&'a str, String> {
    optional(section, field).ok_or_else(|| format!("{field} is missing"))
}

fn entry<'a>(file: &'a Value, kind: &str, name: &str) -> Result<&'a Value, String> {
    let found = file[format!("{kind}s")].as_array().into_iter().flatten().find(|entry| entry["name"] == name);
    found.map(|entry| &entry[kind]).ok_or_else(|| format!("there is no {kind} named {name:?}"))
}

fn pem(section: &Value, field: &str, folder: &Path) -> Result<Option<Pem>, String> {
    let Some(data) = optional(section, &format!("{field}-data")) else {
        return Ok(optional(section, field).map(|path| Pem::File(folder.join(path))));
    };
    let decoded = STANDARD.decode(data.split_whitespace().collect::<String>());
    decoded.map(|bytes| Some(Pem::Data(bytes))).map_err(|error| format!("{field}-data is not base64: {error}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_user(user: &str) -> Result<Config, String> {
        let text = format!(
            "\u{feff}# mine\r\ncurrent-context: lab\r\ncontexts:\r\n- {{name: other}}\r\n\
             - {{name: lab, context: {{cluster: c, user: u}}}}\r\n\
             clusters: [{{name: c, cluster: {{server: 'https://127.0.0.1:6443', certificate-authority-data: Y2E=}}}}]\r\n\
             users: [{{name: u, user: {user}}}]\r\n"
        );
        parse(text.as_bytes(), Path::new("/etc/lab"))
    }

    #[test]
    fn follows_the_current_context() {
        let config = with_user("{client-certificate: me.crt, client-key: /keys/me.key, exec: null}").unwrap();
        assert_eq!(config.servers[0].to_string(), "https://127.0.0.1:6443");
        assert!(matches!(config.authority, Pem::Data(data) if data == b"ca"));
        let KeyPair { certificate, key } = config.identity.unwrap();
        assert_eq!(format!("{certificate:?} {key:?}"), "/etc/lab/me.crt /keys/me.key");
    }

    #[test]
    fn a_token_may_end_in_a_line_break() {
        let config = with_user(r#"{token: "secret\n"}"#).unwrap();
        assert_eq!(config.token.unwrap().read().unwrap(), "secret");
    }

    #[test]
    fn names_what_is_wrong() {
        for (user, fault) in [
            ("{exec: {command: login}}", "exec is not supported"),
            ("{client-key: me.key}", "needed together"),
            ("{client-certificate-data: '%'}", "client-certificate-data is not base64"),
        ] {
            assert!(with_user(user).unwrap_err().contains(fault), "{user}");
        }
        assert_eq!(parse(b"", Path::new("")).unwrap_err(), "current-context is missing");
        assert_eq!(parse(b"current-context: x", Path::new("")).unwrap_err(), r#"there is no context named "x""#);
    }
}
