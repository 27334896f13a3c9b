//! The objects that a folder of a checkout stands for.

use std::fmt::Display;
use std::fs;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use keelson_api::yaml::{self, Lines};
use keelson_client::{Discovery, Key};
use serde_json::Value;
use tokio::process::Command;
use walkdir::WalkDir;

use crate::api::Spec;
use crate::git::Checkout;
use crate::tool::{self, MAX_BYTES};

const KUSTOMIZATIONS: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];
const KUBERNETES: &str = "1.34.3";

pub type Manifest = (Source, Value);

/// The file or program that an object came from.
#[derive(Clone, Debug, Default)]
pub struct Source {
    name: String,
    /// None for what a program has rendered, which the user does not see.
    lines: Lines,
}

impl Source {
    pub fn blame(&self, complaint: impl Display) -> anyhow::Error {
        anyhow!("{}: {}", self.name, self.lines.locate(complaint))
    }
}

pub async fn render(checkout: &Checkout, sync: &Key, spec: &Spec, served: &Discovery) -> Result<Vec<Manifest>> {
    let path = Path::new(&spec.path);
    let stays_inside = path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    ensure!(stays_inside && checkout.tree().join(path).is_dir(), "the repository has no folder {:?}", spec.path);
    let (has, inside) =
        (|name: &str| checkout.tree().join(path).join(name).exists(), Path::new("/repository").join(path));
    let manifests = if has("Chart.yaml") {
        let values = checkout.scratch.path().join("values.json");
        fs::write(&values, spec.values.as_ref().map_or("{}".to_owned(), Value::to_string))?;
        let mut helm = confined("helm", checkout, Some(&values))?;
        helm.args([
            "template",
            "--include-crds",
            "--skip-tests",
            "--values=/values.json",
            "--kube-version",
            KUBERNETES,
        ]);
        for kind in served.resources.iter().map(|it| &it.resource).filter(|it| !it.group.is_empty()) {
            helm.arg(format!("--api-versions={0}/{1},{0}/{1}/{2}", kind.group, kind.version, kind.kind));
        }
        parse(
            "the chart",
            &tool::run("helm", helm.args(["--namespace", &sync.namespace, &sync.name]).arg(inside)).await?,
            Vec::new(),
        )?
    } else if KUSTOMIZATIONS.into_iter().any(has) {
        let mut kubectl = confined("kubectl", checkout, None)?;
        parse("the kustomization", &tool::run("kustomize", kubectl.arg("kustomize").arg(inside)).await?, Vec::new())?
    } else {
        plain(&checkout.tree(), path)?
    };
    ensure!(spec.values.is_none() || has("Chart.yaml"), "there are values, but {:?} is no chart", spec.path);
    // That is more often a mistake than a wish to delete everything.
    ensure!(!manifests.is_empty(), "{:?} holds no object", spec.path);
    Ok(manifests)
}

/// It sees the checkout, itself and the system's libraries, and has no network.
fn confined(program: &str, checkout: &Checkout, values: Option<&PathBuf>) -> Result<Command> {
    let folders = std::env::var_os("PATH").unwrap_or_default();
    let found = std::env::split_paths(&folders).map(|folder| folder.join(program)).find(|path| path.is_file());
    let mut command = Command::new("bwrap");
    command.args(["--unshare-all", "--die-with-parent", "--new-session", "--clearenv", "--cap-drop", "ALL"]);
    command.args(["--tmpfs", "/tmp", "--setenv", "HOME", "/tmp"]);
    for folder in ["/lib", "/lib64"] {
        command.args(["--ro-bind-try", folder, folder]);
    }
    let tool = found.with_context(|| format!("{program} is not installed"))?;
    let seen = [(tool, "/tool"), (checkout.tree(), "/repository")]
        .into_iter()
        .chain(values.map(|it| (it.clone(), "/values.json")));
    for (from, to) in seen {
        command.arg("--ro-bind").arg(from).arg(to);
    }
    command.args(["--", "/tool"]);
    Ok(command)
}

fn plain(tree: &Path, path: &Path) -> Result<Vec<Manifest>> {
    let (mut manifests, mut bytes) = (Vec::new(), 0);
    let is_seen =
        |entry: &walkdir::DirEntry| entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".");
    for entry in WalkDir::new(tree.join(path)).sort_by_file_name().into_iter().filter_entry(is_seen) {
        let entry = entry?;
        let ending = entry.path().extension().unwrap_or_default().to_ascii_lowercase();
        if entry.file_type().is_file() && ["yaml", "yml", "json"].iter().any(|it| ending == *it) {
            bytes += entry.metadata()?.len();
            ensure!(bytes <= MAX_BYTES, "the manifests are over {} MiB", MAX_BYTES >> 20);
            let text = fs::read(entry.path())?;
            manifests.extend(parse(&entry.path().strip_prefix(tree)?.to_string_lossy(), &text, Lines::of(&text))?);
        }
    }
    Ok(manifests)
}

fn parse(name: &str, text: &[u8], lines: Vec<Lines>) -> Result<Vec<Manifest>> {
    let (mut manifests, mut lines) = (Vec::new(), lines.into_iter());
    for mut document in yaml::documents(text).with_context(|| name.to_owned())? {
        let (lines, source) = (lines.next().unwrap_or_default(), |lines| Source { name: name.to_owned(), lines });
        let is_list = document["kind"].as_str().is_some_and(|kind| kind.ends_with("List"));
        match document.get_mut("items").and_then(Value::as_array_mut).filter(|_| is_list) {
            Some(items) => {
                let sources = (0..).map(|index| source(lines.below(&format!("items[{index}]"))));
                manifests.extend(sources.zip(items.drain(..)));
            }
            None => manifests.push((source(lines), document)),
        }
    }
    for (source, object) in &manifests {
        for field in ["apiVersion", "kind", "metadata/name"] {
            if object.pointer(&format!("/{field}")).and_then(Value::as_str).is_none_or(str::is_empty) {
                return Err(source.blame(format!("an object has no {}", field.replace('/', "."))));
            }
        }
    }
    Ok(manifests)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_are_read_as_people_save_them_and_a_fault_is_placed() {
        let tree = tempfile::tempdir().unwrap();
        let write = |name: &str, text: &str| fs::write(tree.path().join(name), text).unwrap();
        let map = |name| format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}}}}}");
        write("a.YML", &format!("\u{feff}# note\r\n---\r\n---\r\n{}\r\n", map("a")));
        write("b.yaml", &format!("kind: List\nitems: [{}, {}]", map("b"), map("c")));
        write(".ci.yaml", "jobs: []");
        write("README.md", "a: b: c");
        let read = || plain(tree.path(), "".as_ref()).map_err(|error| format!("{error:#}"));
        assert_eq!(
            Vec::from_iter(read().unwrap().iter().map(|(_, it)| it["metadata"]["name"].clone())),
            ["a", "b", "c"]
        );
        write("c.yaml", "a: 1\nb: c: d\n");
        assert!(read().unwrap_err().starts_with("c.yaml: ") && read().unwrap_err().contains("line 2"));
        write("c.yaml", "apiVersion: v1\nkind: Pod\n");
        assert_eq!(read().unwrap_err(), "c.yaml: line 1: an object has no metadata.name");
    }
}
