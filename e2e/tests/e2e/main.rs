//! Tests across processes, in one binary so that they link once.

mod api;
mod cli;
mod controllers;
mod failover;
mod fence;
mod lost_nodes;
mod node;
mod outside;
mod scheduling;
mod traces;
mod workloads;
