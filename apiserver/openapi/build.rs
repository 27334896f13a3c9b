//! Takes the descriptions that `kubectl explain` prints from `k8s-openapi`, so that the program need not link it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::{env, fs, io};

use k8s_openapi::api::*;
use k8s_openapi::apimachinery::pkg::apis::meta;
use k8s_openapi::schemars::SchemaGenerator;

fn main() -> io::Result<()> {
    let mut generator = SchemaGenerator::default();
    macro_rules! reach {
        ($($group:ident: $($kind:ident)*;)*) => { $($(generator.subschema_for::<$group::v1::$kind>();)*)* };
    }
    reach! {
        apps: Deployment ReplicaSet;
        authentication: SelfSubjectReview TokenRequest TokenReview;
        authorization: LocalSubjectAccessReview SelfSubjectAccessReview SelfSubjectRulesReview SubjectAccessReview;
        autoscaling: Scale;
        coordination: Lease;
        core: Binding ConfigMap Event Namespace Node Pod ReplicationController Secret ServiceAccount;
        events: Event;
        meta: DeleteOptions ListMeta Status;
        rbac: ClusterRole ClusterRoleBinding Role RoleBinding;
    }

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
