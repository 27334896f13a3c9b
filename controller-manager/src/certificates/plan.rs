//! What becomes of a signing request: what Kubernetes' own signers allow, and when a request is old.

use keelson_api::Time;
use keelson_api::certificates::CertificateSigningRequest as Request;
use keelson_pki::{Identity, Pem, Purposes, SigningRequest};

pub const FOR_USERS: &str = "kubernetes.io/kube-apiserver-client";
pub const FOR_NODES: &str = "kubernetes.io/kube-apiserver-client-kubelet";
pub const FOR_AGENTS: &str = "kubernetes.io/kubelet-serving";

const HOUR: i64 = 3600;

pub fn has(request: &Request, condition: &str) -> bool {
    request.status.conditions.iter().any(|it| it.r#type == condition)
}

pub fn awaits_signature(request: &Request) -> bool {
    has(request, "Approved") && !has(request, "Failed") && request.status.certificate.0.is_empty()
}

/// What the certificate will be good for, or why its signer gives none.
pub fn vet(Request { spec, .. }: &Request) -> Result<(SigningRequest, Purposes), String> {
    let asked = SigningRequest::from_pem(&spec.request.0).map_err(|error| error.to_string())?;
    let (uses, server) = (|usage| spec.usages.iter().any(|one| one == usage), spec.signer_name == FOR_AGENTS);
    let role = if server { "server auth" } else { "client auth" };
    let purposes = Purposes {
        signs: uses("digital signature"),
        enciphers_keys: uses("key encipherment"),
        client: !server,
        server,
    };
    let allowed = ["digital signature", "key encipherment", role];
    let is_of_node = asked.name.starts_with("system:node:") && asked.groups == ["system:nodes"] && purposes.signs;
    let why = match () {
        () if !uses(role) || spec.usages.iter().any(|usage| !allowed.contains(&usage.as_str())) => {
            format!("its usages must be {role}, and at most digital signature and key encipherment besides")
        }
        () if spec.signer_name == FOR_USERS => return Ok((asked, purposes)),
        () if !is_of_node => {
            "it must be for system:node:NAME in system:nodes, with the usage digital signature".to_owned()
        }
        () if asked.has_other_names || asked.has_hosts != server => {
            "a node's serving certificate must name hosts, and it may have no other alternative names".to_owned()
        }
        () => return Ok((asked, purposes)),
    };
    Err(why)
}

/// When the request is of no more use, in seconds since the epoch.
pub fn end(request: &Request) -> i64 {
    let seconds = |time: Option<Time>| time.map_or(0, |time| time.timestamp().as_second());
    let issued = Identity::claimed_in(&Pem::Data(request.status.certificate.0.clone())).ok();
    let is_settled = issued.is_some() || has(request, "Denied") || has(request, "Failed");
    let decided = request.status.conditions.iter().map(|it| it.last_update_time).max().flatten();
    let kept = seconds(decided.max(request.metadata.creation_timestamp)) + if is_settled { HOUR } else { 24 * HOUR };
    let expiry = issued.and_then(|issued| jiff::Timestamp::try_from(issued.expires).ok());
    expiry.map_or(kept, |expiry| kept.min(expiry.as_second()))
}

#[cfg(test)]
mod tests {
    use keelson_api::Bytes;
    use rcgen::{CertificateParams, DnType, KeyPair};
    use serde_json::json;

    use super::*;
    use crate::testing::{at, parse};

    #[test]
    fn a_signer_for_nodes_certifies_only_a_node() {
        let (node, client, server) =
            ("system:node:a", "digital signature,client auth", "digital signature,server auth");
        for (signer, name, group, host, usages, expected) in [
            (FOR_USERS, "ada", "staff", None, "client auth", true),
            (FOR_USERS, "ada", "staff", None, "client auth,cert sign", false),
            (FOR_USERS, "ada", "staff", None, server, false),
            (FOR_NODES, node, "system:nodes", None, client, true),
            (FOR_NODES, "ada", "system:nodes", None, client, false),
            (FOR_NODES, node, "system:masters", None, client, false),
            (FOR_NODES, node, "system:nodes", Some("a"), client, false),
            (FOR_AGENTS, node, "system:nodes", Some("a"), server, true),
            (FOR_AGENTS, node, "system:nodes", None, server, false),
        ] {
            let mut asked = CertificateParams::new(Vec::from_iter(host.map(str::to_owned))).unwrap();
            asked.distinguished_name.push(DnType::CommonName, name);
            asked.distinguished_name.push(DnType::OrganizationName, group);
            let mut request = Request::default();
            (request.spec.signer_name, request.spec.usages) =
                (signer.into(), usages.split(',').map(str::to_owned).collect());
            request.spec.request =
                Bytes(asked.serialize_request(&KeyPair::generate().unwrap()).unwrap().pem().unwrap().into());
            assert_eq!(vet(&request).is_ok(), expected, "{signer} {name} {group} {usages}");
        }
    }

    #[test]
    fn a_request_is_kept_for_a_day_or_an_hour_after_its_answer() {
        let kept = |condition: &str| {
            let conditions = json!([{"type": condition, "lastUpdateTime": at(100).to_string()}]);
            end(&parse(json!({"status": {"conditions": conditions}}))) - at(100).timestamp().as_second()
        };
        assert_eq!([kept("Approved"), kept("Denied")], [24 * HOUR, HOUR]);
    }
}
