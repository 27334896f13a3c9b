//! `exec`, `attach`, `portforward` and `proxy` have no body, so their judges are shown the URL's options.

use keelson_api::ResourceType;
use serde_json::{Value, json};

use super::{Attempt, Judges, Operation, Question};
use crate::http::{Call, Query};
use crate::status::Result;

const FLAGS: [&str; 4] = ["stdin", "stdout", "stderr", "tty"];

pub async fn admit_connection(call: &mut Call, kind: &'static ResourceType) -> Result<()> {
    let Some(judges) = Judges::of(call, Operation::Connect) else { return Ok(()) };
    let mut options = options_of(&call.query);
    (options["apiVersion"], options["kind"]) = (kind.api_version().into(), kind.kind.into());
    if let Some((_, path)) = call.access.path.split_once(&format!("/{}/proxy", call.access.name)) {
        options["path"] = path.into();
    }
    let mut question =
        Question::new(Attempt::new(call, &call.access.name, false), kind, Operation::Connect, options.clone());
    judges.admit(&mut question).await?;
    if question.object != options {
        call.query = query_of(&question.object);
    }
    Ok(())
}

fn options_of(query: &Query) -> Value {
    let ports: Vec<i32> =
        query.all("ports").flat_map(|all| all.split(',')).filter_map(|port| port.parse().ok()).collect();
    let mut options = json!({});
    FLAGS.into_iter().filter(|flag| query.flag(flag)).for_each(|flag| options[flag] = true.into());
    let container = json!(query.text("container"));
    for (name, value) in
        [("container", container), ("command", query.all("command").collect()), ("ports", json!(ports))]
    {
        if value != json!("") && value != json!([]) {
            options[name] = value;
        }
    }
    options
}

fn query_of(options: &Value) -> Query {
    let pairs = options.as_object().into_iter().flatten().flat_map(|(name, value)| {
        let all = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        all.iter().map(|one| (name.clone(), one.as_str().map_or_else(|| one.to_string(), str::to_owned)))
    });
    pairs.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_go_from_a_url_and_back() {
        let options =
            options_of(&Query::of(&"/?command=echo&command=a+b&stdout=1&tty=false&ports=1,2".parse().unwrap()));
        assert_eq!(options, json!({"command": ["echo", "a b"], "stdout": true, "ports": [1, 2]}));
        assert_eq!(options_of(&query_of(&options)), options);
    }
}
