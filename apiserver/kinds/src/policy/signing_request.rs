//! CertificateSigningRequests. One party asks, a second approves, and a third signs: each writes its own part.

use std::collections::HashSet;

use jiff::Timestamp;
use keelson_api::Time;
use keelson_api::certificates::{
    CertificateSigningRequest as Request, CertificateSigningRequestCondition as Condition,
    CertificateSigningRequestSpec as Spec,
};
use keelson_api::names::{self, Verdict};
use serde_json::Value;
use x509_parser::error::X509Error;
use x509_parser::pem::Pem;
use x509_parser::prelude::{FromDer, X509CertificationRequest};
use x509_parser::public_key::PublicKey;

use crate::address;
use crate::table::{AGE, Column, NAME, age, cells, or_none, span};
use crate::{At, Info, Part, Strategy};

const DECISIONS: [&str; 2] = ["Approved", "Denied"];
/// The conditions that are only ever true, and stay.
const FINAL: [&str; 3] = ["Approved", "Denied", "Failed"];
const MIN_SECONDS: i64 = 600;
const USAGES: &[&str] = &[
    "any",
    "cert sign",
    "client auth",
    "code signing",
    "content commitment",
    "crl sign",
    "data encipherment",
    "decipher only",
    "digital signature",
    "email protection",
    "encipher only",
    "ipsec end system",
    "ipsec tunnel",
    "ipsec user",
    "key agreement",
    "key encipherment",
    "microsoft sgc",
    "netscape sgc",
    "ocsp signing",
    "s/mime",
    "server auth",
    "signing",
    "timestamping",
];

pub(crate) struct SigningRequests;

impl Strategy for SigningRequests {
    type Object = Request;
    const INFO: Info = Info {
        short_names: &["csr"],
        parts: &[Part::Approval, Part::Status],
        fields: &["spec.signerName"],
        ..Info::PLAIN
    };
    const NAME_RULE: fn(&str) -> Result<(), String> = names::path_segment;
    const COLUMNS: &'static [Column] = &[
        NAME,
        AGE,
        Column::text("SignerName", "Who is asked to sign."),
        Column::text("Requestor", "Who asks."),
        Column::text("RequestedDuration", "How long the certificate should last."),
        Column::text("Condition", "How far the request has come."),
    ];

    fn prepare_create(request: &mut Request) {
        request.status = Default::default();
    }

    fn prepare_update(request: &mut Request, old: &Request, part: Part) {
        request.spec = old.spec.clone();
        match part {
            Part::Approval => request.status.certificate = old.status.certificate.clone(),
            Part::Status => {
                for condition in request.status.conditions.iter_mut().filter(|it| DECISIONS.contains(&&*it.r#type)) {
                    of_type(old, &condition.r#type.clone()).take(1).for_each(|decided| *condition = decided.clone());
                }
            }
            _ => return request.status = old.status.clone(),
        }
        let now = Some(Time::now());
        for condition in &mut request.status.conditions {
            let before = of_type(old, &condition.r#type).find(|before| before.status == condition.status);
            let since = before.and_then(|before| before.last_transition_time);
            condition.last_transition_time = condition.last_transition_time.or(since).or(now);
            condition.last_update_time = condition.last_update_time.or(now);
        }
    }

    fn validate(request: &Request, at: At<'_>) {
        validate_spec(&request.spec, at.field("spec"));
    }

    fn validate_change(request: &Request, old: &Request, part: Part, at: At<'_>) {
        let conditions = at.field("status.conditions");
        validate_conditions(request, conditions);
        for name in FINAL {
            let (count, before) = (of_type(request, name).count(), of_type(old, name).count());
            if count < before {
                conditions.forbidden(&format!("the condition {name} cannot be removed"));
            } else if count > before && part != Part::Approval && DECISIONS.contains(&name) {
                conditions
                    .forbidden(&format!("the condition {name} can be added only through the approval subresource"));
            }
        }
        let (certificate, before) = (&request.status.certificate.0, &old.status.certificate.0);
        if certificate == before {
            return;
        }
        if let Err(complaint) = check_chain(certificate) {
            at.field("status.certificate").invalid("<certificate data>", &complaint);
        }
        if !before.is_empty() {
            at.field("status.certificate").forbidden("may not change once it is set");
        }
    }

    fn fields(request: &Request) -> Vec<String> {
        vec![request.spec.signer_name.clone()]
    }

    fn row(request: &Request, now: Timestamp) -> Vec<Value> {
        let has = |name: &&str| of_type(request, name).next().is_some();
        let decision = ["Denied", "Approved"].into_iter().find(has).unwrap_or("Pending");
        let issued = (!request.status.certificate.0.is_empty()).then_some("Issued");
        let states: Vec<_> = [Some(decision), Some("Failed").filter(has), issued].into_iter().flatten().collect();
        cells![
            request.metadata.name,
            age(request.metadata.creation_timestamp, now),
            or_none(&request.spec.signer_name),
            request.spec.username,
            request.spec.expiration_seconds.map_or("<none>".to_owned(), |seconds| span(seconds.into())),
            states.join(","),
        ]
    }
}

fn of_type<'a>(request: &'a Request, name: &str) -> impl Iterator<Item = &'a Condition> {
    request.status.conditions.iter().filter(move |condition| condition.r#type == name)
}

fn validate_spec(spec: &Spec, at: At<'_>) {
    if let Err(complaint) = read(&spec.request.0, check_signature).flatten() {
        at.field("request").invalid("<request data>", &complaint);
    }
    if spec.usages.is_empty() {
        at.field("usages").required("");
    }
    let mut seen = HashSet::new();
    at.field("usages").each(&spec.usages, |usage, at| {
        at.one_of(usage, USAGES);
        at.unique(usage, &mut seen);
    });
    validate_signer(&spec.signer_name, at.field("signerName"));
    if let Some(seconds) = spec.expiration_seconds {
        at.field("expirationSeconds").within(seconds, MIN_SECONDS, i32::MAX.into());
    }
}

fn validate_signer(name: &str, at: At<'_>) {
    if !at.present(name) {
        return;
    }
    let Some((domain, path)) = name.split_once('/').filter(|(_, path)| !path.contains('/')) else {
        return at.invalid(name, "must be a domain and a name, such as example.com/signer");
    };
    if name == "kubernetes.io/legacy-unknown" {
        at.invalid(name, "this signer cannot be asked in this version of the API");
    }
    at.at_most_bytes(domain.len(), 253);
    at.at_most_bytes(name.len(), 253 + 1 + 63 + 1 + 253);
    at.follows(&format!("{domain}."), address::full_domain);
    path.split('.').for_each(|word| at.follows(word, names::dns_subdomain));
}

fn validate_conditions(request: &Request, at: At<'_>) {
    let mut seen = HashSet::new();
    at.each(&request.status.conditions, |condition, at| {
        at.field("type").present(&condition.r#type);
        at.field("type").unique(&condition.r#type, &mut seen);
        if at.field("status").present(&condition.status) {
            let allowed: &[&str] =
                if FINAL.contains(&&*condition.r#type) { &["True"] } else { &["True", "False", "Unknown"] };
            at.field("status").one_of(&condition.status, allowed);
        }
    });
    if DECISIONS.iter().all(|name| of_type(request, name).next().is_some()) {
        at.invalid(DECISIONS, "a request cannot be both approved and denied");
    }
}

fn read<T>(pem: &[u8], look: impl FnOnce(&X509CertificationRequest<'_>) -> T) -> Result<T, String> {
    let block =
        Pem::iter_from_buffer(pem).next().and_then(Result::ok).filter(|block| block.label == "CERTIFICATE REQUEST");
    let block = block.ok_or("must be a PEM block of the type CERTIFICATE REQUEST")?;
    let (_, request) = X509CertificationRequest::from_der(&block.contents).map_err(|error| error.to_string())?;
    Ok(look(&request))
}

/// A signature that `ring` has no means to check is left to the signer.
fn check_signature(request: &X509CertificationRequest<'_>) -> Verdict {
    let key = request.certification_request_info.subject_pki.parsed();
    match request.verify_signature() {
        Ok(()) | Err(X509Error::SignatureUnsupportedAlgorithm) => Ok(()),
        Err(_) if matches!(key, Ok(PublicKey::RSA(key)) if key.key_size() < 2048) => Ok(()),
        Err(_) => Err("is not signed by its own key".to_owned()),
    }
}

/// The organizations in a request's subject, which a client certificate turns into groups.
pub fn requested_groups(pem: &[u8]) -> Result<Vec<String>, String> {
    read(pem, |request| {
        let names = request.certification_request_info.subject.iter_organization();
        // Dropping zeros reads the wide string types too.
        names.map(|name| String::from_utf8_lossy(name.as_slice()).replace('\0', "")).collect()
    })
}

fn check_chain(pem: &[u8]) -> Verdict {
    let blocks: Vec<_> = Pem::iter_from_buffer(pem).map_while(Result::ok).collect();
    let is_certificate = |block: &Pem| block.label == "CERTIFICATE" && block.parse_x509().is_ok();
    if pem.is_empty() || (!blocks.is_empty() && blocks.iter().all(is_certificate)) {
        return Ok(());
    }
    Err("must be PEM blocks that each hold a CERTIFICATE".to_owned())
}
