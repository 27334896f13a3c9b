//! The Events that a plan asks for.

use keelson_api::Resource;
use keelson_client::Recorder;

#[derive(Debug, PartialEq)]
pub struct Notice {
    pub is_warning: bool,
    pub reason: String,
    pub message: String,
}

impl Notice {
    pub fn normal(reason: &str, message: impl Into<String>) -> Self {
        Self { is_warning: false, reason: reason.to_owned(), message: message.into() }
    }

    pub fn warning(reason: &str, message: impl Into<String>) -> Self {
        Self { is_warning: true, ..Self::normal(reason, message) }
    }
}

pub fn announce(recorder: &Recorder, about: &impl Resource, notices: impl IntoIterator<Item = Notice>) {
    for Notice { is_warning, reason, message } in notices {
        let record = if is_warning { Recorder::warning } else { Recorder::normal };
        record(recorder, about.object_reference(), &reason, message);
    }
}
