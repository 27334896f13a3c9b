//! What the controller manager and the node agents agree on about a Service.

use std::net::Ipv4Addr;

use crate::core::Service;

impl Service {
    /// The condition of a Service whose load balancer is keelson's own.
    pub const ADDRESS_ASSIGNED: &str = "keelson.dev/AddressAssigned";

    /// The address of that load balancer, which a node is to answer for.
    pub fn own_balancer(&self) -> Option<Ipv4Addr> {
        self.status.conditions.iter().find(|it| it.r#type == Self::ADDRESS_ASSIGNED && it.status == "True")?;
        self.status.load_balancer.ingress.first()?.ip.parse().ok()
    }
}
