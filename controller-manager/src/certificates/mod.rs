//! CertificateSigningRequests: approves those of nodes that may have them, signs approved ones, and deletes old ones.

mod plan;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context as _;
use jiff::SignedDuration;
use keelson_api::Bytes;
use keelson_api::Resource;
use keelson_api::authorization::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec};
use keelson_api::certificates::{
    CertificateSigningRequest as Request, CertificateSigningRequestCondition as Condition,
};
use keelson_client::{Api, Key, Queue, Subscription, delete_exactly};
use keelson_pki::{KeyPair, Signer};

use self::plan::{FOR_AGENTS, FOR_NODES, FOR_USERS};
use crate::clock::Clock;
use crate::controller::{Context, Controller, Outcome};
use crate::writer::Writer;

/// The role that lets a node have its certificate may be bound after it has asked.
const ASK_AGAIN: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
#[command(about = None, long_about = None, next_help_heading = "Certificates")]
pub struct SigningFlags {
    /// The authority that signs approved requests; without it, none is signed
    #[arg(long, value_name = "FILE", requires = "cluster_signing_key_file")]
    cluster_signing_cert_file: Option<PathBuf>,
    /// That authority's key
    #[arg(long, value_name = "FILE", requires = "cluster_signing_cert_file")]
    cluster_signing_key_file: Option<PathBuf>,
    /// How long a certificate lasts, unless its request asks for less
    #[arg(long, value_name = "DURATION", default_value = "8760h", value_parser = lifetime)]
    cluster_signing_duration: Duration,
}

fn lifetime(text: &str) -> Result<Duration, &'static str> {
    let span = text.parse::<SignedDuration>().ok().filter(|span| (1..=i32::MAX.into()).contains(&span.as_secs()));
    span.map(SignedDuration::unsigned_abs).ok_or("write it as 720h or 90m")
}

pub struct Certificates {
    requests: Writer<Request>,
    reviews: Api<SubjectAccessReview>,
    signer: Option<Signer>,
    longest: Duration,
    now: Clock,
}

impl Certificates {
    pub fn new(context: &Context, flags: &SigningFlags) -> anyhow::Result<Self> {
        let files = flags.cluster_signing_cert_file.as_ref().zip(flags.cluster_signing_key_file.as_ref());
        let signer = files.map(|(certificate, key)| Signer::new(KeyPair::files(certificate, key))).transpose();
        let (signer, client) =
            (signer.context("cannot sign certificates")?, context.acting_as("certificate-controller"));
        let (requests, reviews) = (context.writer(&client), client.api());
        Ok(Self { requests, reviews, signer, longest: flags.cluster_signing_duration, now: context.now })
    }

    /// Returns whether it is worth asking again.
    async fn approve(&self, request: &Request) -> anyhow::Result<bool> {
        let Ok((asked, _)) = plan::vet(request) else { return Ok(false) };
        let rights =
            (asked.name == request.spec.username).then_some("selfnodeclient").into_iter().chain(["nodeclient"]);
        for right in rights {
            if self.reviews.create(&review(request, right)).await?.status.allowed {
                let approved = with(request, "Approved", "AutoApproved", format!("The requester may create {right}"));
                self.requests.cache.settle(self.requests.api.update_subresource("approval", &approved).await).await?;
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn sign(&self, signer: &Signer, request: &Request) -> anyhow::Result<()> {
        let answered = match plan::vet(request) {
            Err(why) => with(request, "Failed", "SignerValidationFailure", why),
            Ok((asked, purposes)) => {
                let wanted =
                    request.spec.expiration_seconds.map(|seconds| Duration::from_secs(seconds.unsigned_abs().into()));
                let mut signed = request.clone();
                signed.status.certificate =
                    Bytes(signer.sign(&asked, purposes, self.longest.min(wanted.unwrap_or(self.longest)))?.into());
                signed
            }
        };
        Ok(self.requests.report(request, &answered).await?)
    }
}

fn with(request: &Request, condition: &str, reason: &str, message: String) -> Request {
    let ([r#type, status, reason], mut request) = ([condition, "True", reason].map(str::to_owned), request.clone());
    request.status.conditions.push(Condition { r#type, status, reason, message, ..Condition::default() });
    request
}

fn review(Request { spec, .. }: &Request, right: &str) -> SubjectAccessReview {
    let [verb, group, resource, subresource] =
        ["create", Request::TYPE.group, Request::TYPE.plural, right].map(str::to_owned);
    let spec = SubjectAccessReviewSpec {
        user: spec.username.clone(),
        uid: spec.uid.clone(),
        groups: spec.groups.clone(),
        extra: spec.extra.clone(),
        resource_attributes: Some(
            ResourceAttributes { verb, group, resource, subresource, ..Default::default() }.into(),
        ),
        ..Default::default()
    };
    SubjectAccessReview { spec, ..Default::default() }
}

impl Controller for Certificates {
    type Key = Key;

    const NAME: &'static str = "certificates";

    fn subscribe(&self, queue: &Queue<Key>) -> Vec<Subscription> {
        vec![self.requests.cache.feed(queue, |request| [Key::of(request)])]
    }

    async fn reconcile(&self, key: &Key) -> Outcome {
        let Some(request) = self.requests.cache.get(key) else { return Ok(None) };
        let Ok(left @ 1..) = u64::try_from(plan::end(&request) - (self.now)().timestamp().as_second()) else {
            self.requests.delete(&request, &delete_exactly(&request.metadata)).await?;
            return Ok(None);
        };
        let asked_of = request.spec.signer_name.as_str();
        let signer = self.signer.as_ref().filter(|_| [FOR_USERS, FOR_NODES, FOR_AGENTS].contains(&asked_of));
        if let Some(signer) = signer.filter(|_| plan::awaits_signature(&request)) {
            self.sign(signer, &request).await?;
        } else if asked_of == FOR_NODES && request.status.conditions.is_empty() && self.approve(&request).await? {
            return Ok(Some(ASK_AGAIN));
        }
        Ok(Some(Duration::from_secs(left)))
    }
}
