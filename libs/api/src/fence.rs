//! keelson's one addition to the protocol: a write may name a leader's term, and is refused once that has ended.

use crate::coordination::Lease;

/// On a write it holds a [`Term`]. An API server that enforces it answers any request that has it with the same header.
pub const HEADER: &str = "keelson-fence";
/// What a read sends, only to learn whether the server enforces the fence.
pub const QUESTION: &str = "?";
pub const ENFORCED: &str = "enforced";
/// The reason of a refusal's Status, whose code is 412.
pub const REFUSED: &str = "Fenced";

/// One holder's unbroken hold of one Lease. Renewals do not change it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Term {
    pub namespace: String,
    pub name: String,
    uid: String,
    holder: String,
    transitions: i32,
}

impl Term {
    pub fn of(Lease { metadata, spec }: &Lease) -> Self {
        Self {
            namespace: metadata.namespace.clone(),
            name: metadata.name.clone(),
            uid: metadata.uid.clone(),
            holder: spec.holder_identity.clone().unwrap_or_default(),
            transitions: spec.lease_transitions.unwrap_or(0),
        }
    }

    pub fn to_header(&self) -> String {
        form_urlencoded::Serializer::new(String::new())
            .extend_pairs([("namespace", &self.namespace), ("name", &self.name), ("uid", &self.uid)])
            .extend_pairs([("holder", &self.holder), ("transitions", &self.transitions.to_string())])
            .finish()
    }

    pub fn from_header(value: &[u8]) -> Result<Self, String> {
        let field = |wanted: &str| {
            let found = form_urlencoded::parse(value).find(|(name, text)| name == wanted && !text.is_empty());
            found.map(|(_, text)| text.into_owned()).ok_or_else(|| format!("{wanted} is missing"))
        };
        Ok(Self {
            namespace: field("namespace")?,
            name: field("name")?,
            uid: field("uid")?,
            holder: field("holder")?,
            transitions: field("transitions")?.parse().or(Err("transitions is not a number"))?,
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::Message;

    #[test]
    fn any_holder_fits_the_header() {
        let metadata = json!({"namespace": "shop", "name": "till", "uid": "1"});
        let lease = json!({"metadata": metadata, "spec": {"holderIdentity": "é &=\n"}});
        let term = Term::of(&Lease::from_value(&lease).unwrap());
        assert_eq!(term.to_header(), "namespace=shop&name=till&uid=1&holder=%C3%A9+%26%3D%0A&transitions=0");
        assert_eq!(Term::from_header(term.to_header().as_bytes()), Ok(term));
    }

    #[test]
    fn a_part_of_a_term_is_none() {
        for (header, fault) in [
            (QUESTION, "namespace is missing"),
            ("namespace=a&name=b&uid=c&holder=&transitions=1", "holder is missing"),
            ("namespace=a&name=b&uid=c&holder=d&transitions=many", "transitions is not a number"),
        ] {
            assert_eq!(Term::from_header(header.as_bytes()).unwrap_err(), fault);
        }
    }
}
