//! The columns that `kubectl get` prints.

use std::collections::BTreeMap;

use jiff::Timestamp;
use keelson_api::Time;
use keelson_api::meta::TableColumnDefinition;

#[derive(Clone, Copy)]
pub struct Column {
    name: &'static str,
    r#type: &'static str,
    format: &'static str,
    description: &'static str,
    /// Whether only `-o wide` shows it.
    wide: bool,
}

pub const NAME: Column = Column { format: "name", ..Column::text("Name", "The object's name.") };
pub const AGE: Column = Column::text("Age", "The time since the object was created.");
pub const CREATED_AT: Column = Column { r#type: "date", ..Column::text("Created At", "When it was created.") };

impl Column {
    pub const fn text(name: &'static str, description: &'static str) -> Self {
        Self { name, r#type: "string", format: "", description, wide: false }
    }

    pub const fn number(name: &'static str, description: &'static str) -> Self {
        Self { r#type: "integer", ..Self::text(name, description) }
    }

    pub const fn flag(name: &'static str, description: &'static str) -> Self {
        Self { r#type: "boolean", ..Self::text(name, description) }
    }

    pub const fn typed(self, r#type: &'static str, format: &'static str) -> Self {
        Self { r#type, format, ..self }
    }

    pub const fn wide(self) -> Self {
        Self { wide: true, ..self }
    }

    pub fn definition(&self) -> TableColumnDefinition {
        TableColumnDefinition {
            name: self.name.to_owned(),
            r#type: self.r#type.to_owned(),
            format: self.format.to_owned(),
            description: self.description.to_owned(),
            priority: self.wide.into(),
        }
    }
}

macro_rules! cells {
    ($($cell:expr),* $(,)?) => { vec![$(serde_json::json!($cell)),*] };
}
pub(crate) use cells;

pub(crate) fn or_none(text: &str) -> &str {
    if text.is_empty() { "<none>" } else { text }
}

pub(crate) fn labels_cell(labels: &BTreeMap<String, String>) -> String {
    let pairs: Vec<_> = labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
    or_none(&pairs.join(",")).to_owned()
}

pub fn age(since: Option<Time>, now: Timestamp) -> String {
    since.map_or_else(|| "<unknown>".to_owned(), |since| span(now.as_second() - since.timestamp().as_second()))
}

/// Two or three significant figures.
pub(crate) fn span(seconds: i64) -> String {
    const SECOND: (i64, char) = (1, 's');
    const MINUTE: (i64, char) = (60, 'm');
    const HOUR: (i64, char) = (3600, 'h');
    const DAY: (i64, char) = (24 * 3600, 'd');
    const YEAR: (i64, char) = (365 * 24 * 3600, 'y');
    if seconds < -1 {
        return "<invalid>".to_owned();
    }
    let below = |count: i64, unit: (i64, char)| seconds < count * unit.0;
    let (large, small) = match () {
        () if below(2, MINUTE) => (SECOND, None),
        () if below(10, MINUTE) => (MINUTE, Some(SECOND)),
        () if below(3, HOUR) => (MINUTE, None),
        () if below(8, HOUR) => (HOUR, Some(MINUTE)),
        () if below(2, DAY) => (HOUR, None),
        () if below(8, DAY) => (DAY, Some(HOUR)),
        () if below(2, YEAR) => (DAY, None),
        () if below(8, YEAR) => (YEAR, Some(DAY)),
        () => (YEAR, None),
    };
    let rest = small.map(|(size, letter)| (seconds % large.0 / size, letter)).filter(|(count, _)| *count > 0);
    let rest = rest.map(|(count, letter)| format!("{count}{letter}")).unwrap_or_default();
    format!("{}{}{rest}", seconds.max(0) / large.0, large.1)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_span_grows_coarser() {
        let cases = [(-2, "<invalid>"), (-1, "0s"), (119, "119s"), (120, "2m"), (125, "2m5s"), (601, "10m")];
        let long = [(11_100, "3h5m"), (100_000, "27h"), (180_000, "2d2h"), (40_000_000, "462d"), (64_000_000, "2y10d")];
        for (seconds, expected) in cases.into_iter().chain(long) {
            assert_eq!(super::span(seconds), expected);
        }
    }
}
