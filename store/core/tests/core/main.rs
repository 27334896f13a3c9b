//! The state machine from outside: scripts of commands with their expected output, and random runs against a model.

mod model;
mod parse;
mod script;
