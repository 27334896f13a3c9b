//! Approving and signing a certificate each take a right for that signer.

use keelson_api::Object;
use keelson_api::authentication::UserInfo;
use keelson_api::certificates::CertificateSigningRequest;
use keelson_kinds::{downcast, downcast_mut, requested_groups};

use super::Attempt;
use crate::auth::{self, Access, MASTERS};
use crate::status::Result;

const FOR_CLIENTS: &str = "kubernetes.io/kube-apiserver-client";

/// Approvers judge a request by who made it, so that is never what the client says.
pub fn note_requester(user: &UserInfo, object: &mut dyn Object) {
    if let Some(CertificateSigningRequest { spec, .. }) = downcast_mut(object) {
        let UserInfo { username, uid, groups, extra } = user.clone();
        (spec.username, spec.uid, spec.groups, spec.extra) = (username, uid, groups, extra);
    }
}

pub async fn check(attempt: Attempt<'_>, object: &dyn Object) -> Result<()> {
    let Some(new) = downcast::<CertificateSigningRequest>(object) else { return Ok(()) };
    let signer = new.spec.signer_name.as_str();
    let verb = match attempt.old.and_then(downcast::<CertificateSigningRequest>) {
        None if signer == FOR_CLIENTS
            && requested_groups(&new.spec.request.0).is_ok_and(|all| all.iter().any(|one| one == MASTERS)) =>
        {
            return Err(attempt.refuse(object, format!("use of {signer} signer with {MASTERS} group is not allowed")));
        }
        Some(_) if attempt.access.subresource == "approval" => "approve",
        Some(old) if old.status != new.status => "sign",
        _ => return Ok(()),
    };
    for name in [signer, &format!("{}/*", signer.split('/').next().unwrap_or_default())] {
        if auth::allows(attempt.server, attempt.user, &Access::to(verb, "certificates.k8s.io", "signers", "", name))
            .await
        {
            return Ok(());
        }
    }
    Err(attempt.refuse(object, format!("user not permitted to {verb} requests with signerName {signer:?}")))
}
