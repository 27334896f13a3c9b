//! Tokens of the form `ID.SECRET`, with which a machine asks for its first certificate.

use jiff::Timestamp;
use keelson_api::authentication::UserInfo;
use keelson_api::core::Secret;
use keelson_api::names;

use super::{is_same_secret, user};
use crate::cache::Cache;

const GROUP: &str = "system:bootstrappers";

pub fn review(cache: &Cache, token: &str) -> Option<UserInfo> {
    let is_word = |text: &str, length| {
        text.len() == length && text.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit())
    };
    let (id, shown) = token.split_once('.').filter(|(id, shown)| is_word(id, 6) && is_word(shown, 16))?;
    holder(&cache.of::<Secret>().get("kube-system", &format!("bootstrap-token-{id}"))?.owned(), shown, Timestamp::now())
}

fn holder(secret: &Secret, shown: &str, now: Timestamp) -> Option<UserInfo> {
    let token = secret.bootstrap_token()?;
    let extra = secret.text("auth-extra-groups").split(',').filter(|group| !group.is_empty());
    let is_own = |group: &str| {
        let rest = group.strip_prefix(GROUP).and_then(|rest| rest.strip_prefix(':'));
        rest.is_some_and(|rest| rest.split(':').all(|word| names::dns_label(word).is_ok()))
    };
    let holds = is_same_secret(token.secret, shown) && token.is_good_for("authentication", now);
    let groups = [GROUP].into_iter().chain(extra.clone()).map(str::to_owned).collect();
    (holds && extra.clone().all(is_own)).then(|| user(&format!("system:bootstrap:{}", token.id), groups))
}

#[cfg(test)]
mod tests {
    use keelson_api::Bytes;
    use keelson_api::credential::BOOTSTRAP_TOKEN;
    use keelson_api::meta::ObjectMeta;

    use super::*;

    #[test]
    fn a_token_holds_while_its_secret_says_so_and_only_for_groups_of_its_own() {
        for (key, value, expected) in [
            ("auth-extra-groups", "system:bootstrappers:rack:1", true),
            ("auth-extra-groups", "system:masters", false),
            ("expiration", "2100-01-01T00:00:00Z", true),
            ("expiration", "2000-01-01T00:00:00Z", false),
            ("expiration", "soon", false),
            ("usage-bootstrap-authentication", "false", false),
            ("token-secret", "other", false),
            ("token-id", "other", false),
        ] {
            let data =
                [("token-id", "a"), ("token-secret", "b"), ("usage-bootstrap-authentication", "true"), (key, value)];
            let secret = Secret {
                metadata: ObjectMeta::named("kube-system", "bootstrap-token-a"),
                r#type: BOOTSTRAP_TOKEN.to_owned(),
                data: data.map(|(key, value)| (key.to_owned(), Bytes(value.into()))).into(),
                ..Secret::default()
            };
            assert_eq!(holder(&secret, "b", Timestamp::now()).is_some(), expected, "{key}: {value}");
        }
    }
}
