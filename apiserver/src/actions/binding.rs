//! Gives a pod its node, once.

use axum::response::Response;
use keelson_api::core::{Binding, Pod, PodCondition};
use keelson_api::meta::Status;
use keelson_api::{Object, Resource, Time, names};
use keelson_kinds::{Part, downcast};

use super::{admitted, created, validate};
use crate::http::Call;
use crate::rest::{Edit, Plan, Target, change, dry_run};
use crate::server::Server;
use crate::status::{Error, Result, Subject};

pub async fn bind(call: &Call) -> Result<Response> {
    let (binding, access) = (admitted::<Binding>(call).await?, &call.access);
    if !access.name.is_empty() && binding.metadata.name != access.name {
        return Err(Error::bad_request("name in URL does not match name in Binding object"));
    }
    validate(&binding, |at| {
        at.field("metadata.name").present_and_follows(&binding.metadata.name, names::dns_subdomain);
        at.field("target.kind").one_of(&binding.target.kind, &["", "Node"]);
        at.field("target.name").present_and_follows(&binding.target.name, names::dns_subdomain);
    })?;
    let (server, dry_run) = (&*call.server, dry_run("CreateOptions", call.query.all("dryRun"))?);
    let target = Target {
        source: &server.cache.of::<Pod>().into(),
        namespace: &access.namespace,
        name: &binding.metadata.name,
        dry_run,
        fence: call.fence.as_ref(),
    };
    change(server, target, &Bind { server, binding: &binding }).await?;
    created(call, &Status { status: "Success".to_owned(), code: 201, ..Status::default() })
}

struct Bind<'a> {
    server: &'a Server,
    binding: &'a Binding,
}

impl Edit for Bind<'_> {
    async fn plan(&self, old: Option<&dyn Object>) -> Result<Plan> {
        let Binding { metadata: sent, target } = self.binding;
        let old = old.and_then(downcast::<Pod>).ok_or_else(|| Subject::new(Pod::TYPE, &sent.name).not_found())?;
        if let Some(why) = obstacle(self.binding, old) {
            return Err(Subject { group: "", resource: "pods/binding", name: &sent.name }.conflict(why));
        }
        let mut pod = old.clone();
        pod.metadata.annotations.extend(sent.annotations.clone());
        let faults = self.server.cache.of::<Pod>().kind.validate(&pod, Some(old), Part::Status);
        if !faults.is_empty() {
            return Err(Error::invalid("", "Pod", &sent.name, &faults));
        }
        pod.spec.node_name.clone_from(&target.name);
        pod.status.nominated_node_name.clear();
        let scheduled =
            PodCondition { r#type: "PodScheduled".to_owned(), status: "True".to_owned(), ..Default::default() };
        pod.status.set_condition(scheduled, Time::now());
        Ok(Plan::Put(Box::new(pod)))
    }
}

fn obstacle(Binding { metadata: sent, .. }: &Binding, Pod { metadata, spec, .. }: &Pod) -> Option<String> {
    let differs = |wanted: &str, actual: &str| !wanted.is_empty() && wanted != actual;
    let why = match () {
        () if differs(&sent.uid, &metadata.uid) => "has another UID".to_owned(),
        () if differs(&sent.resource_version, &metadata.resource_version) => "has been modified".to_owned(),
        () if metadata.is_deleting() => "is being deleted, cannot be assigned to a host".to_owned(),
        () if !spec.node_name.is_empty() => format!("is already assigned to node {:?}", spec.node_name),
        () if !spec.scheduling_gates.is_empty() => "has non-empty .spec.schedulingGates".to_owned(),
        () => return None,
    };
    Some(format!("pod {} {why}", metadata.name))
}
