use keelson_api::Message;
use keelson_api::core::Pod;
use serde_json::json;

use super::*;

fn writer(manager: &str) -> Writer<'_> {
    Writer { manager, api_version: "v1", subresource: "", ignored: &["status"], now: Time::now() }
}

#[derive(Default)]
struct Live {
    value: Value,
    owners: Owners,
}

impl Live {
    fn apply(&mut self, manager: &str, config: Value, force: bool) -> Result<(), ApplyError> {
        let mut owners = self.owners.clone();
        self.value = owners.apply(writer(manager), &self.value, &config, Shape::of(Pod::schema()), force)?;
        self.owners = Owners::read(&owners.into_entries()).unwrap();
        Ok(())
    }

    fn update(&mut self, manager: &str, new: Value) {
        self.owners.update(writer(manager), &self.value, &new, Shape::of(Pod::schema()));
        self.value = new;
    }

    fn paths(&self, manager: &str) -> Vec<String> {
        self.owners.0.iter().filter(|(entry, _)| entry.manager == manager).flat_map(|(_, set)| set.paths()).collect()
    }
}

fn labels(labels: Value) -> Value {
    json!({"metadata": {"name": "web", "labels": labels}})
}

#[test]
fn a_field_goes_when_its_last_owner_drops_it() {
    let mut live = Live::default();
    live.apply("a", labels(json!({"own": "1", "shared": "1"})), false).unwrap();
    live.apply("b", labels(json!({"shared": "1"})), false).unwrap();
    live.apply("a", json!({"metadata": {"name": "web"}}), false).unwrap();
    assert_eq!(live.value, labels(json!({"shared": "1"})));
    live.apply("b", json!({"metadata": {"name": "web"}}), false).unwrap();
    assert_eq!(live.value, json!({"metadata": {"name": "web"}}));
}

#[test]
fn changing_anothers_field_conflicts_until_forced() {
    let pod = |image| json!({"spec": {"containers": [{"name": "web", "image": image}]}});
    let path = r#".spec.containers[name="web"].image"#.to_owned();
    let mut live = Live::default();
    live.update("editor", pod("one"));
    let conflict = Conflict { owner: r#""editor" using v1"#.to_owned(), path: path.clone() };
    assert_eq!(live.apply("a", pod("two"), false), Err(ApplyError::Conflicts(vec![conflict])));
    live.apply("a", pod("two"), true).unwrap();
    assert_eq!(live.value, pod("two"));
    assert!(live.paths("a").contains(&path) && !live.paths("editor").contains(&path));
}

#[test]
fn items_of_several_managers_keep_their_order() {
    let pod = |names: &[&str]| json!({"spec": {"volumes": names.iter().map(|name| json!({"name": name})).collect::<Vec<_>>()}});
    let mut live = Live::default();
    live.apply("a", pod(&["x", "y"]), false).unwrap();
    live.apply("b", pod(&["other"]), false).unwrap();
    live.apply("a", pod(&["new", "y", "x", "last"]), false).unwrap();
    assert_eq!(live.value, pod(&["new", "y", "x", "other", "last"]));
    live.apply("a", pod(&["x"]), false).unwrap();
    assert_eq!(live.value, pod(&["x", "other"]));
}

#[test]
fn a_key_that_is_left_out_takes_its_default() {
    let pod = |port| json!({"spec": {"containers": [{"name": "web", "ports": [port]}]}});
    let mut live = Live::default();
    live.update("editor", pod(json!({"containerPort": 80, "protocol": "TCP"})));
    live.apply("a", pod(json!({"containerPort": 80, "name": "http"})), false).unwrap();
    assert_eq!(live.value, pod(json!({"containerPort": 80, "protocol": "TCP", "name": "http"})));
}

#[test]
fn items_that_cannot_be_told_apart_are_refused() {
    for (volumes, complaint) in [(json!([{"name": "a"}, {"name": "a"}]), "duplicate"), (json!([{}]), "omits its key")] {
        let error = Live::default().apply("a", json!({"spec": {"volumes": volumes}}), false).unwrap_err();
        assert!(
            matches!(&error, ApplyError::Malformed(text) if text.starts_with(".spec.volumes") && text.contains(complaint))
        );
    }
}

#[test]
fn an_update_owns_what_it_changed_and_nothing_it_cannot_write() {
    let mut live = Live { value: json!({"metadata": {}}), ..Live::default() };
    live.update("a", json!({"metadata": {"name": "web", "labels": {"app": "web"}}, "status": {"phase": "Running"}}));
    assert_eq!(live.owners.0[0].1.to_value(), json!({"f:metadata": {"f:labels": {".": {}, "f:app": {}}}}));
}

#[test]
fn the_number_of_updaters_is_bounded() {
    let (mut live, mut all) = (Live::default(), json!({}));
    for manager in (0..25).map(|number| number.to_string()) {
        all[&manager] = json!("x");
        live.update(&manager, labels(all.clone()));
    }
    assert_eq!(live.owners.0.len(), MAX_UPDATERS);
    assert_eq!(live.paths(FOLDED).iter().filter(|path| path.starts_with(".metadata.labels.")).count(), 16);
}
