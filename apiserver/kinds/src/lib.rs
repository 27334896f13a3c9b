//! What makes each kind different.
