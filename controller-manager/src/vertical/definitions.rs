//! The two CustomResourceDefinitions, which are made where they are absent.

use keelson_api::Message;
use keelson_api::apiextensions::CustomResourceDefinition;
use keelson_api::schema::Type;
use keelson_api::vertical::{CheckpointSpec, CheckpointStatus, Spec, Status};
use keelson_client::{ApiResource, Client, Result};
use serde_json::{Map, Value, json};

pub const GROUP: &str = "autoscaling.k8s.io";
pub const AUTOSCALER: &str = "VerticalPodAutoscaler";
pub const CHECKPOINT: &str = "VerticalPodAutoscalerCheckpoint";
const QUANTITY: &str = r"^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$";

pub fn resource(kind: &str) -> ApiResource {
    let [group, version, kind, plural] = [GROUP, "v1", kind, &(kind.to_lowercase() + "s")].map(str::to_owned);
    ApiResource { group, version, kind, plural, namespaced: true }
}

pub async fn install(client: &Client) -> Result<()> {
    let column = |name, path: &str| json!({"name": name, "type": "string", "jsonPath": path});
    let columns = [
        column("Mode", ".spec.updatePolicy.updateMode"),
        column("CPU", ".status.recommendation.containerRecommendations[0].target.cpu"),
        column("Mem", ".status.recommendation.containerRecommendations[0].target.memory"),
        column("Provided", r#".status.conditions[?(@.type=="RecommendationProvided")].status"#),
        json!({"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}),
    ];
    let shown = json!({"subresources": {"status": {}}, "additionalPrinterColumns": columns});
    for definition in [
        define::<CheckpointSpec, CheckpointStatus>(CHECKPOINT, "vpacheckpoint", json!({})),
        define::<Spec, Status>(AUTOSCALER, "vpa", shown),
    ] {
        client.define(&definition).await?;
    }
    Ok(())
}

fn define<S: Message, T: Message>(kind: &str, short_name: &str, mut version: Value) -> CustomResourceDefinition {
    let resource = resource(kind);
    let parts = json!({"spec": schema(Type::Struct(S::schema)), "status": schema(Type::Struct(T::schema))});
    version["schema"] = json!({"openAPIV3Schema": {"type": "object", "required": ["spec"], "properties": parts}});
    (version["name"], version["served"], version["storage"]) = (json!("v1"), json!(true), json!(true));
    let annotations = json!({"api-approved.kubernetes.io": "unapproved, written for keelson's autoscaler"});
    let names = json!({"kind": kind, "plural": resource.plural, "shortNames": [short_name]});
    let definition = json!({
        "metadata": {"name": resource.to_string(), "annotations": annotations},
        "spec": {"group": GROUP, "scope": "Namespaced", "names": names, "versions": [version]},
    });
    CustomResourceDefinition::from_value(&definition).expect("it is a definition")
}

fn schema(of: Type) -> Value {
    match of {
        Type::Struct(of) => {
            let properties = Map::from_iter(of().fields.iter().map(|field| {
                let mut property = schema(field.ty);
                if !field.values.is_empty() {
                    property["enum"] = json!(field.values);
                }
                (field.name.to_owned(), property)
            }));
            let required = Vec::from_iter(of().fields.iter().filter(|it| it.required).map(|it| it.name));
            json!({"type": "object", "properties": properties, "required": required})
        }
        Type::List(item) => json!({"type": "array", "items": schema(*item)}),
        Type::Map(value) => json!({"type": "object", "additionalProperties": schema(*value)}),
        Type::Quantity => json!({"x-kubernetes-int-or-string": true, "pattern": QUANTITY}),
        Type::Int32 | Type::Int64 => json!({"type": "integer"}),
        Type::Float => json!({"type": "number"}),
        _ => json!({"type": "string"}),
    }
}
