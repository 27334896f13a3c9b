//! Tests across processes, in one binary so that they link once.

mod cli;
mod failover;
mod outside;
mod traces;
mod workloads;
