//! Certifies a key that somebody else holds.
//!
//! rcgen keeps one organization of a subject, and each is a group of a user. So the certificate is put together here,
//! from the request's own bytes.

use std::time::{Duration, SystemTime};

use ring::rand::{SystemRandom, generate};
use rustls::SignatureScheme;
use rustls::sign::CertifiedKey;
use x509_parser::prelude::*;
use yasna::models::{GeneralizedTime, ObjectIdentifier, UTCTime};
use yasna::{DERWriter, Tag, construct_der};

use crate::authority::CLOCK_SKEW;
use crate::identity::sha256;
use crate::{Error, KeyPair, Reloading, certificate_text};

const KEY_USAGE: &[u64] = &[2, 5, 29, 15];
const ALTERNATIVE_NAMES: &[u64] = &[2, 5, 29, 17];
const BASIC_CONSTRAINTS: &[u64] = &[2, 5, 29, 19];
const AUTHORITY_KEY: &[u64] = &[2, 5, 29, 35];
const EXTENDED_KEY_USAGE: &[u64] = &[2, 5, 29, 37];
const SERVER_AUTH: &[u64] = &[1, 3, 6, 1, 5, 5, 7, 3, 1];
const CLIENT_AUTH: &[u64] = &[1, 3, 6, 1, 5, 5, 7, 3, 2];
const ALGORITHMS: [(SignatureScheme, &[u64]); 4] = [
    (SignatureScheme::ECDSA_NISTP256_SHA256, &[1, 2, 840, 10045, 4, 3, 2]),
    (SignatureScheme::ECDSA_NISTP384_SHA384, &[1, 2, 840, 10045, 4, 3, 3]),
    (SignatureScheme::RSA_PKCS1_SHA256, &[1, 2, 840, 113_549, 1, 1, 11]),
    (SignatureScheme::ED25519, &[1, 3, 101, 112]),
];

/// A request whose signature has been checked.
pub struct SigningRequest {
    pub name: String,
    pub groups: Vec<String>,
    /// Whether it names DNS names or IP addresses.
    pub has_hosts: bool,
    /// Whether it has any other alternative name.
    pub has_other_names: bool,
    subject: Vec<u8>,
    public_key: Vec<u8>,
    alternative_names: Option<Vec<u8>>,
}

#[derive(Clone, Copy, Default)]
pub struct Purposes {
    pub signs: bool,
    pub enciphers_keys: bool,
    pub client: bool,
    pub server: bool,
}

impl SigningRequest {
    /// A SubjectPublicKeyInfo in DER.
    pub fn public_key(&self) -> &[u8] {
        &self.public_key
    }

    /// As in an [`Identity`](crate::Identity).
    pub fn key_digest(&self) -> String {
        sha256(&self.public_key)
    }

    pub fn from_pem(text: &[u8]) -> Result<Self, Error> {
        let damaged = || Error::Request("cannot be read");
        let block = Pem::iter_from_buffer(text).next().and_then(Result::ok).ok_or_else(damaged)?;
        let (_, request) = X509CertificationRequest::from_der(&block.contents).map_err(|_| damaged())?;
        request.verify_signature().map_err(|_| Error::Request("has no signature that can be verified"))?;
        let info = &request.certification_request_info;
        let extensions = info.iter_attributes().flat_map(|attribute| match attribute.parsed_attribute() {
            ParsedCriAttribute::ExtensionRequest(asked) => &asked.extensions[..],
            _ => &[],
        });
        let alternatives = extensions.into_iter().find_map(|extension| match extension.parsed_extension() {
            ParsedExtension::SubjectAlternativeName(names) => Some((extension.value, &names.general_names[..])),
            _ => None,
        });
        let names = alternatives.unwrap_or_default().1;
        let is_host = |name: &GeneralName| matches!(name, GeneralName::DNSName(_) | GeneralName::IPAddress(_));
        let text = |value: &AttributeTypeAndValue| value.as_str().map(str::to_owned).map_err(|_| damaged());
        Ok(Self {
            name: info.subject.iter_common_name().last().map(text).transpose()?.unwrap_or_default(),
            groups: info.subject.iter_organization().map(text).collect::<Result<_, _>>()?,
            has_hosts: names.iter().any(is_host),
            has_other_names: !names.iter().all(is_host),
            subject: info.subject.as_raw().to_vec(),
            public_key: info.subject_pki.raw.to_vec(),
            alternative_names: alternatives.map(|(raw, _)| raw.to_vec()),
        })
    }
}

/// An authority's certificate and key, followed as they change.
pub struct Signer(Reloading<CertifiedKey>);

impl Signer {
    pub fn new(authority: KeyPair) -> Result<Self, Error> {
        authority.follow().map(Self)
    }

    /// A certificate in PEM. It is never an authority's, and does not outlive its own.
    pub fn sign(&self, request: &SigningRequest, purposes: Purposes, lifetime: Duration) -> Result<String, Error> {
        let unusable = |problem: &str| Error::Content { origin: format!("{:?}", self.0), problem: problem.to_owned() };
        let authority = self.0.current();
        let (_, issuer) = parse_x509_certificate(&authority.cert[0]).map_err(|_| unusable("it is damaged"))?;
        let choose = |(scheme, id): (SignatureScheme, _)| Some((authority.key.choose_scheme(&[scheme])?, id));
        let (key, id) = ALGORITHMS.into_iter().find_map(choose).ok_or_else(|| unusable("its key cannot sign"))?;
        let algorithm = sequence(|next| {
            next(&object_id(id));
            if key.scheme() == SignatureScheme::RSA_PKCS1_SHA256 {
                next(&construct_der(|writer| writer.write_null()));
            }
        });
        let (now, last) = (SystemTime::now(), issuer.validity().not_after);
        if !issuer.validity().is_valid() {
            return Err(unusable("it has expired, or is not valid yet"));
        }
        let validity = [ASN1Time::new((now - CLOCK_SKEW).into()), last.min(ASN1Time::new((now + lifetime).into()))];
        let serial: [u8; 16] = generate(&SystemRandom::new()).map_err(|_| unusable("no randomness"))?.expose();

        let content = sequence(|next| {
            next(&tagged(0, &construct_der(|writer| writer.write_u8(2))));
            next(&construct_der(|writer| writer.write_bigint_bytes(&serial, true)));
            next(&algorithm);
            next(issuer.subject().as_raw());
            next(&sequence(|next| validity.iter().for_each(|time| next(&moment(*time)))));
            next(&request.subject);
            next(&request.public_key);
            next(&tagged(3, &extensions(request, purposes, &issuer)));
        });
        let signature = key.sign(&content)?;
        let signature = construct_der(|writer| writer.write_bitvec_bytes(&signature, 8 * signature.len()));
        Ok(certificate_text(&sequence(|next| {
            [&content, &algorithm, &signature].into_iter().for_each(|part| next(part))
        })))
    }
}

/// Of what a request asks for, only its names are taken.
fn extensions(request: &SigningRequest, purposes: Purposes, issuer: &X509Certificate) -> Vec<u8> {
    let bits = u8::from(purposes.signs) << 7 | u8::from(purposes.enciphers_keys) << 5;
    let usage = |writer: DERWriter| writer.write_bitvec_bytes(&[bits], 8 - bits.trailing_zeros() as usize);
    let roles = [(purposes.server, SERVER_AUTH), (purposes.client, CLIENT_AUTH)];
    let roles = sequence(|next| roles.iter().filter(|(has, _)| *has).for_each(|(_, id)| next(&object_id(id))));
    let issuer_key = issuer.iter_extensions().find_map(|extension| match extension.parsed_extension() {
        ParsedExtension::SubjectKeyIdentifier(id) => Some(sequence(|next| {
            next(&construct_der(|writer| {
                writer.write_tagged_implicit(Tag::context(0), |writer| writer.write_bytes(id.0))
            }));
        })),
        _ => None,
    });
    let all = [
        (KEY_USAGE, true, (bits != 0).then(|| construct_der(usage))),
        (EXTENDED_KEY_USAGE, false, Some(roles)),
        (BASIC_CONSTRAINTS, true, Some(sequence(|_| {}))),
        (AUTHORITY_KEY, false, issuer_key),
        (ALTERNATIVE_NAMES, false, request.alternative_names.clone()),
    ];
    sequence(|next| {
        for (id, is_critical, value) in all {
            let Some(value) = value else { continue };
            next(&sequence(|next| {
                next(&object_id(id));
                if is_critical {
                    next(&construct_der(|writer| writer.write_bool(true)));
                }
                next(&construct_der(|writer| writer.write_bytes(&value)));
            }));
        }
    })
}

fn sequence(fill: impl FnOnce(&mut dyn FnMut(&[u8]))) -> Vec<u8> {
    construct_der(|writer| writer.write_sequence(|writer| fill(&mut |part| writer.next().write_der(part))))
}

fn tagged(number: u64, content: &[u8]) -> Vec<u8> {
    construct_der(|writer| writer.write_tagged(Tag::context(number), |writer| writer.write_der(content)))
}

fn object_id(id: &[u64]) -> Vec<u8> {
    construct_der(|writer| writer.write_oid(&ObjectIdentifier::from_slice(id)))
}

/// RFC 5280 wants the short form for as long as it is unambiguous.
fn moment(time: ASN1Time) -> Vec<u8> {
    let whole = time.to_datetime() - Duration::from_nanos(time.to_datetime().nanosecond().into());
    construct_der(|writer| match UTCTime::from_datetime_opt(whole) {
        Some(short) => writer.write_utctime(&short),
        None => writer.write_generalized_time(&GeneralizedTime::from_datetime(whole)),
    })
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, DnType, IsCa};

    use super::*;
    use crate::{Authority, ClientAuthority};

    #[test]
    fn a_certificate_has_the_names_asked_for_and_no_more_power() {
        let mut asked = CertificateParams::new(["web.example".to_owned()]).unwrap();
        asked.distinguished_name.push(DnType::CommonName, "ada");
        asked.distinguished_name.push(DnType::OrganizationName, "staff");
        asked.distinguished_name.push(DnType::CustomDnType(vec![2, 5, 4, 10]), "ops");
        asked.is_ca = IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        let asked = asked.serialize_request(&rcgen::KeyPair::generate().unwrap()).unwrap().pem().unwrap();
        let request = SigningRequest::from_pem(asked.as_bytes()).unwrap();
        assert_eq!((request.has_hosts, request.has_other_names), (true, false));

        let (authority, data) = (Authority::generate("test").unwrap(), |text: &str| crate::Pem::Data(text.into()));
        let pair = KeyPair { certificate: data(authority.certificate_pem()), key: data(&authority.key_pem()) };
        let (trust, signer) = (ClientAuthority::new(pair.certificate.clone()).unwrap(), Signer::new(pair).unwrap());
        let issue = |purposes| {
            let century = Duration::from_hours(100 * 365 * 24);
            data(&signer.sign(&request, purposes, century).unwrap()).certificates().unwrap()
        };
        let chain = issue(Purposes { signs: true, client: true, ..Purposes::default() });
        let identity = trust.identify(&chain).unwrap();
        assert_eq!((identity.name.as_str(), identity.groups.join(" ").as_str()), ("ada", "staff ops"));
        assert!(identity.expires < SystemTime::now() + Duration::from_hours(11 * 365 * 24));
        assert!(!parse_x509_certificate(&chain[0]).unwrap().1.is_ca());
        assert!(trust.identify(&issue(Purposes { server: true, ..Purposes::default() })).is_err());
    }
}
