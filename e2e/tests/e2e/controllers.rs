//! The controllers that need no containers. Nodes here are only objects.

use keelson_e2e::{Lab, Run, eventually, eventually_is};

fn kubectl(lab: &Lab, line: &str) -> String {
    lab.kubectl(&line.split(' ').collect::<Vec<_>>()).succeeds()
}

fn names(lab: &Lab, line: &str) -> Result<String, String> {
    lab.kubectl(&["get", "-o", "jsonpath={.items[*].metadata.name}"]).args(line.split(' ')).attempt()
}

fn count(lab: &Lab, line: &str) -> Result<usize, String> {
    Ok(names(lab, line)?.split_whitespace().count())
}

#[test]
fn dependents_are_collected_orphaned_or_waited_for() {
    let lab = Lab::without_nodes();
    kubectl(&lab, "create deployment web --image web --replicas 2");
    eventually_is(2, || count(&lab, "pods"));
    let pods = names(&lab, "pods").unwrap();

    kubectl(&lab, "delete deployment web --cascade=orphan --timeout 120s");
    assert_eq!(lab.field("replicasets", ".items[*].metadata.ownerReferences").unwrap(), "");
    kubectl(&lab, "create deployment web --image web --replicas 2");
    eventually_is("web", || lab.field("replicasets", ".items[*].metadata.ownerReferences[*].name"));
    assert_eq!(names(&lab, "pods").unwrap(), pods, "the adopted ReplicaSet keeps its pods");

    let held = pods.split(' ').next().unwrap();
    kubectl(&lab, &format!(r#"patch pod {held} -p {{"metadata":{{"finalizers":["example.com/hold"]}}}}"#));
    kubectl(&lab, "delete deployment web --cascade=foreground --wait=false");
    eventually_is(held, || names(&lab, "pods"));
    assert_eq!(count(&lab, "deployments,replicasets"), Ok(2));
    kubectl(&lab, &format!(r#"patch pod {held} -p {{"metadata":{{"finalizers":null}}}}"#));
    eventually_is("", || names(&lab, "deployments,replicasets,pods"));
}

#[test]
fn a_cycle_of_owners_goes_in_the_foreground() {
    let lab = Lab::without_nodes();
    let uids =
        ["egg", "hen"].map(|name| kubectl(&lab, &format!("create configmap {name} -o jsonpath={{.metadata.uid}}")));
    for (name, owner, uid) in [("hen", "egg", &uids[0]), ("egg", "hen", &uids[1])] {
        let owner = format!(
            r#"{{"apiVersion":"v1","kind":"ConfigMap","name":"{owner}","uid":"{uid}","blockOwnerDeletion":true}}"#
        );
        kubectl(&lab, &format!(r#"patch configmap {name} -p {{"metadata":{{"ownerReferences":[{owner}]}}}}"#));
    }
    kubectl(&lab, "delete configmap egg --cascade=foreground --timeout 120s");
    eventually_is("kube-root-ca.crt", || names(&lab, "configmaps"));
}

#[test]
fn a_stateful_sets_claims_stay_or_go_as_its_policy_says() {
    let lab = Lab::without_nodes();
    lab.apply(
        "---\n{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: db}, spec: {replicas: 3, podManagementPolicy: Parallel,
          ordinals: {start: 4}, selector: {matchLabels: {app: db}},
          template: {metadata: {labels: {app: db}}, spec: {containers: [{name: db, image: db}]}},
          volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]}}",
    );
    eventually_is("db-4 db-5 db-6", || names(&lab, "pods"));
    kubectl(&lab, "scale statefulset db --replicas 2");
    eventually_is("db-4 db-5 data-db-4 data-db-5 data-db-6", || names(&lab, "pods,pvc"));

    let policy = r#"{"whenScaled":"Delete","whenDeleted":"Delete"}"#;
    kubectl(
        &lab,
        &format!(
            r#"patch statefulset db -p {{"spec":{{"replicas":1,"persistentVolumeClaimRetentionPolicy":{policy}}}}}"#
        ),
    );
    eventually_is("db-4 data-db-4 data-db-6", || names(&lab, "pods,pvc"));
    kubectl(&lab, "delete statefulset db");
    eventually_is("data-db-6", || names(&lab, "pods,pvc"));
}

#[test]
fn a_budget_lets_a_pod_be_evicted_only_while_enough_others_are_ready() {
    let lab = Lab::without_nodes();
    kubectl(&lab, "create deployment web --image web --replicas 2");
    kubectl(&lab, "create pdb web --selector app=web --max-unavailable 1");
    eventually_is(2, || count(&lab, "pods"));
    let pods = names(&lab, "pods").unwrap();
    let ready = r#"{"status":{"phase":"Running","conditions":[{"type":"Ready","status":"True"}]}}"#;
    pods.split(' ').for_each(|pod| drop(kubectl(&lab, &format!("patch pod {pod} --subresource status -p {ready}"))));
    eventually_is("1", || lab.field("pdb/web", ".status.disruptionsAllowed"));

    let evict = |pod: &str| {
        let mut command =
            lab.kubectl(&["create", "--raw", &format!("/api/v1/namespaces/default/pods/{pod}/eviction"), "-f", "-"]);
        command
            .input(&format!(r#"{{"apiVersion":"policy/v1","kind":"Eviction","metadata":{{"name":"{pod}"}}}}"#))
            .attempt()
    };
    let (first, second) = pods.split_once(' ').unwrap();
    evict(first).unwrap();
    eventually_is("1", || lab.field("pdb/web", ".status.currentHealthy"));
    assert!(evict(second).unwrap_err().contains("disruption budget"));
}

#[test]
fn a_namespace_is_furnished_and_in_the_end_emptied() {
    let lab = Lab::without_nodes();
    kubectl(&lab, "create namespace shop");
    let furniture = || names(&lab, "serviceaccounts,configmaps -n shop");
    eventually_is("default kube-root-ca.crt", furniture);
    let authorities = || lab.kubectl(&["get", "cm/kube-root-ca.crt", "-n", "shop", "-o", "jsonpath={.data}"]).attempt();
    let published = authorities().unwrap();
    assert!(published.contains("BEGIN CERTIFICATE"), "{published}");

    kubectl(&lab, "delete serviceaccount default -n shop");
    kubectl(&lab, r#"patch configmap kube-root-ca.crt -n shop -p {"data":{"ca.crt":"spoilt"}}"#);
    eventually_is("default kube-root-ca.crt", furniture);
    eventually_is(published, authorities);

    kubectl(&lab, "create deployment web --image web -n shop");
    lab.apply(
        "---\n{apiVersion: v1, kind: Secret, metadata: {name: held, namespace: shop, finalizers: [example.com/hold]}}",
    );
    kubectl(&lab, "delete namespace shop --wait=false");
    eventually_is("Objects that remain: secrets (1)", || {
        lab.field("namespace/shop", r#".status.conditions[?(@.type=="NamespaceContentRemaining")].message"#)
    });
    kubectl(&lab, r#"patch secret held -n shop -p {"metadata":{"finalizers":null}}"#);
    eventually_is("", || names(&lab, "namespaces --field-selector metadata.name=shop"));
}

#[test]
fn a_labelled_role_adds_to_view_and_through_it_to_admin() {
    let lab = Lab::without_nodes();
    let admin_has_carts = || Ok(lab.field("clusterrole/admin", ".rules[*].resources")?.contains("carts"));
    lab.apply(
        "---\n{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole,
          metadata: {name: carts, labels: {rbac.authorization.k8s.io/aggregate-to-view: 'true'}},
          rules: [{apiGroups: [shop.test], resources: [carts], verbs: [get]}]}",
    );
    eventually_is(true, admin_has_carts);
    kubectl(&lab, "delete clusterrole carts");
    eventually_is(false, admin_has_carts);
}

#[test]
fn a_node_gets_a_range_and_taints_and_loses_the_pods_that_cannot_bear_them() {
    let lab = Lab::without_nodes();
    let add = |name: &str, range: &str| {
        lab.add_idle_node(name);
        eventually_is(range, || lab.field(&format!("node/{name}"), ".spec.podCIDR"));
    };
    add("a", "10.244.0.0/24");
    add("b", "10.244.1.0/24");
    kubectl(&lab, "delete node a");
    add("c", "10.244.0.0/24");

    kubectl(
        &lab,
        r#"patch node b --subresource status -p {"status":{"conditions":[{"type":"Ready","status":"True"}]}}"#,
    );
    kubectl(&lab, "cordon b");
    eventually_is("node.kubernetes.io/unschedulable", || lab.field("node/b", ".spec.taints[*].key"));

    for (name, tolerations) in [
        ("plain", "[]"),
        ("brief", "[{key: repair, effect: NoExecute, tolerationSeconds: 1}]"),
        ("hardy", "[{key: repair}]"),
    ] {
        lab.apply(&format!(
            "---\n{{apiVersion: v1, kind: Pod, metadata: {{name: {name}}}, spec: {{nodeName: b, tolerations: {tolerations},
              containers: [{{name: web, image: web}}]}}}}"
        ));
    }
    kubectl(&lab, "taint node b repair:NoExecute");
    eventually_is("brief plain", || lab.field("pods", ".items[?(@.metadata.deletionTimestamp)].metadata.name"));
    assert_eq!(lab.field("pod/plain", ".status.conditions[*].reason").unwrap(), "DeletionByTaintManager");
}

#[test]
fn a_frozen_leader_is_replaced_and_wakes_as_a_standby() {
    let lab = Lab::up(&["--nodes", "0", "--control-planes", "2"]);
    let first = lab.leader("controller-manager");
    lab.signal(&first, "STOP");
    kubectl(&lab, "create deployment web --image web --replicas 5");
    eventually_is(5, || count(&lab, "pods"));
    let (pods, second) = (names(&lab, "pods").unwrap(), lab.leader("controller-manager"));

    lab.signal(&first, "CONT");
    let log = lab.folder().join(format!("logs/{first}.log"));
    eventually(|| std::fs::read_to_string(&log).unwrap().find("lost the lead").ok_or("it has not stood down"));
    lab.signal(&second, "TERM");
    eventually_is(first, || Ok(lab.leader("controller-manager")));
    assert_eq!(names(&lab, "pods").unwrap(), pods);
    kubectl(&lab, "scale deployment web --replicas 1");
    eventually_is(1, || count(&lab, "pods"));
}
