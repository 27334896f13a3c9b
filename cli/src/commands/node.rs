//! `keelson node`

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use keelson_api::coordination::Lease;
use keelson_api::core::{Node, Pod};
use keelson_api::meta::DeleteOptions;
use keelson_client::{Client, Key, Patch, Query, ResultExt};
use serde_json::json;

use crate::commands::down;
use crate::commands::progress::{say, step};
use crate::commands::startup::Startup;
use crate::fault::Ledger;
use crate::lab::inspect::Inspector;
use crate::lab::layout::{Host, MAX_NODES};
use crate::lab::programs::Role;
use crate::lab::{Choice, Lab, credentials, images, network, preflight};
use crate::system;

/// For pods to end in good order. Those that are left then go with their node.
const DRAIN_LIMIT: Duration = Duration::from_secs(60);
const REQUEST_LIMIT: Duration = Duration::from_secs(30);
const POLL_PAUSE: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    lab: Choice,
    #[command(subcommand)]
    verb: Verb,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Start one more node, with the images that the others have, and print its name
    Add,
    /// Move a node's pods away, and remove it with its files
    Remove { node: String },
}

pub fn run(args: Args) -> Result<()> {
    let (mut lab, _lock) = args.lab.open_locked()?;
    ensure!(lab.layout.shape.has_namespaces(), "this lab has no network for nodes; make one with nodes or --isolated");
    Inspector::new(&lab)?.object("/api/v1/nodes?limit=1").context("cannot reach the lab's API")?;
    match args.verb {
        Verb::Add => add(&mut lab),
        Verb::Remove { node } => {
            let host = lab.layout.shape.node(&node)?;
            step(&format!("Draining {host}"), || drain(&lab, host))?;
            step(&format!("Removing {host}"), || remove(&mut lab, host))
        }
    }
}

fn add(lab: &mut Lab) -> Result<()> {
    let nodes = &mut lab.layout.shape.nodes;
    let number = (1..=MAX_NODES).find(|number| !nodes.contains(number));
    let host = Host::Node(number.with_context(|| format!("a lab has at most {MAX_NODES} nodes"))?);
    nodes.insert(host.number());
    preflight::check(&lab.layout.shape)?;
    let interrupted = system::catch_interrupts()?;
    lab.save()?;
    let joined = step(&format!("Starting {host}"), || {
        credentials::add_node(lab, host).and_then(|()| network::plug_in(lab, host))?;
        Ledger::read(lab)?.renew_rules()?;
        let startup = Startup::new(lab, interrupted)?;
        startup.runtimes(&[host])?;
        // Before the agent starts, for the scheduler would send it pods at once.
        copy_images(lab, host)?;
        startup.agents(&[host]).and_then(|()| Ledger::read(lab)?.renew_service_route())
    });
    if joined.is_err() {
        step("Cleaning up", || remove(lab, host)).unwrap_or_else(|error| say(&format!("{error:#}")));
    }
    joined.and_then(|()| super::print(&format!("{host}\n")))
}

fn copy_images(lab: &Lab, to: Host) -> Result<()> {
    let (mut present, ledger) = (images::tagged(lab, to)?, Ledger::read(lab)?);
    for from in lab.layout.shape.node_hosts().filter(|host| *host != to) {
        // One that is down, or paused, has nothing to give.
        if ledger.affects(Role::Containerd.on(from)) || lab.running(Role::Containerd.on(from))?.is_none() {
            continue;
        }
        for image in images::tagged(lab, from)? {
            if !present.contains(&image) {
                images::copy(lab, &image, from, to)
                    .unwrap_or_else(|error| say(&format!("Leaving out {image}: {error:#}")));
                present.push(image);
            }
        }
    }
    Ok(())
}

fn drain(lab: &Lab, host: Host) -> Result<()> {
    let (inspector, agent) = (Inspector::new(lab)?, Role::NodeAgent.on(host));
    let can_end_pods = lab.running(agent)?.is_some() && !Ledger::read(lab)?.affects(agent);
    inspector.run_for(REQUEST_LIMIT + DRAIN_LIMIT, async {
        let (client, name) = (inspector.client(lab.layout.shape.control_hosts())?, host.to_string());
        let cordon = Patch::Merge(json!({"spec": {"unschedulable": true}}));
        client.api::<Node>().patch(&Key::cluster(&name), &cordon).await.optional()?;
        delete_pods(&client, host, &DeleteOptions::default()).await?;
        let ended = async {
            while can_end_pods && !client.api::<Pod>().list(&pods_on(host)).await?.items.is_empty() {
                tokio::time::sleep(POLL_PAUSE).await;
            }
            Ok(())
        };
        tokio::time::timeout(DRAIN_LIMIT, ended).await.unwrap_or(Ok(()))
    })
}

/// The record changes last, so that this can be repeated.
fn remove(lab: &mut Lab, host: Host) -> Result<()> {
    Ledger::read(lab)?.heal(|entry| entry.fault.names(host))?;
    down::power_off(lab, &[host]).and_then(|()| network::unplug(lab, host))?;
    let inspector = Inspector::new(lab)?;
    inspector.run_for(REQUEST_LIMIT, async {
        let (client, name) = (inspector.client(lab.layout.shape.control_hosts())?, host.to_string());
        let at_once = DeleteOptions { grace_period_seconds: Some(0), ..DeleteOptions::default() };
        client.api::<Node>().delete(&Key::cluster(&name), &at_once).await.optional()?;
        client.api::<Lease>().delete(&Key::new("kube-node-lease", &name), &at_once).await.optional()?;
        delete_pods(&client, host, &at_once).await
    })?;
    system::retry(down::SETTLE_LIMIT, || system::remove(&lab.data_folder(host)))?;
    let name = host.to_string();
    [lab.certificate(&name), lab.key(&name), lab.kubeconfig(&name)]
        .iter()
        .try_for_each(|file| system::remove(file.as_ref()))?;
    lab.layout.shape.nodes.remove(&host.number());
    Ledger::read(lab)?.renew_service_route().and_then(|()| lab.save())
}

fn pods_on(host: Host) -> Query {
    Query::all().field("spec.nodeName", &host.to_string())
}

async fn delete_pods(client: &Client, host: Host, options: &DeleteOptions) -> Result<()> {
    for pod in client.api::<Pod>().list(&pods_on(host)).await?.items {
        client.api::<Pod>().delete(&Key::of(&pod), options).await.optional()?;
    }
    Ok(())
}
