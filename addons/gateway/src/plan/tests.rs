use keelson_api::Message;
use keelson_api::meta::Unstructured;
use serde_json::json;

use super::*;

/// Each Service is named by a number, which is its one endpoint's port.
struct Numbered;

impl Lookup for Numbered {
    fn service(&self, key: &Key) -> Option<(Arc<Service>, Vec<Arc<EndpointSlice>>)> {
        let slice =
            json!({"ports": [{"port": key.name.parse::<u16>().ok()?}], "endpoints": [{"addresses": ["10.0.0.1"]}]});
        let service = json!({"spec": {"ports": [{"port": 80, "protocol": "TCP"}]}});
        Some((
            Arc::new(Service::from_value(&service).unwrap()),
            vec![Arc::new(EndpointSlice::from_value(&slice).unwrap())],
        ))
    }

    fn certificate(&self, secret: &Key) -> Result<Arc<CertifiedKey>, String> {
        Err(format!("there is no {secret}"))
    }

    fn namespace(&self, _: &str) -> Option<Arc<Namespace>> {
        None
    }
}

fn object<S: serde::de::DeserializeOwned>(name: &str, spec: Value) -> Object<S> {
    Object::read(
        &Unstructured::from_value(&json!({"metadata": {"namespace": "shop", "name": name}, "spec": spec})).unwrap(),
    )
    .unwrap()
}

fn with_route(listener: Value, mut route: Value) -> Objects {
    route["parentRefs"] = json!([{"name": "front"}]);
    Objects {
        classes: vec![object("ours", json!({"controllerName": CONTROLLER}))],
        gateways: vec![object("front", json!({"gatewayClassName": "ours", "listeners": [listener]}))],
        http_routes: vec![object("web", route)],
        front: vec!["192.0.2.1".to_owned()],
        ..Objects::default()
    }
}

fn plain() -> Value {
    json!({"name": "http", "port": 80, "protocol": "HTTP", "hostname": "*.test"})
}

fn to(service: u16) -> Value {
    json!([{"name": service.to_string(), "port": 80}])
}

/// The Service that gets `METHOD HOST PATH [HEADER VALUE]`, or the status that answers it.
fn served(plan: &Plan, request: &str) -> u16 {
    let words = Vec::from_iter(request.split(' '));
    let builder = http::Request::builder().method(words[0]).uri(words[2]);
    let (parts, ()) =
        words[3..].chunks(2).fold(builder, |it, pair| it.header(pair[0], pair[1])).body(()).unwrap().into_parts();
    let Some(route) = plan.table.get(&80).and_then(|port| port.find(words[1], &parts)) else { return 404 };
    route.then.draw().unwrap().backend.as_ref().map_or_else(|status| status.as_u16(), |it| it.endpoints[0].port())
}

#[test]
fn the_most_exact_match_wins() {
    let rule = |matched: Value, service| json!({"matches": [matched], "backendRefs": to(service)});
    let rules = [
        json!({"backendRefs": to(1)}),
        rule(json!({"path": {"value": "/app"}, "queryParams": [{"name": "as", "value": "a b"}]}), 2),
        rule(
            json!({"path": {"value": "/app"}, "headers": [{"name": "X-V", "type": "RegularExpression", "value": "[0-9]"}]}),
            3,
        ),
        rule(json!({"path": {"value": "/app"}, "method": "DELETE"}), 4),
        rule(json!({"path": {"value": "/app/static/"}}), 5),
        rule(json!({"path": {"type": "Exact", "value": "/app/static"}}), 6),
        rule(json!({}), 7),
    ];
    let mut objects = with_route(plain(), json!({"rules": rules}));
    let calls = json!([{"matches": [{"method": {"service": "shop.Cart"}}], "backendRefs": to(8)}]);
    objects.grpc_routes.push(object("calls", json!({"parentRefs": [{"name": "front"}], "rules": calls})));
    let plan = objects.plan(&Numbered, Time::now());
    for (request, expected) in [
        ("GET a.b.test /apple?as=a+b", 1),
        ("GET test /", 404),
        ("GET a.test /app?as=a%20b x-v 11", 2),
        ("GET a.test /app?as=a%20b x-v 1", 3),
        ("DELETE a.test /app x-v 1", 4),
        ("DELETE a.test /app/static/logo", 5),
        ("GET a.test /app/static", 6),
        ("POST a.test /shop.Cart/Add content-type application/grpc+proto", 8),
        ("POST a.test /shop.Cart/Add", 1),
    ] {
        assert_eq!(served(&plan, request), expected, "{request}");
    }
}

#[test]
fn an_ingress_has_shallow_wildcards_and_a_default_backend() {
    let backend = |service: &str| json!({"service": {"name": service, "port": {"number": 80}}});
    let rule =
        |host, path, service| json!({"host": host, "http": {"paths": [{"path": path, "backend": backend(service)}]}});
    let spec = json!({"defaultBackend": backend("9"), "rules": [rule("*.test", "/", "1"), rule("a.test", "/a", "2"), rule("c.test", "/", "gone")]});
    let class = json!({"metadata": {"annotations": {DEFAULT_CLASS: "true"}}, "spec": {"controller": CONTROLLER}});
    let ingresses = vec![Arc::new(Ingress::from_value(&json!({"spec": spec})).unwrap())];
    let ingress_classes = vec![Arc::new(IngressClass::from_value(&class).unwrap())];
    let plan = Objects { ingresses, ingress_classes, ..Objects::default() }.plan(&Numbered, Time::now());
    let requests = ["GET b.test /", "GET a.test /a/b", "GET a.test /b", "GET a.b.test /", "GET c.test /"];
    assert_eq!(requests.map(|request| served(&plan, request)), [1, 2, 9, 9, 503]);
    assert_eq!((plan.warnings.len(), plan.statuses.len()), (1, 0));
}

#[test]
fn each_fault_has_its_reason() {
    let (sound, filtered) = (
        json!({"rules": [{"backendRefs": to(1)}]}),
        |filter: Value| json!({"filters": [filter], "backendRefs": to(1)}),
    );
    let setting = |name, value| {
        filtered(
            json!({"type": "RequestHeaderModifier", "requestHeaderModifier": {"set": [{"name": name, "value": value}]}}),
        )
    };
    let listener = |key: &str, value: Value| {
        let mut listener = plain();
        listener[key] = value;
        listener
    };
    for (listener, route, reason, status) in [
        (plain(), json!({"rules": [{"backendRefs": [{"name": "gone", "port": 80}]}]}), "BackendNotFound", 500),
        (
            plain(),
            json!({"rules": [{"backendRefs": [{"name": "1", "namespace": "bank", "port": 80}]}]}),
            "RefNotPermitted",
            500,
        ),
        (plain(), json!({"rules": [{"backendRefs": [{"name": "1", "kind": "Bucket"}]}]}), "InvalidKind", 500),
        (plain(), json!({"hostnames": ["a.example"]}), "NoMatchingListenerHostname", 404),
        (plain(), json!({"rules": [filtered(json!({"type": "RequestMirror"}))]}), "UnsupportedValue", 404),
        (plain(), json!({"rules": [setting("a", "b\r\nc: d")]}), "UnsupportedValue", 404),
        (plain(), json!({"rules": [setting("Content-Length", "0"), {"backendRefs": to(2)}]}), "PartiallyInvalid", 2),
        (listener("protocol", json!("TCP")), sound.clone(), "UnsupportedProtocol", 404),
        (listener("protocol", json!("HTTPS")), sound.clone(), "InvalidCertificateRef", 404),
        (listener("allowedRoutes", json!({"kinds": [{"kind": "TCPRoute"}]})), sound.clone(), "InvalidRouteKinds", 404),
        (
            listener("allowedRoutes", json!({"namespaces": {"from": "Selector"}})),
            sound.clone(),
            "NotAllowedByListeners",
            404,
        ),
    ] {
        let plan = with_route(listener, route).plan(&Numbered, Time::now());
        let said = String::from_iter(plan.statuses.iter().map(|it| it.value.to_string()));
        assert!(said.contains(reason), "{reason}: {said}");
        assert_eq!(served(&plan, "GET a.test /"), status, "{reason}");
    }
}

#[test]
fn a_status_is_written_once_and_leaves_other_controllers_theirs() {
    let objects = || with_route(plain(), json!({"rules": [{"backendRefs": to(1)}]}));
    let mut statuses = objects().plan(&Numbered, Time::default()).statuses.into_iter().map(|it| it.value);
    let mut again = objects();
    for status in [&mut again.classes[0].status, &mut again.http_routes[0].status, &mut again.gateways[0].status] {
        *status = statuses.next().unwrap();
    }
    assert_eq!(again.gateways[0].status["listeners"][0]["attachedRoutes"], 1);
    again.http_routes[0].status["parents"].as_array_mut().unwrap().push(json!({"controllerName": "example.com/other"}));
    assert!(again.plan(&Numbered, Time::now()).statuses.is_empty());
}

#[test]
fn a_malformed_entry_of_another_controller_is_left_as_it_is() {
    let mut objects = with_route(plain(), json!({"rules": [{"backendRefs": to(1)}]}));
    let foreign = json!({"controllerName": "example.com/other", "conditions": ["Accepted"]});
    objects.http_routes[0].status = json!({"parents": [foreign]});
    let plan = objects.plan(&Numbered, Time::now());
    let route = plan.statuses.iter().find(|it| it.key.name == "web").unwrap();
    assert_eq!(route.value["parents"][0], foreign);
}
