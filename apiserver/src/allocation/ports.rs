//! The bitmap of node ports that are taken.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use keelson_api::core::{RangeAllocation, Service};
use keelson_api::{Bytes, wire};
use keelson_kinds::service::node_ports;

use crate::server::Server;
use crate::status::Result;
use crate::storage::{Guard, Then};

const KEY: &str = "/registry/ranges/servicenodeports";

pub struct Ports {
    pub taken: BTreeSet<i32>,
    range: RangeInclusive<i32>,
    revision: i64,
}

impl Ports {
    /// If there is none for this server's range, it is made from the Services.
    pub async fn read(server: &Server) -> Result<Self> {
        let (first, last) = server.services.service_node_port_range.clone().into_inner();
        let stored = server.store.get(KEY).await?;
        let revision = stored.as_ref().map_or(0, |stored| stored.mod_revision);
        let bitmap = stored.and_then(|stored| wire::decode::<RangeAllocation>(&stored.value).ok());
        let taken = match bitmap.filter(|bitmap| bitmap.range == format!("{first}-{last}")) {
            Some(bitmap) => offsets(&bitmap.data.0).map(|offset| offset + i32::from(first)).collect(),
            None => {
                server.cache.catch_up(&server.store).await?;
                let services: Vec<Service> =
                    server.cache.of::<Service>().all("").iter().map(|entry| entry.owned()).collect();
                services.iter().flat_map(|service| node_ports(&service.spec)).collect()
            }
        };
        Ok(Self { taken, range: first.into()..=last.into(), revision })
    }

    pub fn write(&self) -> Guard {
        let (first, last) = (self.range.start(), self.range.end());
        let data = Bytes(bits(self.taken.range(self.range.clone()).map(|port| port - first)));
        let bitmap = RangeAllocation { range: format!("{first}-{last}"), data, ..Default::default() };
        Guard { key: KEY.to_owned(), revision: self.revision, then: Then::Put(wire::encode(&bitmap).into()) }
    }
}

/// The bitmap is one big-endian number.
fn offsets(bits: &[u8]) -> impl Iterator<Item = i32> {
    bits.iter()
        .rev()
        .zip(0..)
        .flat_map(|(byte, index)| (0..8).filter(move |bit| byte >> bit & 1 == 1).map(move |bit| 8 * index + bit))
}

fn bits(offsets: impl Iterator<Item = i32>) -> Vec<u8> {
    let mut bytes = Vec::new();
    for offset in offsets.map(|offset| offset as usize) {
        bytes.resize(bytes.len().max(offset / 8 + 1), 0);
        bytes[offset / 8] |= 1 << (offset % 8);
    }
    bytes.reverse();
    bytes
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_first_port_is_the_lowest_bit_of_the_last_byte() {
        let bits = super::bits([0, 3, 17].into_iter());
        assert_eq!(bits, [0b10, 0, 0b1001]);
        assert_eq!(super::offsets(&bits).collect::<Vec<_>>(), [0, 3, 17]);
    }
}
