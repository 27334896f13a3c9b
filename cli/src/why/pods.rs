//! Pods that do not run or are not ready, and the claims that they wait for.

use keelson_api::core::{ContainerStateTerminated, ContainerStatus, PersistentVolumeClaim, Pod};

use super::{Finding, Scene};

impl Scene {
    pub(super) fn pod(&self, pod: &Pod) -> Option<Finding> {
        let Pod { metadata, spec, status } = pod;
        if status.phase == "Succeeded" || pod.is_ready() {
            return None;
        }
        if status.phase == "Failed" && !status.reason.is_empty() {
            return Some(Finding::of(pod, format!("has failed with {}: {}", status.reason, status.message)));
        }
        if spec.node_name.is_empty() {
            return Some(self.unplaced(pod));
        }
        if let Some(node) = self.lost_node(pod) {
            return Some(Finding::of(pod, "is on a node that is not ready").because([node]));
        }
        let mut containers = status.init_container_statuses.iter().chain(&status.container_statuses);
        if let Some(finding) = containers.find_map(|container| self.container(pod, container)) {
            return Some(finding);
        }
        if status.phase == "Pending" {
            let event = self.last_event(metadata, &["FailedMount", "FailedAttachVolume", "FailedCreatePodSandBox"])?;
            return Some(Finding::of(pod, format!("cannot be set up: {}", event.message)).because(self.claims_of(pod)));
        }
        let gate = spec.readiness_gates.iter().find(|gate| !status.holds(&gate.condition_type))?;
        Some(
            Finding::of(pod, format!("waits for its readiness gate {}", gate.condition_type))
                .mend("look at the controller that sets it"),
        )
    }

    fn unplaced(&self, pod: &Pod) -> Finding {
        let claims = self.claims_of(pod);
        if claims.is_empty() {
            return Finding { unplaced: Some(pod.metadata.name.clone()), ..Finding::of(pod, "has no node") };
        }
        Finding::of(pod, "waits for its claims").because(claims)
    }

    pub(super) fn lost_node(&self, pod: &Pod) -> Option<Finding> {
        let node = self.nodes.iter().find(|node| node.metadata.name == pod.spec.node_name)?;
        let ready = node.status.conditions.iter().find(|it| it.r#type == "Ready" && it.status != "True")?;
        let remedy = "bring it back, or if it is off for good, delete the Node";
        Some(Finding::of(node, format!("is not ready: {}", ready.message)).mend(remedy))
    }

    fn container(&self, pod: &Pod, status: &ContainerStatus) -> Option<Finding> {
        let ContainerStatus { name, state, last_state, restart_count, .. } = status;
        let tell = |problem: String| Finding::of(pod, format!("has the container {name}, which {problem}"));
        let probe = self.last_event(&pod.metadata, &["Unhealthy"]).map(|event| &event.message);
        match state.waiting.as_deref().map(|it| (it.reason.as_str(), &it.message)) {
            Some(("ErrImagePull" | "ImagePullBackOff" | "ErrImageNeverPull" | "InvalidImageName", message)) => {
                let remedy = "check the image's name and imagePullSecrets; in a lab, `keelson image import` it";
                return Some(tell(format!("lacks its image {}: {message}", status.image)).mend(remedy));
            }
            Some(("CreateContainerConfigError" | "CreateContainerError" | "RunContainerError", message)) => {
                return Some(tell(format!("cannot start: {message}")).mend("make what is missing, or correct the pod"));
            }
            _ if status.ready => return None,
            _ => {}
        }
        let end = state.terminated.as_deref().or(last_state.terminated.as_deref());
        let is_init = pod.spec.init_containers.iter().any(|it| it.name == *name && !it.is_sidecar());
        let is_done =
            |end: &ContainerStateTerminated| end.exit_code == 0 && (is_init || pod.spec.restart_policy != "Always");
        let logs = format!("kubectl logs -n {} {} -c {name}", pod.metadata.namespace, pod.metadata.name);
        let Some(end) = end.filter(|end| !is_done(end)) else {
            state.running.as_ref()?;
            return Some(match probe.filter(|_| !is_init) {
                Some(message) => tell(format!("fails its probe: {message}")).mend("check the probe's port and path"),
                None => tell("is still starting".to_owned()).mend(format!("read `{logs}`")),
            });
        };
        let (how, remedy) = match probe.filter(|message| !message.starts_with("Readiness")) {
            _ if end.reason == "OOMKilled" => ("ran out of memory".to_owned(), "raise its memory limit".to_owned()),
            Some(message) => (format!("was stopped for its probe: {message}"), "mend or loosen the probe".to_owned()),
            None if end.exit_code == 0 => {
                ("ended by itself".to_owned(), "keep it running, or make it a Job".to_owned())
            }
            None => {
                let previous = if state.terminated.is_some() { "" } else { " --previous" };
                let said = if end.message.is_empty() { String::new() } else { format!(": {}", end.message) };
                (format!("exited with {}{said}", end.exit_code), format!("read `{logs}{previous}`"))
            }
        };
        Some(tell(format!("has had {restart_count} restarts, and last {how}")).mend(remedy))
    }

    /// A claim that waits for a pod is not what that pod waits for.
    fn claims_of(&self, pod: &Pod) -> Vec<Finding> {
        let one = |name: String| match self.claims.iter().find(|claim| claim.metadata.name == name) {
            Some(claim) => self.claim(claim).filter(|_| !self.awaits_pod(claim)),
            None => {
                let subject = format!("persistentvolumeclaim/{name}");
                Some(Finding { subject, problem: "does not exist".to_owned(), ..Finding::default() }.mend("create it"))
            }
        };
        pod.claim_names().filter_map(one).collect()
    }

    fn binding_event(&self, claim: &PersistentVolumeClaim) -> Option<&keelson_api::core::Event> {
        let last = |reasons| self.last_event(&claim.metadata, reasons);
        let faults = last(&["ProvisioningFailed", "VolumeMismatch", "FailedBinding"]);
        faults.or_else(|| last(&["ExternalProvisioning"])).or_else(|| last(&["WaitForFirstConsumer"]))
    }

    fn awaits_pod(&self, claim: &PersistentVolumeClaim) -> bool {
        self.binding_event(claim).is_some_and(|event| event.reason == "WaitForFirstConsumer")
    }

    pub(super) fn claim(&self, claim: &PersistentVolumeClaim) -> Option<Finding> {
        match claim.status.phase.as_str() {
            "Bound" => return None,
            "Lost" => {
                let problem = format!("has lost its volume {}", claim.spec.volume_name);
                return Some(Finding::of(claim, problem).mend("make that volume again, or replace the claim"));
            }
            _ => {}
        }
        if self.awaits_pod(claim) {
            let finding = Finding::of(claim, "is bound only once a pod that uses it gets a node");
            return Some(match self.users(&claim.metadata.name).next() {
                Some(pod) => finding.because([Finding {
                    unplaced: Some(pod.metadata.name.clone()),
                    ..Finding::of(pod, "has no node")
                }]),
                None => finding.mend("create such a pod"),
            });
        }
        let event = self.binding_event(claim);
        let told = event.map_or(String::new(), |event| format!(": {}", event.message));
        let free = self.volumes.iter().filter(|volume| volume.is_free());
        let misfits = free.filter_map(|it| Some(Finding::of(it, format!("is free, but {}", it.mismatch(claim)?))));
        let remedy = match event.map(|event| event.reason.as_str()) {
            Some("ExternalProvisioning") => "check that this provisioner runs",
            _ => "correct the claim or its class, or make a volume that suits it",
        };
        Some(Finding::of(claim, format!("has no volume{told}")).because(misfits).mend(remedy))
    }

    pub(super) fn users<'a>(&'a self, claim: &'a str) -> impl Iterator<Item = &'a Pod> {
        self.pods.iter().filter(move |pod| pod.claim_names().any(|name| name == claim))
    }
}
