//! The labels and annotations on sandboxes and containers. They are all that a restarted agent has to go by, so their
//! meaning never changes. Those under `io.kubernetes` are what `crictl` and log collectors read.

pub const POD_NAME: &str = "io.kubernetes.pod.name";
pub const POD_NAMESPACE: &str = "io.kubernetes.pod.namespace";
pub const POD_UID: &str = "io.kubernetes.pod.uid";
pub const CONTAINER_NAME: &str = "io.kubernetes.container.name";
pub const RESTART_COUNT: &str = "io.kubernetes.container.restartCount";
pub const IMAGE: &str = "keelson.dev/image";
pub const STREAK: &str = "keelson.dev/short-runs";
