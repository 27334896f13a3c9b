//! A Kubernetes client with caches, work queues and leader election.
