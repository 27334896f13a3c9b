//! ServiceAccounts.

use jiff::Timestamp;
use keelson_api::core::{ObjectReference, ServiceAccount};
use serde_json::Value;

use crate::table::{AGE, Column, NAME, age, cells};
use crate::{Info, Part, Strategy};

pub(crate) struct ServiceAccounts;

impl Strategy for ServiceAccounts {
    type Object = ServiceAccount;
    const INFO: Info = Info { short_names: &["sa"], returns_deleted: true, ..Info::PLAIN };
    const COLUMNS: &'static [Column] = &[NAME, Column::text("Secrets", "The number of secrets that it lists."), AGE];

    /// Only a secret's name counts: it is always in the account's namespace.
    fn prepare_create(account: &mut ServiceAccount) {
        for secret in &mut account.secrets {
            *secret = ObjectReference { name: std::mem::take(&mut secret.name), ..ObjectReference::default() };
        }
    }

    fn prepare_update(account: &mut ServiceAccount, _old: &ServiceAccount, _part: Part) {
        Self::prepare_create(account);
    }

    fn row(account: &ServiceAccount, now: Timestamp) -> Vec<Value> {
        cells![account.metadata.name, account.secrets.len(), age(account.metadata.creation_timestamp, now)]
    }
}
