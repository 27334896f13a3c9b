//! Tests across processes, in one binary so that they link once.

mod api;
mod autoscaling;
mod chaos;
mod cli;
mod controllers;
mod failover;
mod faults;
mod fence;
mod gitops;
mod lifecycle;
mod lost_nodes;
mod network;
mod node;
mod operator;
mod outside;
mod production;
mod rest;
mod rollouts;
mod scheduling;
mod security;
mod storage;
mod store;
mod traces;
mod upstream;
mod why;
mod workloads;
