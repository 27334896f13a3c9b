//! GatewayClasses, Gateways and their listeners. All Gateways share the ports of one address.

use std::net::IpAddr;

use keelson_api::meta::LabelSelector;
use keelson_api::{Message, Selector};
use keelson_client::Key;
use serde_json::json;

use super::conditions::{condition, stating};
use super::{CONTROLLER, Fault, Objects, Planner};
use crate::api::{ClassSpec, GROUP, GatewaySpec, Kind, Listener, Object};
use crate::table::Port;

const ROUTE_KINDS: [Kind; 2] = [Kind::HttpRoute, Kind::GrpcRoute];

pub struct Gateway<'a> {
    pub key: Key,
    object: &'a Object<GatewaySpec>,
    pub listeners: Vec<Opened<'a>>,
}

pub struct Opened<'a> {
    pub stated: &'a Listener,
    pub kinds: Vec<Kind>,
    refused: Option<Fault>,
    conflict: Option<Fault>,
    unresolved: Option<Fault>,
    pub is_served: bool,
}

impl Objects {
    pub(super) fn owns_gateway(&self, gateway: &Object<GatewaySpec>) -> bool {
        let class = self.classes.iter().find(|class| class.metadata.name == gateway.spec.gateway_class_name);
        class.is_some_and(|class| class.spec.controller_name == CONTROLLER && refusal_of_class(&class.spec).is_none())
    }
}

fn no_parameters() -> Fault {
    ("InvalidParameters", "this gateway takes no parameters".to_owned())
}

fn refusal_of_class(class: &ClassSpec) -> Option<Fault> {
    class.parameters_ref.as_ref().map(|_| no_parameters())
}

fn refusal_of_gateway(gateway: &GatewaySpec) -> Option<Fault> {
    gateway.infrastructure.as_ref()?.parameters_ref.as_ref().map(|_| no_parameters())
}

fn refusal_of_listener(listener: &Listener) -> Option<Fault> {
    let tls = listener.tls.as_ref();
    let why = match listener.protocol.as_str() {
        "HTTP" if tls.is_some() => "a listener of HTTP takes no tls",
        "HTTPS" if tls.is_some_and(|tls| tls.mode.as_deref() == Some("Passthrough")) => "TLS cannot be passed through",
        "HTTPS" if tls.and_then(|tls| tls.options.as_ref()).is_some_and(|it| !it.is_empty()) => {
            "there are no tls.options"
        }
        "HTTP" | "HTTPS" => return None,
        _ => "the protocols are HTTP and HTTPS",
    };
    Some(("UnsupportedProtocol", why.to_owned()))
}

impl<'a> Planner<'a> {
    pub(super) fn add_classes(&mut self) {
        for class in self.objects.classes.iter().filter(|class| class.spec.controller_name == CONTROLLER) {
            let status = json!({"conditions": [condition("Accepted", refusal_of_class(&class.spec).as_ref())]});
            self.report(Kind::GatewayClass.resource(), &class.metadata, &class.status, status);
        }
    }

    pub(super) fn open_listeners(&mut self) -> Vec<Gateway<'a>> {
        let objects = self.objects;
        let open = |object: &'a Object<GatewaySpec>| Gateway {
            key: Key::new(&object.metadata.namespace, &object.metadata.name),
            object,
            listeners: object.spec.listeners.iter().map(|listener| self.open(object, listener)).collect(),
        };
        objects.gateways.iter().filter(|gateway| objects.owns_gateway(gateway)).map(open).collect()
    }

    fn open(&mut self, gateway: &Object<GatewaySpec>, stated: &'a Listener) -> Opened<'a> {
        let (has_tls, refused) = (stated.protocol == "HTTPS", refusal_of_listener(stated));
        let asked = stated.allowed_routes.as_ref().and_then(|it| it.kinds.as_deref()).unwrap_or_default();
        let is_asked =
            |kind: &Kind| asked.is_empty() || asked.iter().any(|it| it.group == GROUP && it.kind == kind.name());
        let kinds = Vec::from_iter(ROUTE_KINDS.into_iter().filter(|kind| refused.is_none() && is_asked(kind)));
        let unknown =
            (asked.len() > kinds.len()).then(|| ("InvalidRouteKinds", "the kinds are HTTPRoute and GRPCRoute".into()));

        let on_its_port = gateway.spec.listeners.iter().filter(|it| it.port == stated.port && it.name != stated.name);
        let conflict = if on_its_port.clone().any(|it| it.protocol != stated.protocol)
            || self.plan.table.get(&stated.port).is_some_and(|port| port.has_tls != has_tls)
        {
            Some(("ProtocolConflict", format!("port {} is in use for another protocol", stated.port)))
        } else {
            let is_twin = on_its_port.clone().any(|it| it.hostname == stated.hostname);
            is_twin.then(|| ("HostnameConflict", "another listener has this port and hostname".to_owned()))
        };

        let certificate = (has_tls && refused.is_none()).then(|| {
            let invalid = |why: String| ("InvalidCertificateRef", why);
            let references = stated.tls.as_ref().and_then(|tls| tls.certificate_refs.as_deref()).unwrap_or_default();
            let [reference] = references else { return Err(invalid("name exactly one certificate".to_owned())) };
            let key = self.resolve(
                (Kind::Gateway, &gateway.metadata.namespace),
                reference,
                "Secret",
                "InvalidCertificateRef",
            )?;
            self.lookup.certificate(&key).map_err(invalid)
        });
        let certificate = certificate.transpose();
        let is_served = refused.is_none()
            && conflict.is_none()
            && certificate.is_ok()
            && refusal_of_gateway(&gateway.spec).is_none();
        if is_served {
            let port = self.plan.table.entry(stated.port).or_insert_with(|| Port { has_tls, ..Port::default() });
            if let Ok(Some(certificate)) = &certificate {
                port.certificates
                    .entry(stated.hostname.as_deref().unwrap_or_default())
                    .or_insert_with(|| certificate.clone());
            }
        }
        Opened { stated, kinds, refused, conflict, unresolved: certificate.err().or(unknown), is_served }
    }

    /// Whether a listener takes routes from this namespace.
    pub(super) fn allows(&self, gateway: &Gateway<'_>, listener: &Listener, namespace: &str) -> bool {
        let allowed = listener.allowed_routes.as_ref().and_then(|it| it.namespaces.as_ref());
        match allowed.and_then(|it| it.from.as_deref()) {
            Some("All") => true,
            Some("Selector") => {
                let stated = allowed.and_then(|it| LabelSelector::from_value(it.selector.as_ref()?).ok());
                let selector = stated.and_then(|stated| Selector::try_from(&stated).ok());
                selector
                    .zip(self.lookup.namespace(namespace))
                    .is_some_and(|(selector, it)| selector.matches(&it.metadata.labels))
            }
            _ => namespace == gateway.key.namespace,
        }
    }

    pub(super) fn report_gateway(&mut self, Gateway { key, object, listeners }: &Gateway<'_>) {
        let (front, invalid) = (&self.objects.front, ("Invalid", "its other conditions say why".to_owned()));
        let of_listeners = listeners.iter().map(|it| {
            let (reason, message) = it.conflict.as_ref().map_or(("NoConflicts", ""), |(reason, why)| (reason, why));
            let conditions = [
                condition("Accepted", it.refused.as_ref()),
                stating("Conflicted", it.conflict.is_some(), reason, message),
                condition("ResolvedRefs", it.unresolved.as_ref()),
                condition("Programmed", (!it.is_served).then_some(&invalid)),
            ];
            json!({
                "name": it.stated.name,
                "supportedKinds": Vec::from_iter(it.kinds.iter().map(|kind| json!({"group": GROUP, "kind": kind.name()}))),
                "attachedRoutes": self.attached.get(&(key.clone(), it.stated.name.clone())).unwrap_or(&0),
                "conditions": conditions,
            })
        });

        let sound = listeners.iter().filter(|it| it.refused.is_none() && it.conflict.is_none()).count();
        let accepted = match refusal_of_gateway(&object.spec) {
            None if sound < listeners.len() => {
                stating("Accepted", sound > 0, "ListenersNotValid", "see the listeners' conditions")
            }
            refusal => condition("Accepted", refusal.as_ref()),
        };
        let mut asked = object.spec.addresses.iter().flatten().filter_map(|it| it.value.as_ref());
        let fault = if !listeners.iter().any(|it| it.is_served) {
            Some(("Invalid", "no listener can be served".to_owned()))
        } else if front.is_empty() {
            Some(("AddressNotAssigned", "the Service kube-system/keelson-gateway has no address yet".to_owned()))
        } else {
            asked
                .find(|it| !front.contains(it))
                .map(|it| ("AddressNotUsable", format!("all Gateways share one address, and it is not {it}")))
        };
        let addresses = front.iter().map(
            |it| json!({"type": if it.parse::<IpAddr>().is_ok() { "IPAddress" } else { "Hostname" }, "value": it}),
        );
        let status = json!({
            "addresses": Vec::from_iter(addresses),
            "conditions": [accepted, condition("Programmed", fault.as_ref())],
            "listeners": Vec::from_iter(of_listeners),
        });
        self.report(Kind::Gateway.resource(), &object.metadata, &object.status, status);
    }
}
