//! Spreads endpoints over slices. Every node watches every slice, so a change should touch as few as it can.

use std::collections::BTreeMap;
use std::sync::Arc;

use keelson_api::discovery::{Endpoint, EndpointSlice};
use keelson_api::meta::ObjectMeta;

use super::backend::{Groups, Shape};

const MAX_PER_SLICE: usize = 100;

/// Deletions come last, so that no endpoint is missing in between.
#[derive(Debug, Default, PartialEq)]
pub struct Plan {
    pub create: Vec<EndpointSlice>,
    pub update: Vec<EndpointSlice>,
    pub delete: Vec<Arc<EndpointSlice>>,
}

fn identity(endpoint: &Endpoint) -> (Vec<String>, Option<String>) {
    (endpoint.addresses.clone(), endpoint.target_ref.as_ref().map(|target| target.uid.clone()))
}

fn fits(slice: &EndpointSlice, shape: &Shape) -> bool {
    slice.address_type == shape.family
        && slice.ports.len() == shape.ports.len()
        && shape.ports.iter().all(|port| slice.ports.contains(port))
}

/// Each slice gets the labels of `model`, and its annotations if it has any. A group without endpoints gets one slice.
pub fn plan(model: &ObjectMeta, groups: Groups, existing: &[Arc<EndpointSlice>]) -> Plan {
    let mut spare: Vec<EndpointSlice> = existing.iter().map(|slice| EndpointSlice::clone(slice)).collect();
    let (mut kept, mut homeless) = (Vec::new(), Vec::new());
    for (shape, endpoints) in groups {
        let is_placeholder = endpoints.is_empty();
        let mut wanted: BTreeMap<_, _> = endpoints.into_iter().rev().map(|one| (identity(&one), one)).collect();
        let mut slices: Vec<_> = spare.extract_if(.., |slice| fits(slice, &shape)).collect();
        for slice in &mut slices {
            slice.endpoints = slice.endpoints.iter().filter_map(|old| wanted.remove(&identity(old))).collect();
        }
        // Those that are written anyway are filled first, and then the fullest.
        slices.sort_by_cached_key(|slice| {
            (existing.iter().any(|old| **old == *slice), MAX_PER_SLICE.saturating_sub(slice.endpoints.len()))
        });
        let mut rest = wanted.into_values();
        for slice in &mut slices {
            slice.endpoints.extend(rest.by_ref().take(MAX_PER_SLICE.saturating_sub(slice.endpoints.len())));
        }
        spare.extend(slices.extract_if(.., |slice| slice.endpoints.is_empty()));
        kept.append(&mut slices);
        let rest: Vec<_> = rest.collect();
        let chunks = rest.chunks(MAX_PER_SLICE).map(<[_]>::to_vec).chain(is_placeholder.then(Vec::new));
        homeless.extend(chunks.map(|endpoints| (shape.clone(), endpoints)));
    }

    let mut plan = Plan::default();
    for (Shape { family, ports }, endpoints) in homeless {
        let mut slice = EndpointSlice { metadata: model.clone(), address_type: family.to_owned(), ports, endpoints };
        match spare.iter().position(|unused| unused.address_type == family) {
            Some(unused) => {
                slice.metadata = spare.remove(unused).metadata;
                kept.push(slice);
            }
            None => plan.create.push(slice),
        }
    }
    for slice in &mut kept {
        slice.metadata.labels.clone_from(&model.labels);
        slice.metadata.annotations.extend(model.annotations.clone());
    }
    plan.update = kept.into_iter().filter(|slice| existing.iter().all(|old| **old != *slice)).collect();
    plan.delete = spare.into_iter().map(Arc::new).collect();
    plan
}

#[cfg(test)]
mod tests {
    use keelson_api::discovery::EndpointPort;
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    fn groups(groups: &[(i32, Vec<u32>)]) -> Groups {
        let group = |(port, numbers): &(i32, Vec<u32>)| {
            let endpoint = |number: &u32| Endpoint { addresses: vec![number.to_string()], ..Endpoint::default() };
            let ports = vec![EndpointPort { port: Some(*port), ..EndpointPort::default() }];
            (Shape { family: "IPv4", ports }, numbers.iter().map(endpoint).collect())
        };
        groups.iter().map(group).collect()
    }

    /// Returns the number of writes.
    fn apply(slices: &mut Vec<Arc<EndpointSlice>>, wanted: &[(i32, Vec<u32>)], made: &mut u32) -> usize {
        let Plan { create, update, delete } = plan(&ObjectMeta::default(), groups(wanted), slices);
        let writes = create.len() + update.len() + delete.len();
        let replaced =
            Vec::from_iter(update.iter().chain(delete.iter().map(|it| &**it)).map(|it| it.metadata.uid.clone()));
        slices.retain(|slice| !replaced.contains(&slice.metadata.uid));
        slices.extend(update.into_iter().map(Arc::new));
        for mut slice in create {
            *made += 1;
            slice.metadata.uid = made.to_string();
            slices.push(slice.into());
        }
        writes
    }

    #[test]
    fn each_endpoint_ends_up_in_one_slice_and_one_change_is_one_write() {
        let (mut random, mut slices, mut made) = (StdRng::seed_from_u64(3), Vec::new(), 0);
        for round in 0..60 {
            let mut draw = |port| {
                let (size, share) = (random.random_range(0..3) * 130, random.random_range(0.0..1.0));
                (port, Vec::from_iter((0..size).filter(|_| random.random_bool(share))))
            };
            let mut wanted = [draw(round % 3), draw(80)];
            apply(&mut slices, &wanted, &mut made);
            for (port, numbers) in &wanted {
                let own = slices.iter().filter(|slice| slice.ports[0].port == Some(*port));
                let mut found: Vec<u32> =
                    own.flat_map(|it| &it.endpoints).map(|it| it.addresses[0].parse().unwrap()).collect();
                found.sort_unstable();
                assert_eq!(found, *numbers);
            }
            assert!(slices.iter().all(|slice| slice.endpoints.len() <= MAX_PER_SLICE));
            assert_eq!(apply(&mut slices, &wanted, &mut made), 0);
            wanted[1].1.pop();
            wanted[1].1.push(999);
            assert_eq!(apply(&mut slices, &wanted, &mut made), 1);
        }
    }
}
