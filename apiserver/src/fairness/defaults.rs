//! The FlowSchemas and priority levels that every cluster starts with, and the state of each schema.

use keelson_api::flowcontrol::{FlowSchema, FlowSchemaCondition, PriorityLevelConfiguration as Level};
use keelson_api::{Resource, Time};
use serde_json::{Value, json};

use crate::rest::amend;
use crate::server::Server;
use crate::status::Result;

/// Unless this is `false`, a default's spec is put back.
const AUTOUPDATE: &str = "apf.kubernetes.io/autoupdate-spec";

/// A name, its shares, the percentage that it lends, and its queues with the hand of them that one flow gets.
const QUEUING_LEVELS: [(&str, i32, i32, i32, i32); 6] = [
    ("leader-election", 10, 0, 16, 4),
    ("node-high", 40, 25, 64, 6),
    ("system", 30, 33, 64, 6),
    ("workload-high", 40, 50, 128, 6),
    ("workload-low", 100, 90, 128, 6),
    ("global-default", 20, 50, 128, 6),
];

fn named<T: Resource>(name: &str, spec: &Value) -> T {
    T::from_value(&json!({"metadata": {"name": name, "annotations": {AUTOUPDATE: "true"}}, "spec": spec}))
        .expect("the literal fits its kind")
}

pub fn levels() -> Vec<Level> {
    let limited = |name, shares, lent, response: Value| {
        let limited = json!({"nominalConcurrencyShares": shares, "lendablePercent": lent, "limitResponse": response});
        named(name, &json!({"type": "Limited", "limited": limited}))
    };
    let queuing = QUEUING_LEVELS.map(|(name, shares, lent, queues, hand)| {
        let queuing = json!({"queues": queues, "handSize": hand, "queueLengthLimit": 50});
        limited(name, shares, lent, json!({"type": "Queue", "queuing": queuing}))
    });
    let exempt = named("exempt", &json!({"type": "Exempt", "exempt": {}}));
    [exempt, limited("catch-all", 5, 0, json!({"type": "Reject"}))].into_iter().chain(queuing).collect()
}

pub fn schemas() -> Vec<FlowSchema> {
    let group = |name: &str| json!({"kind": "Group", "group": {"name": format!("system:{name}")}});
    let user = |name: &str| json!({"kind": "User", "user": {"name": format!("system:{name}")}});
    let (manager, scheduler) = (user("kube-controller-manager"), user("kube-scheduler"));
    let controllers = json!({"kind": "ServiceAccount", "serviceAccount": {"namespace": "kube-system", "name": "*"}});
    let anyone = json!([group("unauthenticated"), group("authenticated")]);

    let resources = |group, resources: &[&str], verbs: &[&str], cluster_scope: bool| json!({"apiGroups": [group], "resources": resources, "verbs": verbs, "namespaces": ["*"], "clusterScope": cluster_scope});
    let leases = |verbs| resources("coordination.k8s.io", &["leases"], verbs, false);
    let all = json!({
        "resourceRules": [resources("*", &["*"], &["*"], true)],
        "nonResourceRules": [{"verbs": ["*"], "nonResourceURLs": ["*"]}],
    });
    let probes =
        json!({"nonResourceRules": [{"verbs": ["get"], "nonResourceURLs": ["/healthz", "/readyz", "/livez"]}]});
    let elections = json!({"resourceRules": [leases(&["get", "create", "update"])]});
    let heartbeats =
        json!({"resourceRules": [resources("", &["nodes", "nodes/status"], &["*"], true), leases(&["*"])]});

    let (by_user, by_namespace) = (Some("ByUser"), Some("ByNamespace"));
    let table = [
        ("exempt", 1, "exempt", None, json!([group("masters")]), &all),
        ("probes", 2, "exempt", None, anyone.clone(), &probes),
        (
            "system-leader-election",
            100,
            "leader-election",
            by_user,
            json!([manager, scheduler, controllers]),
            &elections,
        ),
        ("system-node-high", 400, "node-high", by_user, json!([group("nodes")]), &heartbeats),
        ("system-nodes", 500, "system", by_user, json!([group("nodes")]), &all),
        ("kube-controller-manager", 800, "workload-high", by_namespace, json!([manager]), &all),
        ("kube-scheduler", 800, "workload-high", by_namespace, json!([scheduler]), &all),
        ("kube-system-service-accounts", 900, "workload-high", by_namespace, json!([controllers]), &all),
        ("service-accounts", 9000, "workload-low", by_user, json!([group("serviceaccounts")]), &all),
        ("global-default", 9900, "global-default", by_user, anyone.clone(), &all),
        ("catch-all", 10_000, "catch-all", by_user, anyone, &all),
    ];
    let schema = |(name, precedence, level, method, subjects, rule): (_, _, _, Option<&str>, _, &Value)| {
        let mut rule = rule.clone();
        rule["subjects"] = subjects;
        let spec = json!({
            "matchingPrecedence": precedence,
            "priorityLevelConfiguration": {"name": level},
            "distinguisherMethod": method.map(|method| json!({"type": method})),
            "rules": [rule],
        });
        named(name, &spec)
    };
    table.map(schema).into()
}

/// Puts back the defaults, and tells each schema whether its level is there.
pub async fn keep(server: &Server) -> Result<()> {
    macro_rules! restore {
        ($all:expr, $kind:ident) => {
            for default in $all {
                let restore = |held: Option<$kind>| match held {
                    Some(held) if held.metadata.annotation(AUTOUPDATE) == Some("false") => Some(held),
                    Some(held) => Some($kind { spec: default.spec.clone(), ..held }),
                    None => Some(default.clone()),
                };
                amend(server, "", &default.metadata.name, restore).await?;
            }
        };
    }
    restore!(levels(), Level);
    restore!(schemas(), FlowSchema);
    server.cache.catch_up(&server.store).await?;
    for entry in server.cache.of::<FlowSchema>().all("") {
        amend(server, "", &entry.name, |held| held.map(|schema| with_state(server, schema))).await?;
    }
    Ok(())
}

fn with_state(server: &Server, mut schema: FlowSchema) -> FlowSchema {
    let level = &schema.spec.priority_level_configuration.name;
    let (status, reason, state) = match server.cache.of::<Level>().get("", level) {
        Some(_) => ("False", "Found", "exists"),
        None => ("True", "NotFound", "does not exist"),
    };
    let conditions = &mut schema.status.conditions;
    // Its words are left alone, for they may be those of upstream's server.
    if !conditions.iter().any(|held| held.r#type == "Dangling" && held.status == status) {
        conditions.retain(|held| held.r#type != "Dangling");
        let [r#type, status, reason] = ["Dangling", status, reason].map(str::to_owned);
        let message = format!("The priority level {level:?} {state}");
        conditions.push(FlowSchemaCondition {
            r#type,
            status,
            reason,
            message,
            last_transition_time: Some(Time::now()),
        });
    }
    schema
}

#[cfg(test)]
mod tests {
    use keelson_api::Object;
    use keelson_kinds::Part;

    #[test]
    fn every_default_is_valid() {
        let levels = super::levels().into_iter().map(|level| Box::new(level) as Box<dyn Object>);
        for mut object in levels.chain(super::schemas().into_iter().map(|schema| Box::new(schema) as _)) {
            let kind = keelson_kinds::stored()
                .into_iter()
                .find(|kind| std::ptr::eq(kind.schema(), object.describe()))
                .unwrap();
            kind.fill_defaults(&mut *object);
            assert_eq!(kind.validate(&*object, None, Part::Main), [], "{}", object.metadata().name);
        }
    }
}
