use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use base64::prelude::*;
use keelson_e2e::{Lab, Run, eventually_is};

use super::{kubectl, pki, save};

/// The files below a folder that hold this text.
fn holding(folder: &Path, text: &str) -> Vec<String> {
    let search = std::process::Command::new("grep").args(["-rlaF", text]).arg(folder).output().unwrap();
    String::from_utf8(search.stdout).unwrap().lines().map(str::to_owned).collect()
}

fn read(lab: &Lab, server: &str) -> Result<String, String> {
    let encoded = lab.kubectl_at(server, &["get", "secret", "first", "-o", "jsonpath={.data.word}"]).attempt()?;
    Ok(String::from_utf8(BASE64_STANDARD.decode(encoded).unwrap()).unwrap())
}

#[test]
fn no_file_of_a_lab_shows_a_secret_before_or_after_a_rotation() {
    let (lab, word) = (Lab::vacant(), "correct-horse-battery-staple");
    let policy = save(
        &lab,
        "policy.yaml",
        "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: RequestResponse, users: [admin]}]",
    );
    let audit = [format!("policy-file={policy}"), "log-path=-".to_owned()]
        .map(|flag| format!("--flag=apiserver:--audit-{flag}"));
    lab.keelson(&["up", "--isolated", "--nodes", "0", "--control-planes", "2"])
        .args(audit)
        .env("RUST_LOG", "info,keelson=debug")
        .succeeds();
    let manifest =
        |name: &str| format!("apiVersion: v1\nkind: Secret\nmetadata: {{name: {name}}}\nstringData: {{word: {word}}}");
    lab.apply(&manifest("first"));
    kubectl(&lab, "create -f - --validate=false")
        .input(&(manifest("bad") + &format!("\nimmutable: {word}")))
        .fails_with("immutable");
    let token = kubectl(&lab, "create token default").succeeds();
    super::whoami(&lab, &["--oauth2-bearer", &token]).unwrap();
    kubectl(&lab, "create configmap open --from-literal word=plain-as-the-light-of-day").succeeds();
    let assert_hidden = || {
        for part in ["hosts", "logs"] {
            assert!(
                !holding(&lab.folder().join(part), "plain-as-the-light-of-day").is_empty(),
                "the search sees no {part}"
            );
        }
        for secret in [word, &BASE64_STANDARD.encode(word), &token] {
            assert_eq!(holding(&lab.folder(), secret), [""; 0]);
        }
    };
    assert_hidden();

    let (old_keys, is_over) = (std::fs::read_to_string(pki(&lab, "encryption.yaml")).unwrap(), AtomicBool::new(false));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for round in (0..).take_while(|_| !is_over.load(Ordering::Relaxed)) {
                lab.apply(&manifest(&format!("meanwhile-{round}")));
                assert_eq!(read(&lab, ["apiserver-1", "apiserver-2"][round % 2]).unwrap(), word);
            }
        });
        let rotated = lab.keelson(&["secrets", "rotate"]).attempt();
        is_over.store(true, Ordering::Relaxed);
        rotated.unwrap();
    });
    assert_hidden();

    // Every Secret opens with the new key alone, and none with the old one.
    let all = kubectl(&lab, "get secrets -o name").succeeds();
    let mut keys = keelson_api::yaml::document(&std::fs::read(pki(&lab, "encryption.yaml")).unwrap()).unwrap();
    keys["resources"][0]["providers"].as_array_mut().unwrap().truncate(1);
    let restart_with = |keys: &str| {
        lab.keelson(&["stop"]).succeeds();
        std::fs::write(pki(&lab, "encryption.yaml"), keys).unwrap();
        lab.keelson(&["start"]).succeeds();
    };
    restart_with(&old_keys);
    assert!(read(&lab, "apiserver-1").unwrap_err().contains("no key of --encryption-provider-config opens it"));
    std::fs::write(pki(&lab, "encryption.yaml"), keys.to_string()).unwrap();
    eventually_is(all, || kubectl(&lab, "get secrets -o name").attempt());
}

#[test]
fn another_lab_opens_a_backup_with_its_keys_and_old_plain_secrets_stay_readable() {
    let lab = Lab::without_nodes();
    let keys = std::fs::read_to_string(pki(&lab, "encryption.yaml")).unwrap();
    let plain = "{apiVersion: apiserver.config.k8s.io/v1, kind: EncryptionConfiguration, resources: [{resources: [secrets], providers: [identity: {}]}]}";
    for (config, name) in [(plain, "older"), (&keys, "first")] {
        std::fs::write(pki(&lab, "encryption.yaml"), config).unwrap();
        // Asking for the metrics makes the server look at the file.
        lab.metric(&["encryption_config"]);
        kubectl(&lab, &format!("create secret generic {name} --from-literal word={name}-word-in-full")).succeeds();
    }
    let backup = lab.home().join("backup");
    lab.keelson(&["store", "backup"]).arg(&backup).succeeds();
    assert_eq!(
        ["older", "first"].map(|name| holding(&lab.folder(), &format!("{name}-word-in-full")).is_empty()),
        [false, true]
    );

    let other = Lab::without_nodes();
    other.keelson(&["store", "restore"]).arg(&backup).succeeds();
    eventually_is("first-word-in-full", || read(&other, "apiserver-1"));
    eventually_is("secret/first\nsecret/older", || kubectl(&other, "get secrets -o name").attempt());
}
