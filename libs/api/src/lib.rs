//! Kubernetes API types, with their codecs and schema.
