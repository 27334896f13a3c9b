use keelson_e2e::{Lab, Run, eventually};

use super::kubectl;

#[test]
fn a_role_grants_what_it_names_and_cannot_be_used_to_gain_more() {
    let lab = Lab::without_nodes();
    kubectl(&lab, "get pods --as=ada").fails_with(r#"User "ada" cannot list resource "pods""#);
    kubectl(&lab, "create role some --verb=list,create --resource=pods,roles").succeeds();
    kubectl(&lab, "create rolebinding some --role=some --user=ada").succeeds();

    eventually(|| kubectl(&lab, "get pods --as=ada").attempt());
    kubectl(&lab, "get pods --as=ada -n kube-system").fails_with("Forbidden");
    kubectl(&lab, "create role less --verb=list --resource=pods --as=ada").succeeds();
    kubectl(&lab, "create role more --verb=get --resource=secrets --as=ada").fails_with("not currently held");
}

#[test]
fn a_token_lasts_as_long_as_its_account() {
    let lab = Lab::without_nodes();
    kubectl(&lab, "create serviceaccount robot").succeeds();
    let token = kubectl(&lab, "create token robot").succeeds();
    lab.kubectl(&["config", "set-credentials", "robot", "--token", &token]).succeeds();
    let whoami = || kubectl(&lab, "auth whoami --user=robot -o jsonpath={.status.userInfo.username}").attempt();

    assert_eq!(whoami().unwrap(), "system:serviceaccount:default:robot");
    kubectl(&lab, "delete serviceaccount robot").succeeds();
    let refusal = eventually(|| whoami().err().ok_or("the token still works"));
    assert!(refusal.contains("Unauthorized"), "{refusal}");
}
