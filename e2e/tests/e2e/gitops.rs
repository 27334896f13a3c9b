//! GitSyncs, against a repository on this machine, with the real git, kustomize and Helm.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use keelson_e2e::{Lab, Run, eventually, eventually_is};
use serde_json::{Value, json};

struct Site {
    lab: Lab,
    repository: PathBuf,
}

impl Site {
    /// Its account may write only ConfigMaps.
    fn new() -> Self {
        let lab = Lab::up(&["--isolated", "--nodes", "0", "--gitops", "--flag=gitops:--protocols=file"]);
        lab.kubectl(&["create", "role", "deployer", "--verb=*", "--resource=configmaps"]).succeeds();
        lab.kubectl(&["create", "rolebinding", "deployer", "--role=deployer", "--serviceaccount=default:default"])
            .succeeds();
        let site = Self { repository: lab.home().join("repository"), lab };
        Command::new("git").arg("init").arg(&site.repository).succeeds();
        site
    }

    fn git(&self, words: &[&str]) -> String {
        let author = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"];
        Command::new("git").args(author).args(words).current_dir(&self.repository).succeeds()
    }

    /// An empty text removes the file.
    fn commit(&self, files: &[(&str, &str)]) -> String {
        for (path, text) in files.iter().map(|(name, text)| (self.repository.join(name), text)) {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            if text.is_empty() { fs::remove_file(path) } else { fs::write(path, text) }.unwrap();
        }
        self.git(&["add", "--all"]);
        self.git(&["commit", "--message=change"]);
        self.git(&["rev-parse", "HEAD"])
    }

    fn follow(&self, mut spec: Value) {
        (spec["repository"], spec["serviceAccountName"]) = (json!(self.repository), json!("default"));
        spec["intervalSeconds"] = json!(1);
        self.lab.apply(
            &json!({"apiVersion": "keelson.dev/v1", "kind": "GitSync", "metadata": {"name": "shop"}, "spec": spec})
                .to_string(),
        );
    }

    #[track_caller]
    fn reports(&self, reason: &str, words: &str) {
        eventually(|| {
            let found = self.lab.field("gitsync/shop", r#".status.conditions[?(@.type=="Synced")]"#)?;
            if found.contains(&format!(r#""reason":"{reason}""#)) && found.contains(words) {
                Ok(())
            } else {
                Err(found)
            }
        });
    }

    fn words(&self) -> Result<String, String> {
        self.lab.field("configmaps", ".items[*].data.word")
    }
}

fn map(name: &str, word: &str) -> String {
    format!("apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: {name}}}\ndata:\n  word: {word}\n")
}

#[test]
fn a_commit_deploys_an_edit_is_repaired_a_removal_prunes_and_a_broken_commit_changes_nothing() {
    let site = Site::new();
    site.lab.apply(&map("z", "stranger"));
    let first = site.commit(&[("a.yaml", &map("a", "one")), ("more/b.yaml", &map("b", "two"))]);
    site.follow(json!({}));
    site.reports("Applied", &first);
    assert_eq!(site.words().unwrap(), "one two stranger");

    site.lab.kubectl(&["patch", "configmap", "a", "-p", r#"{"data": {"word": "edited"}}"#]).succeeds();
    site.reports("Drifted", "ConfigMap default/a");
    assert_eq!(site.words().unwrap(), "edited two stranger");
    site.follow(json!({"repair": true}));
    eventually_is("one two stranger", || site.words());
    site.lab.kubectl(&["delete", "configmap", "a", "--wait=false"]).succeeds();
    eventually_is("one two stranger", || site.words());

    site.commit(&[("a.yaml", &map("a", "new")), ("more/b.yaml", "x: y: z")]);
    site.reports("RenderFailed", "more/b.yaml");
    site.commit(&[
        ("more/b.yaml", ""),
        ("c.yaml", &map("c", "three").replace("data", "date").replace("metadate", "metadata")),
    ]);
    site.reports("Refused", "c.yaml");
    site.commit(&[("c.yaml", "apiVersion: v1\nkind: Secret\nmetadata: {name: c}\n")]);
    site.reports("Refused", "forbidden");
    site.follow(json!({"revision": "absent"}));
    site.reports("FetchFailed", "absent");
    site.follow(json!({"suspend": true}));
    site.reports("Suspended", "");
    let last = site.commit(&[("c.yaml", "")]);
    assert_eq!(site.words().unwrap(), "one two stranger");

    site.follow(json!({}));
    site.reports("Applied", &last);
    assert_eq!(site.words().unwrap(), "new stranger");
}

mod rendered {
    use super::*;

    #[test]
    fn a_kustomization_and_a_chart_see_only_their_checkout() {
        let site = Site::new();
        let outside = site.lab.home().join("outside");
        fs::create_dir(&outside).unwrap();
        fs::write(outside.join("kustomization.yaml"), "resources: [map.yaml]").unwrap();
        fs::write(outside.join("map.yaml"), map("leak", "leaked")).unwrap();
        fs::create_dir(site.repository.join("link")).unwrap();
        std::os::unix::fs::symlink(outside.join("map.yaml"), site.repository.join("link/map.yaml")).unwrap();
        site.commit(&[
            ("base/kustomization.yaml", "resources: [a.yaml]"),
            ("base/a.yaml", &map("a", "based")),
            ("live/kustomization.yaml", "resources: [../base]\nnamePrefix: live-"),
            ("chart/Chart.yaml", "{apiVersion: v2, name: shop, version: 1.0.0}"),
            ("chart/templates/a.yaml", &map("charted", "{{ .Release.Name }}-{{ .Values.word }}")),
            ("escape/kustomization.yaml", &format!("resources: [../../../../../..{}]", outside.display())),
        ]);
        site.follow(json!({"path": "live"}));
        eventually_is("based", || site.lab.field("configmap/live-a", ".data.word"));
        site.follow(json!({"path": "chart", "values": {"word": "valued"}}));
        eventually_is("shop-valued", || site.words());
        for (path, words) in [("escape", "kustomize"), ("link", "link/map.yaml"), ("../..", "no folder")] {
            site.follow(json!({"path": path}));
            site.reports("RenderFailed", words);
        }
        assert_eq!(site.words().unwrap(), "shop-valued");
    }
}
