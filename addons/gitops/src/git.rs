//! One commit of a repository, in a folder that goes when this is dropped.

use std::path::PathBuf;

use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use keelson_api::core::Secret;
use tempfile::TempDir;
use tokio::process::Command;

use crate::api::Spec;
use crate::tool;

pub struct Checkout {
    pub commit: String,
    pub scratch: TempDir,
}

impl Checkout {
    /// No link, hook, filter or submodule comes of it: a link is checked out as a file that holds its target's name.
    pub async fn fetch(spec: &Spec, login: Option<&Secret>, protocols: &str) -> Result<Self> {
        let mut checkout = Self { commit: String::new(), scratch: TempDir::with_prefix("keelson-gitops-")? };
        std::fs::create_dir(checkout.tree())?;
        let mut settings = vec![("core.symlinks", "false".to_owned()), ("fetch.fsckObjects", "true".to_owned())];
        if let Some(secret) = login {
            let pair =
                ["username", "password"].map(|key| secret.data.get(key).map(|it| it.0.clone()).unwrap_or_default());
            let header = format!("Authorization: Basic {}", BASE64_STANDARD.encode(pair.join(&b':')));
            // Or a redirect would take the password along.
            settings.extend([("http.extraHeader", header), ("http.followRedirects", "false".to_owned())]);
        }
        let git = |words: &[&str]| {
            let mut command = Command::new("git");
            command.args(words).current_dir(checkout.tree()).env("GIT_CONFIG_COUNT", settings.len().to_string());
            for (at, (key, value)) in settings.iter().enumerate() {
                command.env(format!("GIT_CONFIG_KEY_{at}"), key).env(format!("GIT_CONFIG_VALUE_{at}"), value);
            }
            command.env("GIT_DIR", checkout.scratch.path().join("git")).env("GIT_WORK_TREE", checkout.tree());
            command.envs([
                ("GIT_CONFIG_GLOBAL", "/dev/null"),
                ("GIT_CONFIG_NOSYSTEM", "1"),
                ("GIT_TERMINAL_PROMPT", "0"),
            ]);
            // Where curl would look for a .netrc.
            command.env("HOME", checkout.scratch.path()).env("GIT_ALLOW_PROTOCOL", protocols);
            async move { tool::run("git", &mut command).await }
        };
        git(&["init", "--quiet", "--template="]).await?;
        git(&[
            "fetch",
            "--quiet",
            "--depth=1",
            "--no-tags",
            "--no-recurse-submodules",
            "--",
            &spec.repository,
            &spec.revision,
        ])
        .await?;
        git(&["checkout", "--quiet", "--detach", "FETCH_HEAD"]).await?;
        let commit = git(&["rev-parse", "HEAD"]).await?;
        checkout.commit = String::from_utf8(commit)?.trim().to_owned();
        Ok(checkout)
    }

    pub fn tree(&self) -> PathBuf {
        self.scratch.path().join("tree")
    }
}
