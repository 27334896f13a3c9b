//! Persistent volumes: their claims, and the nodes that they are attached to.

mod attachments;
mod binder;
mod binding;
mod ephemeral;
#[cfg(test)]
mod tests;

pub use self::attachments::Attachments;
pub use self::binder::Binder;
pub use self::ephemeral::EphemeralClaims;
