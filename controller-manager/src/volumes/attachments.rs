//! Keeps a VolumeAttachment for each CSI volume that a node's pods need, and lists those that are ready in the Node.
//!
//! An agent names a volume in `volumesInUse`, and then mounts it only if the same Node lists it as attached. So a volume
//! is struck from that list before it is detached, by a write that fails if the agent came between.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use keelson_api::Time;
use keelson_api::core::{AttachedVolume, Node, PersistentVolume, PersistentVolumeClaim, Pod};
use keelson_api::meta::ObjectMeta;
use keelson_api::storage::{CSIDriver, VolumeAttachment};
use keelson_api::volume::{attachment_name, needs_attaching};
use keelson_client::{Cache, Index, Key, Queue, Recorder, Subscription, delete_exactly};

use crate::clock::{Clock, remaining, sooner};
use crate::controller::{Context, Controller, Outcome, for_all};
use crate::notice::{Notice, announce};
use crate::writer::Writer;

const ACCOUNT: &str = "attachdetach-controller";
const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";
/// How long a node may be unready before its word that a volume is mounted no longer holds the volume there.
const PATIENCE_SECONDS: i64 = 360;

pub struct Attachments {
    attachments: Writer<VolumeAttachment>,
    by_node: Index<VolumeAttachment>,
    by_volume: Index<VolumeAttachment>,
    nodes: Writer<Node>,
    pods: Cache<Pod>,
    pods_by_node: Index<Pod>,
    pods_by_claim: Index<Pod>,
    claims: Cache<PersistentVolumeClaim>,
    volumes: Cache<PersistentVolume>,
    drivers: Cache<CSIDriver>,
    recorder: Recorder,
    now: Clock,
}

pub struct Observed<'a> {
    pub name: &'a str,
    pub node: Option<&'a Node>,
    /// The volumes that the node's pods need attached.
    pub wanted: &'a [Arc<PersistentVolume>],
    pub here: &'a [Arc<VolumeAttachment>],
    pub volume: &'a dyn Fn(&str) -> Option<Arc<PersistentVolume>>,
    pub attachments_of: &'a dyn Fn(&str) -> Vec<Arc<VolumeAttachment>>,
    pub now: Time,
}

#[derive(Default)]
pub struct Plan {
    pub listed: Vec<AttachedVolume>,
    pub detach: Vec<Arc<VolumeAttachment>>,
    pub attach: Vec<VolumeAttachment>,
    /// For the pods that use a volume, by its name.
    pub notices: BTreeMap<String, String>,
    pub again: Option<Duration>,
}

fn volume_of(attachment: &VolumeAttachment) -> &str {
    attachment.spec.source.persistent_volume_name.as_deref().unwrap_or_default()
}

impl Observed<'_> {
    pub fn plan(&self) -> Plan {
        let (mut plan, (is_believed, again)) = (Plan::default(), self.is_believed());
        for attachment in self.here.iter().filter(|it| !it.metadata.is_deleting()) {
            let Some(name) = self.unique_name(attachment) else { continue };
            let is_wanted = self.wanted.iter().any(|it| it.metadata.name == volume_of(attachment));
            let is_mounted = is_believed && self.node.is_some_and(|node| node.status.volumes_in_use.contains(&name));
            if !is_wanted && !is_mounted {
                plan.detach.push(attachment.clone());
            } else if attachment.status.attached {
                plan.listed.push(AttachedVolume { name, device_path: String::new() });
            } else if let Some(error) = &attachment.status.attach_error {
                plan.notices.insert(volume_of(attachment).to_owned(), error.message.clone());
            }
            plan.again = sooner(plan.again, again.filter(|_| is_mounted && !is_wanted));
        }
        plan.listed.sort_by(|one, other| one.name.cmp(&other.name));
        self.wanted.iter().for_each(|volume| self.attach(volume, &mut plan));
        plan
    }

    /// `None` for an attachment that is not ours. If its volume is gone, the Node still has the name.
    fn unique_name(&self, attachment: &VolumeAttachment) -> Option<String> {
        let stated = (self.volume)(volume_of(attachment)).and_then(|it| Some(it.spec.csi.as_ref()?.unique_name()));
        let listed = self.node.iter().flat_map(|node| &node.status.volumes_attached).map(|it| it.name.clone());
        stated.into_iter().chain(listed).find(|name| attachment_name(name, self.name) == attachment.metadata.name)
    }

    fn attach(&self, volume: &PersistentVolume, plan: &mut Plan) {
        let (Some(source), name) = (&volume.spec.csi, &volume.metadata.name) else { return };
        let all = (self.attachments_of)(name);
        if all.iter().any(|it| it.spec.node_name == self.name) {
            return;
        }
        let is_shared = volume.has_mode("ReadWriteMany") || volume.has_mode("ReadOnlyMany");
        if let Some(other) = all.first().filter(|_| !is_shared) {
            let why = format!("Multi-Attach error: it serves one node at a time, and {} has it", other.spec.node_name);
            plan.notices.insert(name.clone(), why);
            return;
        }
        let metadata = ObjectMeta::named("", &attachment_name(&source.unique_name(), self.name));
        let attachment = plan.attach.push_mut(VolumeAttachment { metadata, ..VolumeAttachment::default() });
        (attachment.spec.attacher, attachment.spec.node_name) = (source.driver.clone(), self.name.to_owned());
        attachment.spec.source.persistent_volume_name = Some(name.clone());
    }

    /// Whether `volumesInUse` counts, and for how much longer.
    fn is_believed(&self) -> (bool, Option<Duration>) {
        let Some(node) = self.node.filter(|node| node.spec.taints.iter().all(|taint| taint.key != OUT_OF_SERVICE))
        else {
            return (false, None);
        };
        let unready = node.status.conditions.iter().find(|it| it.r#type == "Ready" && it.status != "True");
        match unready.and_then(|it| it.last_transition_time).map(|since| remaining(since, PATIENCE_SECONDS, self.now)) {
            Some(left) => (left.is_some(), left),
            None => (true, None),
        }
    }
}

impl Controller for Attachments {
    /// A node's name.
    type Key = String;

    const NAME: &'static str = "attach-detach";
    /// Two workers could attach one volume to two nodes.
    const WORKERS: usize = 1;

    fn subscribe(&self, queue: &Queue<String>) -> Vec<Subscription> {
        let (pods, volumes, nodes) = (self.pods_by_claim.clone(), self.volumes.clone(), self.nodes.cache.clone());
        let users =
            move |claim: Key| Vec::from_iter(pods.get(&claim.to_string()).iter().map(|it| it.spec.node_name.clone()));
        let users_of_claim = users.clone();
        let users = move |volume: &PersistentVolume| {
            volume.spec.claim_ref.as_ref().map(|held| users(Key::new(&held.namespace, &held.name))).unwrap_or_default()
        };
        let users_of_volume = users.clone();
        let of_attachment = move |attachment: &VolumeAttachment| {
            let waiting = volumes.get(&Key::cluster(volume_of(attachment))).map(|volume| users(&volume));
            waiting.into_iter().flatten().chain([attachment.spec.node_name.clone()])
        };
        vec![
            self.pods.feed(queue, |pod| pod.claim_names().next().map(|_| pod.spec.node_name.clone())),
            self.claims.feed(queue, move |claim| users_of_claim(Key::of(claim))),
            self.volumes.feed(queue, users_of_volume),
            self.attachments.cache.feed(queue, of_attachment),
            self.nodes.cache.feed(queue, |node| [node.metadata.name.clone()]),
            self.drivers.feed(queue, move |_| Vec::from_iter(nodes.all().iter().map(|it| it.metadata.name.clone()))),
        ]
    }

    async fn reconcile(&self, name: &String) -> Outcome {
        let node = self.nodes.cache.get(&Key::cluster(name));
        let pods = node.iter().flat_map(|_| self.pods_by_node.get(name)).filter(|pod| !pod.is_finished());
        let uses =
            Vec::from_iter(pods.flat_map(|pod| self.needed_by(&pod).into_iter().map(move |it| (pod.clone(), it))));
        let wanted = BTreeMap::from_iter(uses.iter().map(|(_, volume)| (&volume.metadata.name, volume.clone())));
        let plan = Observed {
            name,
            node: node.as_deref(),
            wanted: &Vec::from_iter(wanted.into_values()),
            here: &self.by_node.get(name),
            volume: &|name| self.volumes.get(&Key::cluster(name)),
            attachments_of: &|name| self.by_volume.get(name),
            now: (self.now)(),
        }
        .plan();
        for (pod, PersistentVolume { metadata, .. }) in uses.iter().map(|(pod, volume)| (pod, &**volume)) {
            let message = plan.notices.get(&metadata.name).map(|why| format!("Cannot attach {}: {why}", metadata.name));
            announce(&self.recorder, &**pod, message.map(|message| Notice::warning("FailedAttachVolume", message)));
        }
        if let Some(node) = node {
            let mut listing = Node::clone(&node);
            listing.status.volumes_attached = plan.listed;
            self.nodes.report(&node, &listing).await?;
        }
        let writer = &self.attachments;
        for_all(&plan.detach, |it| async { writer.delete(it, &delete_exactly(&it.metadata)).await }).await?;
        for_all(&plan.attach, |it| async { writer.create(it).await.map(drop) }).await?;
        Ok(plan.again)
    }
}

impl Attachments {
    pub fn new(context: &Context) -> Self {
        let (client, caches) = (context.acting_as(ACCOUNT), &context.caches);
        let attachments = caches.of::<VolumeAttachment>();
        Self {
            attachments: context.writer(&client),
            by_node: attachments.index("node", |it| vec![it.spec.node_name.clone()]),
            by_volume: attachments.index("volume", |it| vec![volume_of(it).to_owned()]),
            nodes: context.writer(&client),
            pods_by_node: context.pods_by_node(),
            pods_by_claim: context.pods_by_claim(),
            pods: caches.of(),
            claims: caches.of(),
            volumes: caches.of(),
            drivers: caches.of(),
            recorder: Recorder::new(&client, ACCOUNT, ""),
            now: context.now,
        }
    }

    fn needed_by(&self, pod: &Pod) -> Vec<Arc<PersistentVolume>> {
        let needed = pod.claim_names().filter_map(|name| {
            let claim = self.claims.get(&Key::new(&pod.metadata.namespace, &name))?;
            let volume =
                self.volumes.get(&Key::cluster(&claim.spec.volume_name)).filter(|it| it.is_held_for(&claim))?;
            let driver = self.drivers.get(&Key::cluster(&volume.spec.csi.as_ref()?.driver));
            needs_attaching(driver.as_deref()).then_some(volume)
        });
        needed.collect()
    }
}
