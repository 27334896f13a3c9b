//! Making keys and certificates.

use std::time::{Duration, SystemTime};

use rcgen::Error::RingUnspecified;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PKCS_ECDSA_P256_SHA256, PublicKeyData, SerialNumber, SubjectPublicKeyInfo,
};
use ring::rand::{SystemRandom, generate};

use crate::{Error, Identity, Pem};

const YEAR: Duration = Duration::from_secs(365 * 24 * 60 * 60);
/// Certificates start this early, so that a machine whose clock lags accepts them at once.
pub(crate) const CLOCK_SKEW: Duration = Duration::from_secs(5 * 60);

/// A self-signed certificate authority, valid for ten years.
pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    certificate: String,
}

/// Whom a certificate names, and what it is good for.
#[derive(Clone, Debug)]
pub struct Subject {
    name: String,
    group: Option<String>,
    hosts: Vec<String>,
    purposes: Vec<ExtendedKeyUsagePurpose>,
    lifetime: Duration,
}

/// A new certificate and its PKCS#8 key, as PEM.
#[derive(Clone)]
pub struct Issued {
    pub certificate: String,
    pub key: String,
}

/// Makes a P-256 key, as PKCS#8 PEM.
pub fn generate_key() -> Result<String, Error> {
    Ok(new_key()?.serialize_pem())
}

/// rcgen's default is P-384, which makes each handshake several times slower.
fn new_key() -> Result<KeyPair, Error> {
    KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).map_err(Error::Issue)
}

impl Authority {
    pub fn generate(name: &str) -> Result<Self, Error> {
        let (params, key) = (authority_params(name)?, new_key()?);
        let certificate = params.self_signed(&key).map_err(Error::Issue)?.pem();
        Ok(Self { issuer: Issuer::new(params, key), certificate })
    }

    /// One that [`Self::certificate_pem`] and [`Self::key_pem`] have saved.
    pub fn load(certificate: &Pem, key: &Pem) -> Result<Self, Error> {
        let (own, pair) = (String::from_utf8_lossy(&certificate.read()?).into_owned(), read_key(key)?);
        let issuer = Issuer::from_ca_cert_pem(&own, pair).map_err(|error| certificate.invalid(error))?;
        Ok(Self { issuer, certificate: own })
    }

    pub fn certificate_pem(&self) -> &str {
        &self.certificate
    }

    pub fn key_pem(&self) -> String {
        self.issuer.key().serialize_pem()
    }

    /// Makes a key and certifies it.
    pub fn issue(&self, subject: &Subject) -> Result<Issued, Error> {
        let key = new_key()?;
        Ok(Issued { certificate: self.certify(subject, &key.subject_public_key_info())?, key: key.serialize_pem() })
    }

    /// Certifies a key that somebody else holds. `public_key` is a SubjectPublicKeyInfo in DER.
    pub fn certify(&self, subject: &Subject, public_key: &[u8]) -> Result<String, Error> {
        let mut params = params(&subject.name, subject.group.as_deref(), &subject.hosts, subject.lifetime)?;
        params.is_ca = IsCa::ExplicitNoCa;
        params.extended_key_usages = subject.purposes.clone();
        params.use_authority_key_identifier_extension = true;
        // rcgen would derive it from the key, which may get several certificates.
        let serial: [u8; 16] = generate(&SystemRandom::new()).or(Err(Error::Issue(RingUnspecified)))?.expose();
        params.serial_number = Some(SerialNumber::from_slice(&serial));
        let key = SubjectPublicKeyInfo::from_der(public_key).map_err(Error::Issue)?;
        Ok(params.signed_by(&key, &self.issuer).map_err(Error::Issue)?.pem())
    }

    /// An intermediate certificate. With it in a chain, those who know only this authority believe its successor too.
    pub fn vouch_for(&self, successor: &Self) -> Result<String, Error> {
        let mut params = authority_params(&Identity::claimed_in(&Pem::text(&successor.certificate))?.name)?;
        params.use_authority_key_identifier_extension = true;
        Ok(params.signed_by(successor.issuer.key(), &self.issuer).map_err(Error::Issue)?.pem())
    }
}

/// A request in PEM for a certificate of `key`.
pub fn signing_request(key: &Pem, name: &str) -> Result<String, Error> {
    let (mut params, key) = (CertificateParams::default(), read_key(key)?);
    params.distinguished_name.push(DnType::CommonName, name);
    params.serialize_request(&key).and_then(|request| request.pem()).map_err(Error::Issue)
}

fn read_key(key: &Pem) -> Result<KeyPair, Error> {
    KeyPair::from_pem(&String::from_utf8_lossy(&key.read()?)).map_err(|error| key.invalid(error))
}

fn authority_params(name: &str) -> Result<CertificateParams, Error> {
    let mut params = params(name, None, &[], 10 * YEAR)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages.push(KeyUsagePurpose::KeyCertSign);
    Ok(params)
}

fn params(name: &str, group: Option<&str>, hosts: &[String], lifetime: Duration) -> Result<CertificateParams, Error> {
    let mut params = CertificateParams::new(hosts).map_err(Error::Issue)?;
    params.distinguished_name = DistinguishedName::new();
    if let Some(group) = group {
        params.distinguished_name.push(DnType::OrganizationName, group);
    }
    params.distinguished_name.push(DnType::CommonName, name);
    let now = SystemTime::now();
    params.not_before = (now - CLOCK_SKEW).into();
    params.not_after = (now + lifetime).into();
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    Ok(params)
}

impl Subject {
    /// A user, or a program that only calls others.
    pub fn client(name: &str) -> Self {
        let purposes = vec![ExtendedKeyUsagePurpose::ClientAuth];
        Self { name: name.into(), group: None, hosts: Vec::new(), purposes, lifetime: YEAR }
    }

    /// A program that is reached at these DNS names or IP addresses.
    pub fn server(name: &str, hosts: impl IntoIterator<Item = impl ToString>) -> Self {
        let hosts = hosts.into_iter().map(|host| host.to_string()).collect();
        Self { hosts, purposes: vec![ExtendedKeyUsagePurpose::ServerAuth], ..Self::client(name) }
    }

    /// A server that calls its peers with the same certificate.
    pub fn peer(name: &str, hosts: impl IntoIterator<Item = impl ToString>) -> Self {
        let mut subject = Self::server(name, hosts);
        subject.purposes.push(ExtendedKeyUsagePurpose::ClientAuth);
        subject
    }

    pub fn in_group(self, group: &str) -> Self {
        Self { group: Some(group.into()), ..self }
    }

    /// Replaces the default of one year.
    pub fn valid_for(self, lifetime: Duration) -> Self {
        Self { lifetime, ..self }
    }
}

impl From<Issued> for crate::KeyPair {
    fn from(issued: Issued) -> Self {
        Self { certificate: Pem::Data(issued.certificate.into()), key: Pem::Data(issued.key.into()) }
    }
}
