//! JSON patch, with upstream's leniencies and with bounds on what it can build.

use serde_json::{Value, json};

const MAX_OPERATIONS: usize = 10_000;
const MAX_DEPTH: usize = 100;
/// What all operations together may place, as it is in memory.
const MAX_BYTES: usize = 12 << 20;

pub struct Operations(Vec<Value>);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum OperationError {
    #[error("a JSON patch is a list of operations")]
    Malformed,
    #[error("a JSON patch may have {MAX_OPERATIONS} operations, not {0}")]
    TooMany(usize),
    #[error("the patch places more than {MAX_BYTES} bytes, or nests deeper than {MAX_DEPTH} levels")]
    TooLarge,
    #[error("operation {0} of the patch failed: {1}")]
    Failed(usize, String),
}

impl TryFrom<Value> for Operations {
    type Error = OperationError;

    fn try_from(patch: Value) -> Result<Self, OperationError> {
        match patch {
            Value::Array(all) if all.len() > MAX_OPERATIONS => Err(OperationError::TooMany(all.len())),
            Value::Array(all) if all.iter().all(Value::is_object) => Ok(Self(all)),
            _ => Err(OperationError::Malformed),
        }
    }
}

impl Operations {
    /// A few operations can double a document again and again, or nest it without end, so each is weighed.
    pub fn apply_to(&self, document: &mut Value) -> Result<(), OperationError> {
        let mut budget = MAX_BYTES;
        for (index, sent) in self.0.iter().enumerate() {
            let Some(operation) = interpret(sent.clone(), document) else { continue };
            let placed = match operation["op"].as_str() {
                Some("copy" | "move") => operation["from"].as_str().and_then(|from| document.pointer(from)),
                _ => operation.get("value"),
            };
            let (size, depth) = placed.map(measure).unwrap_or_default();
            let depth = depth + operation["path"].as_str().map_or(0, |path| path.matches('/').count());
            budget = budget.checked_sub(size).filter(|_| depth <= MAX_DEPTH).ok_or(OperationError::TooLarge)?;

            let failed = |why: String| OperationError::Failed(index, why);
            let operation = serde_json::from_value(operation).map_err(|error| failed(error.to_string()))?;
            json_patch::patch_unsafe(document, &[operation])
                .map_err(|error| failed(format!("{} at {:?}", error.kind, error.path.as_str())))?;
        }
        Ok(())
    }
}

/// Says in the standard's terms what upstream does. There an index may count from the end, and an object has every
/// key, with `null` for those that are missing. `None` is an operation that succeeds and does nothing.
fn interpret(mut operation: Value, document: &Value) -> Option<Value> {
    let verb = operation["op"].as_str().unwrap_or_default().to_owned();
    for (end, appends) in [("path", verb == "add"), ("from", false)] {
        if let Some(pointer) = operation[end].as_str().filter(|pointer| pointer.contains("/-")) {
            operation[end] = from_the_start(pointer, document, appends).into();
        }
    }
    let is_missing_key = |end: &str| {
        let pointer = operation[end].as_str().unwrap_or_default();
        let parent = pointer.rsplit_once('/').and_then(|(parent, _)| document.pointer(parent));
        parent.is_some_and(Value::is_object) && document.pointer(pointer).is_none()
    };
    match verb.as_str() {
        "test" if is_missing_key("path") && operation["value"].is_null() => None,
        "replace" if is_missing_key("path") => {
            Some(json!({"op": "add", "path": operation["path"], "value": operation["value"]}))
        }
        "copy" if is_missing_key("from") => Some(json!({"op": "add", "path": operation["path"], "value": null})),
        _ => Some(operation),
    }
}

fn from_the_start(pointer: &str, document: &Value, appends: bool) -> String {
    let (mut resolved, mut steps) = (String::new(), pointer.split('/').skip(1).take(MAX_DEPTH + 1).peekable());
    while let Some(step) = steps.next() {
        let back = step.strip_prefix('-').and_then(|digits| digits.parse::<usize>().ok());
        let room = usize::from(appends && steps.peek().is_none());
        let index = back.and_then(|back| (document.pointer(&resolved)?.as_array()?.len() + room).checked_sub(back));
        resolved = format!("{resolved}/{}", index.map_or_else(|| step.to_owned(), |index| index.to_string()));
    }
    resolved
}

/// How many lists and objects lie within one another.
pub fn depth_of(value: &Value) -> usize {
    measure(value).1
}

/// Roughly the bytes that a value takes in memory, and how deeply it nests.
fn measure(value: &Value) -> (usize, usize) {
    let own = size_of::<Value>();
    let add = |(size, depth): (usize, usize), (key, item): (usize, &Value)| {
        let (item_size, item_depth) = measure(item);
        (size + key + item_size, depth.max(item_depth + 1))
    };
    match value {
        Value::Array(items) => items.iter().map(|item| (0, item)).fold((own, 1), add),
        Value::Object(fields) => fields.iter().map(|(key, item)| (key.len(), item)).fold((own, 1), add),
        other => (own + other.as_str().map_or(0, str::len), 0),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(operations: Vec<Value>) -> Result<Value, OperationError> {
        let mut document = json!({"a": ["x", "y"], "b": {}});
        Operations::try_from(Value::from(operations))?.apply_to(&mut document).map(|()| document)
    }

    #[test]
    fn an_index_may_count_from_the_end_and_a_missing_key_is_null() {
        for (operation, expected) in [
            (json!({"op": "add", "path": "/a/-1", "value": "z"}), Some(json!({"a": ["x", "y", "z"], "b": {}}))),
            (json!({"op": "remove", "path": "/a/-2"}), Some(json!({"a": ["y"], "b": {}}))),
            (json!({"op": "remove", "path": "/a/-3"}), None),
            (json!({"op": "replace", "path": "/b/-1", "value": 1}), Some(json!({"a": ["x", "y"], "b": {"-1": 1}}))),
            (json!({"op": "test", "path": "/b/c", "value": null}), Some(json!({"a": ["x", "y"], "b": {}}))),
            (json!({"op": "test", "path": "/b/c", "value": 1}), None),
            (json!({"op": "remove", "path": "/b/c"}), None),
            (json!({"op": "jump"}), None),
        ] {
            assert_eq!(run(vec![operation.clone()]).ok(), expected, "{operation}");
        }
    }

    #[test]
    fn a_patch_cannot_grow_without_bound() {
        let double = json!({"op": "copy", "from": "/a", "path": "/a/-"});
        assert_eq!(run(vec![double.clone(); 60]), Err(OperationError::TooLarge));
        assert_eq!(run(vec![double; 10_001]), Err(OperationError::TooMany(10_001)));
        assert_eq!(run(vec![json!({"op": "copy", "from": "/b", "path": "/b/b"}); 200]), Err(OperationError::TooLarge));
    }
}
