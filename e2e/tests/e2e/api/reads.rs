use keelson_e2e::{Lab, Run};
use serde_json::Value;

use super::{CONFIG_MAPS, curl, kubectl, raw, text};

fn create(lab: &Lab, name: &str) {
    lab.apply(&format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}, labels: {{set: a}}}}}}"));
}

fn names(list: &Value) -> Vec<&str> {
    list["items"].as_array().unwrap().iter().map(|item| text(&item["metadata"]["name"])).collect()
}

#[test]
fn the_pages_of_a_list_show_one_moment() {
    let lab = Lab::without_nodes();
    ["a", "b", "c"].iter().for_each(|name| create(&lab, name));
    let first = &raw(&lab, &format!("{CONFIG_MAPS}?labelSelector=set&limit=2"))[0];
    kubectl(&lab, "delete configmap c").succeeds();
    create(&lab, "d");

    let rest =
        &raw(&lab, &format!("{CONFIG_MAPS}?labelSelector=set&continue={}", text(&first["metadata"]["continue"])))[0];
    assert_eq!((names(first), names(rest)), (vec!["a", "b"], vec!["c"]));
    assert_eq!(names(&raw(&lab, &format!("{CONFIG_MAPS}?labelSelector=set"))[0]), ["a", "b", "d"]);
    // From before the server started, so that only the store remembers.
    assert!(names(&raw(&lab, "/api/v1/namespaces?resourceVersion=1&resourceVersionMatch=Exact")[0]).is_empty());
}

#[test]
fn a_watch_resumes_and_follows_its_selector() {
    let lab = Lab::without_nodes();
    create(&lab, "a");
    let version = lab.field("configmap/a", ".metadata.resourceVersion").unwrap();
    create(&lab, "b");
    for change in ["annotate configmap a note=x", "label configmap a set-", "delete configmap a b"] {
        kubectl(&lab, change).succeeds();
    }
    create(&lab, "c");
    let watch = |options: &str| {
        let events = raw(&lab, &format!("{CONFIG_MAPS}?watch=1&labelSelector=set&timeoutSeconds=1&{options}"));
        let name = |event: &Value| event["object"]["metadata"]["name"].as_str().unwrap_or("-").to_owned();
        events.iter().map(|event| format!("{} {}", text(&event["type"]), name(event))).collect::<Vec<_>>()
    };

    assert_eq!(
        watch(&format!("resourceVersion={version}")),
        ["ADDED b", "MODIFIED a", "DELETED a", "DELETED b", "ADDED c"]
    );
    assert_eq!(watch(""), ["ADDED c"]);
    let streamed = watch("sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true");
    assert_eq!(streamed, ["ADDED c", "BOOKMARK -", "BOOKMARK -"]);
}

#[test]
fn the_api_describes_itself() {
    let lab = Lab::without_nodes();
    assert!(kubectl(&lab, "api-resources --api-group=apps").succeeds().contains("deploy"));
    for dialect in ["plaintext", "plaintext-openapiv2"] {
        let explained = kubectl(&lab, &format!("explain deployment.spec.replicas -o {dialect}")).succeeds();
        assert!(explained.contains("<integer>") && explained.contains("pods"), "{explained}");
    }
    let table = kubectl(&lab, "get namespace default").succeeds();
    assert_eq!(table.split_whitespace().take(5).collect::<Vec<_>>(), ["NAME", "STATUS", "AGE", "default", "Active"]);
}

#[test]
fn a_long_answer_is_compressed_for_a_client_that_takes_it() {
    let lab = Lab::without_nodes();
    let long = serde_json::json!({"metadata": {"name": "long"}, "data": {"a": "x".repeat(500_000)}});
    lab.kubectl(&["create", "--raw", CONFIG_MAPS, "-f", "-"]).input(&long.to_string()).succeeds();
    let path = format!("{CONFIG_MAPS}?fieldSelector=metadata.name=long");
    let answer = curl(&lab, &path).args(["--compressed", "-w", "%{size_download}"]).succeeds();
    let (list, sent) = answer.rsplit_once('\n').unwrap();
    assert_eq!(serde_json::from_str::<Value>(list).unwrap()["items"][0]["data"], long["data"]);
    assert!(sent.parse::<u32>().unwrap() < 50_000, "{sent}");
}

#[test]
fn a_page_of_a_compacted_revision_is_refused_though_nothing_of_its_kind_has_changed() {
    let lab = Lab::up(&["--nodes", "0", "--flag", "store:--auto-compaction-retention=1s"]);
    let page = |token: &str| {
        let answer = super::curl(&lab, &format!("/api/v1/namespaces?limit=1&continue={token}")).succeeds();
        serde_json::from_str::<serde_json::Value>(&answer).unwrap()
    };
    let first = page("");
    let next = || page(text(&first["metadata"]["continue"]));
    let refusal = keelson_e2e::eventually(|| Some(next()).filter(|it| it["code"] == 410).ok_or("it is still served"));
    assert_eq!(page(text(&refusal["metadata"]["continue"]))["items"][0]["metadata"]["name"], "kube-node-lease");
}
