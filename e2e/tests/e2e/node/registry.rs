//! Images from a registry that wants a password. It runs on the node's loopback, where containerd needs no TLS.

use std::fs;

use keelson_e2e::{NEXT_IMAGE, Run, eventually, eventually_is};
use serde_json::json;

use super::{Node, SERVE};

const PRIVATE: &str = "127.0.0.1:5000/web:v2";
/// The user `reader`, with the password `sesame`.
const PASSWORDS: &str = "reader:$2b$04$eKbvyj32ZQxuIHcHmFyeDeSW2u0owa.okYI19Wh0EGAKrMIe6r752";

fn publish(node: &Node) {
    let home = node.0.home();
    let settings = json!({
        "version": "0.1",
        "storage": {"inmemory": {}},
        "http": {"addr": "127.0.0.1:5000"},
        "auth": {"htpasswd": {"realm": "test", "path": home.join("passwords")}},
    });
    fs::write(home.join("passwords"), PASSWORDS).unwrap();
    fs::write(home.join("registry.yaml"), settings.to_string()).unwrap();
    node.shell(&format!("docker-registry serve '{}/registry.yaml' >/dev/null 2>&1 &", home.display())).unwrap();
    eventually(|| node.shell(&format!("ctr images push --plain-http --user reader:sesame {PRIVATE} {NEXT_IMAGE}")));
}

#[test]
fn a_private_image_comes_with_a_secret() {
    let node = Node::with(&[]);
    publish(&node);
    let waiting = |pod: &str| node.0.field(&format!("pod/{pod}"), ".status.containerStatuses[0].state.waiting.reason");
    node.create("never", json!({}), json!({"image": PRIVATE, "imagePullPolicy": "Never"}), SERVE);
    eventually_is("ErrImageNeverPull", || waiting("never"));
    node.0.kubectl(&["delete", "pod", "never"]).succeeds();

    let login = |name: &str, password: &str| {
        let words = ["create", "secret", "docker-registry", name, "--docker-server", "127.0.0.1:5000"];
        node.0.kubectl(&words).args(["--docker-username", "reader", "--docker-password", password]).succeeds();
        json!({"name": name})
    };
    let (wrong, right) = (login("wrong", "guess"), login("right", "sesame"));
    node.create(
        "stranger",
        json!({"imagePullSecrets": [wrong]}),
        json!({"image": PRIVATE, "imagePullPolicy": "Always"}),
        SERVE,
    );
    node.is_told("stranger", "Failed", "401 Unauthorized");
    eventually_is("ImagePullBackOff", || waiting("stranger"));
    node.create("member", json!({"imagePullSecrets": [wrong, right]}), json!({"image": PRIVATE}), SERVE);
    eventually_is("v2", || node.read("member", "/www/index.html"));
    node.is_told("member", "Pulled", "Successfully pulled image");
    assert_eq!(node.0.field("pod/stranger", ".status.phase").unwrap(), "Pending");
}
