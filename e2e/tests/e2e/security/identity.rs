use std::io::{BufRead, BufReader, Read};
use std::process::Stdio;

use axum::Router;
use axum::routing::get;
use base64::prelude::*;
use keelson_e2e::{Lab, Run, eventually, eventually_is};
use keelson_pki::Subject;
use rcgen::{CertificateParams, DnType};
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING as ES256, EcdsaKeyPair, KeyPair};
use serde_json::{Value, json};

use super::{Helper, authority, certify, curl, kubectl, save, whoami};

fn holder(lab: &Lab, token: &str) -> Result<String, String> {
    whoami(lab, &["--oauth2-bearer", token])
}

#[track_caller]
fn assert_refused(outcome: impl Fn() -> Result<String, String>) {
    let refusal = eventually(|| outcome().err().ok_or("it is still let in"));
    assert!(refusal.contains("401"), "{refusal}");
}

#[test]
fn a_providers_token_names_a_user_and_a_forged_one_does_not() {
    let random = SystemRandom::new();
    let new_key = || {
        EcdsaKeyPair::from_pkcs8(&ES256, EcdsaKeyPair::generate_pkcs8(&ES256, &random).unwrap().as_ref(), &random)
            .unwrap()
    };
    let (key, encode) = (new_key(), |bytes: &[u8]| BASE64_URL_SAFE_NO_PAD.encode(bytes));
    let (x, y) = key.public_key().as_ref()[1..].split_at(32);
    let keys = json!({"keys": [{"kty": "EC", "crv": "P-256", "x": encode(x), "y": encode(y)}]}).to_string();
    let provider = Helper::serve(|url| {
        let about = json!({"issuer": url, "jwks_uri": format!("{url}/keys")}).to_string();
        Router::new().route("/.well-known/openid-configuration", get(about)).route("/keys", get(keys))
    });
    let lab = Lab::vacant();
    let (issuer, trust) = (&provider.url, save(&lab, "provider.crt", &provider.authority));
    let flags = format!(
        "issuer-url={issuer} ca-file={trust} client-id=lab signing-algs=ES256 groups-claim=teams username-prefix=id:"
    );
    lab.keelson(&["up", "--nodes", "0"])
        .args(flags.split(' ').map(|flag| format!("--flag=apiserver:--oidc-{flag}")))
        .succeeds();

    let token = |key: &EcdsaKeyPair, algorithm: &str, audience: &str| {
        let claims = json!({"iss": issuer, "sub": "ada", "aud": audience, "exp": u32::MAX, "teams": ["ops"]});
        let signed = [json!({"alg": algorithm}), claims].map(|part| encode(part.to_string().as_bytes())).join(".");
        format!("{signed}.{}", encode(key.sign(&random, signed.as_bytes()).unwrap().as_ref()))
    };
    eventually_is("id:ada ops", || holder(&lab, &token(&key, "ES256", "lab")));
    for bad in [token(&new_key(), "ES256", "lab"), token(&key, "none", "lab"), token(&key, "ES256", "other")] {
        assert!(holder(&lab, &bad).unwrap_err().contains("401"));
    }
}

#[test]
fn a_machine_trades_a_bootstrap_token_for_a_nodes_certificate() {
    let (lab, token) = (Lab::without_nodes(), "abcdef.0123456789abcdef");
    let data = "token-id=abcdef token-secret=0123456789abcdef usage-bootstrap-authentication=true usage-bootstrap-signing=true";
    kubectl(&lab, "create secret generic bootstrap-token-abcdef -n kube-system --type bootstrap.kubernetes.io/token")
        .args(data.split(' ').map(|pair| format!("--from-literal={pair}")))
        .succeeds();
    kubectl(&lab, "create configmap cluster-info -n kube-public --from-literal kubeconfig=here").succeeds();
    for (name, role) in [
        ("asks", "system:node-bootstrapper"),
        ("gets", "system:certificates.k8s.io:certificatesigningrequests:nodeclient"),
    ] {
        kubectl(&lab, &format!("create clusterrolebinding {name} --group system:bootstrappers --clusterrole {role}"))
            .succeeds();
    }
    eventually_is("system:bootstrap:abcdef system:bootstrappers", || holder(&lab, token));
    let signature = || {
        kubectl(&lab, "get configmap cluster-info -n kube-public -o jsonpath={.data.jws-kubeconfig-abcdef}").attempt()
    };
    eventually_is("eyJhbGciOiJIUzI1NiIsImtpZCI6ImFiY2RlZiJ9..MJWjsSO6Z8upPYVe0Z2Yd_gDAfgKt5hMYhL7k0OHq4E", signature);

    let key = rcgen::KeyPair::generate().unwrap();
    for (name, group) in [("sly", "system:masters"), ("new", "system:nodes")] {
        let mut asked = CertificateParams::default();
        asked.distinguished_name.push(DnType::CommonName, "system:node:new");
        asked.distinguished_name.push(DnType::OrganizationName, group);
        let spec = json!({
            "signerName": "kubernetes.io/kube-apiserver-client-kubelet",
            "usages": ["digital signature", "client auth"],
            "request": BASE64_STANDARD.encode(asked.serialize_request(&key).unwrap().pem().unwrap()),
        });
        let (path, body) = (
            "/apis/certificates.k8s.io/v1/certificatesigningrequests",
            json!({"metadata": {"name": name}, "spec": spec}),
        );
        eventually(|| curl(&lab, path).args(["--oauth2-bearer", token, "--json", &body.to_string()]).attempt());
    }
    let issued = eventually(|| {
        lab.field("csr/new", ".status.certificate").ok().filter(|text| !text.is_empty()).ok_or("none yet")
    });
    let pem = String::from_utf8(BASE64_STANDARD.decode(issued).unwrap()).unwrap() + &key.serialize_pem();
    assert_eq!(whoami(&lab, &["--cert", &save(&lab, "new.pem", &pem)]).unwrap(), "system:node:new system:nodes");
    assert_eq!(lab.field("csr/sly", ".status").unwrap(), "{}");

    kubectl(
        &lab,
        r#"patch secret bootstrap-token-abcdef -n kube-system -p {"stringData":{"expiration":"2020-01-01T00:00:00Z"}}"#,
    )
    .succeeds();
    assert_refused(|| holder(&lab, token));
    eventually_is("", signature);
    eventually_is("", || kubectl(&lab, "get secrets -n kube-system -o name").attempt());
}

#[test]
fn a_secret_gets_a_token_that_names_a_published_key_and_ends_with_its_account() {
    let lab = Lab::without_nodes();
    kubectl(&lab, "create serviceaccount robot").succeeds();
    lab.apply("---\n{apiVersion: v1, kind: Secret, type: kubernetes.io/service-account-token, metadata: {name: key, annotations: {kubernetes.io/service-account.name: robot}}}");
    let token =
        eventually(|| lab.field("secret/key", ".data.token").ok().filter(|text| !text.is_empty()).ok_or("none yet"));
    let token = String::from_utf8(BASE64_STANDARD.decode(token).unwrap()).unwrap();
    let keys: Value =
        serde_json::from_str(&curl(&lab, "/openid/v1/jwks").args(["--oauth2-bearer", &token]).succeeds()).unwrap();
    let header: Value =
        serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(token.split('.').next().unwrap()).unwrap()).unwrap();
    assert_eq!(header["kid"].as_str().unwrap(), keys["keys"][0]["kid"]);

    kubectl(&lab, "delete serviceaccount robot").succeeds();
    assert_refused(|| holder(&lab, &token));
    eventually_is("", || kubectl(&lab, "get secrets -o name").attempt());
}

#[test]
fn only_the_front_proxy_can_say_who_its_user_is() {
    let lab = Lab::without_nodes();
    let claim = |issuer, name| {
        let file = certify(&lab, "proxy.pem", &authority(&lab, issuer), &Subject::client(name));
        whoami(&lab, &["--cert", &file, "-H", "X-Remote-User: ada", "-H", "X-Remote-Group: ops"])
    };
    assert_eq!(claim("front-proxy-ca", "front-proxy-client").unwrap(), "ada ops");
    assert!(claim("front-proxy-ca", "another").unwrap_err().contains("401"));
    assert_eq!(claim("ca", "front-proxy-client").unwrap(), "front-proxy-client");
}

#[test]
fn a_revoked_certificate_loses_its_watch_and_its_way_into_nodes() {
    let lab = Lab::up(&["--isolated", "--nodes", "1"]);
    let [ada, bob] = ["ada", "bob"]
        .map(|name| certify(&lab, name, &authority(&lab, "ca"), &Subject::client(name).in_group("system:masters")));
    let mut watch = curl(&lab, "/api/v1/namespaces?watch=1")
        .args(["-N", "-m", "120", "--cert", &ada])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut events = BufReader::new(watch.stdout.take().unwrap());
    assert!(events.read_line(&mut String::new()).unwrap() > 0);

    lab.keelson(&["certificate", "revoke", &ada]).succeeds();
    events.read_to_end(&mut Vec::new()).unwrap();
    assert!(watch.wait().unwrap().success(), "curl gave up before the watch ended");
    assert_refused(|| whoami(&lab, &["--cert", &ada]));
    let agent = format!("https://{}/pods", lab.address("node-1.nodeagent"));
    let ask_agent = |user| lab.exec(&["curl", "-sSfk", "--noproxy", "*", "--cert", user, &agent]);
    ask_agent(&ada).fails_with("403");
    ask_agent(&bob).succeeds();
    lab.keelson(&["certificate", "revoke"]).arg(super::pki(&lab, "admin.crt")).fails_with("administrator's");
}
