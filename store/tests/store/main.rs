//! Real members, as processes on loopback addresses of their own.

mod api;
mod client;
mod cluster;
mod faults;
mod folders;
mod load;
mod migration;
mod operations;
mod room;
