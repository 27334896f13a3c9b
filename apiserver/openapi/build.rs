//! Takes the descriptions that `kubectl explain` prints from `k8s-openapi`, so that the program need not link it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::{env, fs, io};

use k8s_openapi::api::*;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions;
use k8s_openapi::apimachinery::pkg::apis::meta;
use k8s_openapi::kube_aggregator::pkg::apis::apiregistration;
use k8s_openapi::schemars::SchemaGenerator;

fn main() -> io::Result<()> {
    let mut generator = SchemaGenerator::default();
    macro_rules! reach {
        ($($group:ident: $($kind:ident)*;)*) => { $($(generator.subschema_for::<$group::v1::$kind>();)*)* };
    }
    reach! {
        admissionregistration: MutatingWebhookConfiguration ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding
            ValidatingWebhookConfiguration;
        apiextensions: CustomResourceDefinition;
        apiregistration: APIService;
        apps: ControllerRevision DaemonSet Deployment ReplicaSet StatefulSet;
        authentication: SelfSubjectReview TokenRequest TokenReview;
        authorization: LocalSubjectAccessReview SelfSubjectAccessReview SelfSubjectRulesReview SubjectAccessReview;
        autoscaling: HorizontalPodAutoscaler Scale;
        batch: CronJob Job;
        certificates: CertificateSigningRequest;
        coordination: Lease;
        core: Binding ComponentStatus ConfigMap Endpoints Event LimitRange Namespace Node PersistentVolume
            PersistentVolumeClaim Pod PodTemplate ReplicationController ResourceQuota Secret Service ServiceAccount;
        discovery: EndpointSlice;
        events: Event;
        flowcontrol: FlowSchema PriorityLevelConfiguration;
        meta: DeleteOptions ListMeta Status;
        networking: IPAddress Ingress IngressClass NetworkPolicy ServiceCIDR;
        node: RuntimeClass;
        policy: Eviction PodDisruptionBudget;
        rbac: ClusterRole ClusterRoleBinding Role RoleBinding;
        resource: DeviceClass ResourceClaim ResourceClaimTemplate ResourceSlice;
        scheduling: PriorityClass;
        storage: CSIDriver CSINode CSIStorageCapacity StorageClass VolumeAttachment VolumeAttributesClass;
    }
    generator.subschema_for::<autoscaling::v2::HorizontalPodAutoscaler>();

    // By `DEFINITION` and by `DEFINITION/FIELD`.
    let mut descriptions = BTreeMap::new();
    for (name, definition) in generator.definitions() {
        let fields = definition["properties"].as_object().into_iter().flatten();
        let described =
            fields.map(|(field, schema)| (format!("{name}/{field}"), schema)).chain([(name.clone(), definition)]);
        descriptions.extend(described.filter_map(|(key, schema)| Some((key, schema["description"].as_str()?))));
    }
    println!("cargo::rerun-if-changed=build.rs");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    fs::write(out.join("descriptions.json"), serde_json::to_vec(&descriptions)?)
}
