//! The Container Runtime Interface.
