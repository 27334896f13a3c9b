//! The `why` command: the program's own profiles, asked about one pod in the cluster as it is now.

mod explanation;
mod manifest;

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use keelson_api::core::{Node, Pod};
use keelson_client::{Client, Key, Query};

pub use self::explanation::{Explanation, Verdict};
use crate::cluster::for_each_surrounding;
use crate::engine::BACKOFF;
use crate::{Engine, Profile, Surrounding};

#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct Question {
    /// The pod, as pod/NAME or NAME
    #[arg(required_unless_present = "filename", conflicts_with = "filename")]
    pod: Option<String>,
    /// Answer for the pods and workloads of this manifest, without creating them; - is standard input
    #[arg(long, short, value_name = "FILE")]
    filename: Option<PathBuf>,
    /// The pod's namespace
    #[arg(long, short, default_value = "default")]
    namespace: String,
}

pub async fn answer(question: &Question, client: &Client, profiles: &[Arc<Profile>]) -> Result<()> {
    let subjects = subjects(question, client).await?;
    let mut engine = survey(client, profiles).await.context("cannot read the cluster")?;
    for (index, (title, mut pod)) in subjects.into_iter().enumerate() {
        let is_placed = question.filename.is_none() && !pod.spec.node_name.is_empty();
        let placed = is_placed.then(|| std::mem::take(&mut pod.spec.node_name));
        let own = profiles.iter().find(|profile| profile.name == pod.spec.scheduler_name);
        let (profile, pod) = (own.unwrap_or(&profiles[0]), Arc::new(pod));
        let explanation = engine.explain(profile, &pod);

        let outcome = match explanation.best() {
            Some(best) => format!("would go to {best}"),
            None if explanation.nodes.is_empty() => "has no node to go to".to_owned(),
            None => "fits no node".to_owned(),
        };
        let mut text = match placed {
            Some(node) => format!("{title} is on {node}. If it were new, it {outcome}.\n"),
            None => format!("{title} {outcome}.\n"),
        };
        if own.is_none() {
            let (theirs, ours) = (&pod.spec.scheduler_name, &profile.name);
            text += &format!("Its scheduler is {theirs}, whose rules may differ: these are those of {ours}.\n");
        }
        write!(std::io::stdout(), "{}{text}{explanation}", if index > 0 { "\n" } else { "" })?;
    }
    Ok(())
}

async fn subjects(Question { pod, filename, namespace }: &Question, client: &Client) -> Result<Vec<(String, Pod)>> {
    let api = client.api::<Pod>();
    let Some(path) = filename else {
        let asked = pod.as_deref().unwrap_or_default();
        let (kind, name) = asked.split_once('/').unwrap_or(("pod", asked));
        ensure!(
            ["pod", "pods", "po"].contains(&kind) && !name.is_empty(),
            "name a pod, as in pod/web, and not {asked:?}"
        );
        return Ok(vec![(format!("pod/{name}"), api.get(&Key::new(namespace, name)).await?)]);
    };
    let text = std::fs::read(if path == "-" { "/dev/stdin".as_ref() } else { path.as_path() });
    let stated = manifest::pods(&text.with_context(|| format!("cannot read {}", path.display()))?, namespace);
    let mut subjects = Vec::new();
    for (title, pod) in stated.with_context(|| path.display().to_string())? {
        // Defaults and admission add requests, tolerations and the priority.
        let admitted =
            api.rehearse_create(&pod).await.with_context(|| format!("a pod of {title} could not be made"))?;
        subjects.push((title, admitted));
    }
    Ok(subjects)
}

async fn survey(client: &Client, profiles: &[Arc<Profile>]) -> Result<Engine> {
    async fn record<K: Surrounding>(client: &Client, engine: &mut Engine) -> Result<()> {
        client.api::<K>().list(&Query::all()).await?.items.iter().for_each(|object| engine.record(object, true));
        Ok(())
    }
    let mut engine = Engine::with_profiles(profiles.iter().cloned(), BACKOFF);
    for_each_surrounding!(K => record::<K>(client, &mut engine).await?);
    client.api::<Node>().list(&Query::all()).await?.items.iter().for_each(|node| engine.apply_node(node));
    client.api::<Pod>().list(&Query::all()).await?.items.into_iter().for_each(|pod| engine.apply_pod(&Arc::new(pod)));
    Ok(engine)
}
