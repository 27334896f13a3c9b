//! The cluster's DNS, for this node's pods. Other names go on to the node's own resolvers.

mod forward;
mod zone;

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use anyhow::Context;
use futures::{StreamExt, stream};
use keelson_api::core::{Node, Service};
use keelson_api::discovery::EndpointSlice;
use keelson_client::{Cache, Index, Key};
use simple_dns::rdata::{CNAME, OPT, PTR, RData, SOA, SRV, TXT};
use simple_dns::{CLASS, Name, Packet, PacketFlag, QTYPE, Question, RCODE, ResourceRecord, TYPE};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::time::timeout;

use self::forward::{Forwarder, MAX_DATAGRAM_BYTES, receive, send};
use self::zone::Record;
use super::is_ours;
use super::proxy::{Endpoints, service_of};
use crate::agent::{Agent, persist};
use crate::config::dns::parse_resolv_conf;
use crate::options::NetworkPart;

const PORT: u16 = 53;
const TTL_SECONDS: u32 = 5;
/// For each protocol. Further questions wait in the kernel.
const AT_ONCE: usize = 256;
const CONNECTION_LIMIT: Duration = Duration::from_secs(10);
/// Unless the client says that it takes more, a longer answer asks it to come again over TCP.
const DATAGRAM_BYTES: usize = 512;
const MAX_ALIASES: usize = 8;

struct Server<'a> {
    agent: &'a Agent,
    domain: &'a str,
    endpoints: &'a Endpoints,
    nodes_by_address: Index<Node>,
    services_by_address: Index<Service>,
    slices_by_address: Index<EndpointSlice>,
    outside: Forwarder,
}

pub fn is_served(agent: &Agent) -> bool {
    is_ours(agent, NetworkPart::Dns) && agent.cluster_dns.servers.contains(&agent.options.node_ip.into())
}

pub async fn serve(agent: &Agent, nodes: &Cache<Node>, endpoints: &Endpoints) {
    let own = SocketAddr::from((agent.options.node_ip, PORT));
    let (udp, tcp, settings) = persist("serve the cluster's DNS", || async {
        let settings = std::fs::read(&agent.options.resolv_conf).context("read --resolv-conf")?;
        let sockets = tokio::try_join!(UdpSocket::bind(own), TcpListener::bind(own))
            .with_context(|| format!("listen on {own}"))?;
        Ok((sockets.0, sockets.1, parse_resolv_conf(&String::from_utf8_lossy(&settings))))
    })
    .await;
    let resolvers = settings.servers.iter().filter_map(|text| Some(SocketAddr::new(text.parse().ok()?, PORT)));
    let server = &Server {
        agent,
        domain: agent.cluster_dns.domain.trim_end_matches('.'),
        endpoints,
        nodes_by_address: nodes
            .index("address", |node| node.status.addresses.iter().map(|it| it.address.clone()).collect()),
        services_by_address: endpoints.services.index("address", |service| service.spec.cluster_ips.clone()),
        slices_by_address: endpoints.slices.index("address", |slice| {
            slice.endpoints.iter().filter_map(|endpoint| endpoint.addresses.first().cloned()).collect()
        }),
        outside: Forwarder::new(resolvers.filter(|other| *other != own).collect()),
    };
    let udp = &udp;

    let datagrams = stream::repeat(()).then(async |()| {
        let mut question = Vec::with_capacity(DATAGRAM_BYTES);
        udp.recv_buf_from(&mut question).await.map(|(_, client)| (question, client))
    });
    let datagrams = datagrams.for_each_concurrent(AT_ONCE, async |received| {
        if let Ok((question, client)) = received
            && let Some(answer) = server.answer(&question, client, false).await
        {
            _ = udp.send_to(&answer, client).await;
        }
    });
    let connections =
        stream::repeat(()).then(|()| tcp.accept()).for_each_concurrent(AT_ONCE, async |accepted| match accepted {
            Ok((stream, client)) => _ = timeout(CONNECTION_LIMIT, server.converse(stream, client)).await,
            Err(_) => tokio::time::sleep(forward::LIMIT).await,
        });
    tokio::join!(datagrams, connections);
}

impl Server<'_> {
    async fn converse(&self, mut stream: TcpStream, client: SocketAddr) -> io::Result<()> {
        while let Some(answer) = self.answer(&receive(&mut stream).await?, client, true).await {
            send(&mut stream, &answer).await?;
        }
        Ok(())
    }

    /// Another node's pod comes with that node's address.
    fn is_of_the_cluster(&self, client: IpAddr) -> bool {
        let options = &self.agent.options;
        matches!(client, IpAddr::V4(address) if address == options.node_ip || options.cluster_cidr.contains(&address))
            || !self.nodes_by_address.get(&client.to_string()).is_empty()
    }

    /// A stranger gets no answer, so that the node is no open resolver.
    async fn answer(&self, bytes: &[u8], client: SocketAddr, over_tcp: bool) -> Option<Vec<u8>> {
        let asked = Packet::parse(bytes)
            .ok()
            .filter(|asked| self.is_of_the_cluster(client.ip()) && !asked.has_flags(PacketFlag::RESPONSE))?;
        let question = asked.questions.first()?.clone();
        let mut reply = Packet::new_reply(asked.id());
        reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
        reply.questions.push(question.clone());
        *reply.opt_mut() =
            asked.opt().map(|_| OPT { opt_codes: Vec::new(), udp_packet_size: MAX_DATAGRAM_BYTES as u16, version: 0 });

        let mut name = question.qname.to_string().to_lowercase();
        let outside;
        for _ in 0..MAX_ALIASES {
            match self.look_up(&name) {
                None if reply.answers.is_empty() => match self.outside.ask(bytes, over_tcp).await {
                    Some(answer) => return Some(answer),
                    None => *reply.rcode_mut() = RCODE::ServerFailure,
                },
                // An alias has led out of the cluster.
                None => {
                    let mut onward = Packet::new_query(asked.id());
                    onward.set_flags(PacketFlag::RECURSION_DESIRED);
                    onward.questions.push(Question { qname: Name::new(&name).ok()?, ..question.clone() });
                    outside = self.outside.ask(&onward.build_bytes_vec().ok()?, over_tcp).await.unwrap_or_default();
                    reply.answers.extend(Packet::parse(&outside).map(|answer| answer.answers).unwrap_or_default());
                }
                Some(records) => {
                    self.fill(&mut reply, &name, question.qtype, records.as_deref());
                    if let (Some([Record::Alias(target)]), false) =
                        (records.as_deref(), question.qtype == TYPE::CNAME.into())
                    {
                        name = target.trim_end_matches('.').to_owned();
                        continue;
                    }
                }
            }
            break;
        }
        let offered = asked.opt().map_or(0, |opt| opt.udp_packet_size.into());
        fit(reply, if over_tcp { u16::MAX.into() } else { usize::clamp(offered, DATAGRAM_BYTES, MAX_DATAGRAM_BYTES) })
    }

    /// `records` is `None` if there is no such name.
    fn fill(&self, reply: &mut Packet<'_>, name: &str, wanted: QTYPE, records: Option<&[Record]>) {
        reply.set_flags(PacketFlag::AUTHORITATIVE_ANSWER);
        let before = reply.answers.len();
        for record in records.into_iter().flatten() {
            let encoded = encode(name, record);
            if !encoded.match_qtype(wanted) && !matches!(record, Record::Alias(_)) {
                continue;
            }
            reply.answers.push(encoded);
            if let Record::Port(_, host) = record {
                reply
                    .additional_records
                    .extend(self.look_up(host).flatten().iter().flatten().map(|it| encode(host, it)));
            }
        }
        if records.is_none() {
            *reply.rcode_mut() = RCODE::NameError;
        }
        // It tells a client for how long to remember that there is nothing.
        reply.name_servers.extend((reply.answers.len() == before).then(|| encode(self.domain, &Record::Authority)));
    }

    /// `None` for a name that is not the cluster's to know.
    fn look_up(&self, name: &str) -> Option<Option<Vec<Record>>> {
        if let Some(reversed) = name.strip_suffix(".in-addr.arpa") {
            let address = Ipv4Addr::from_bits(reversed.parse::<Ipv4Addr>().ok()?.to_bits().swap_bytes());
            let found = Some(self.pointers(address)).filter(|found| !found.is_empty());
            return (found.is_some() || self.agent.options.cluster_cidr.contains(&address)).then_some(found);
        }
        let within = name.strip_suffix(self.domain).filter(|within| within.is_empty() || within.ends_with('.'))?;
        let find = |namespace: &str, name: &str| {
            let key = Key::new(namespace, name);
            Some((self.endpoints.services.get(&key)?, self.endpoints.slices_of(&key)))
        };
        let found = zone::records(&within.split_terminator('.').collect::<Vec<_>>(), self.domain, &find);
        // Charts give this name to programs that want a resolver of their own.
        let own = || {
            (within == "kube-dns.kube-system.svc.").then(|| vec![Record::Address(self.agent.options.node_ip.into())])
        };
        Some(found.or_else(own))
    }

    fn pointers(&self, address: Ipv4Addr) -> Vec<Record> {
        let address = address.to_string();
        let services = self.services_by_address.get(&address);
        let slices = self.slices_by_address.get(&address);
        let slices = Vec::from_iter(slices.iter().filter_map(|slice| Some((service_of(slice)?, &**slice))));
        zone::pointers(&address, self.domain, services.iter().map(|service| Key::of(&**service)), &slices)
    }
}

/// Leaves out what is only a courtesy, and then answers, which it says.
fn fit(mut reply: Packet<'_>, room: usize) -> Option<Vec<u8>> {
    loop {
        let encoded = reply.build_bytes_vec_compressed().ok()?;
        if encoded.len() <= room || reply.answers.is_empty() {
            return Some(encoded);
        } else if std::mem::take(&mut reply.additional_records).is_empty() {
            reply.answers.truncate(reply.answers.len() * room / encoded.len());
            reply.set_flags(PacketFlag::TRUNCATION);
        }
    }
}

fn encode(name: &str, record: &Record) -> ResourceRecord<'static> {
    let own = Name::new_unchecked(name);
    let data = match record {
        Record::Address(IpAddr::V4(address)) => RData::A((*address).into()),
        Record::Address(IpAddr::V6(address)) => RData::AAAA((*address).into()),
        Record::Alias(target) => RData::CNAME(CNAME(Name::new_unchecked(target))),
        Record::Pointer(target) => RData::PTR(PTR(Name::new_unchecked(target))),
        Record::Port(port, host) => {
            RData::SRV(SRV { priority: 0, weight: 100, port: *port, target: Name::new_unchecked(host) })
        }
        Record::Text(text) => RData::TXT(TXT::try_from(*text).unwrap_or_default()),
        Record::Authority => {
            let (mname, rname) = (own.clone(), own.clone());
            RData::SOA(SOA { mname, rname, serial: 1, refresh: 7200, retry: 1800, expire: 86400, minimum: TTL_SECONDS })
        }
    };
    ResourceRecord::new(own, CLASS::IN, TTL_SECONDS, data).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_that_does_not_fit_is_cut_and_says_so() {
        for (count, room, is_cut) in [(20, 512, false), (100, 512, true), (100, 4096, false)] {
            let mut reply = Packet::new_reply(1);
            reply.answers.extend((0..count).map(|last| encode("db.test", &Record::Address([10, 0, 0, last].into()))));
            reply.additional_records = reply.answers.clone();
            let bytes = fit(reply, room).unwrap();
            let sent = Packet::parse(&bytes).unwrap();
            assert!(bytes.len() <= room);
            assert_eq!((sent.has_flags(PacketFlag::TRUNCATION), sent.answers.len() < count.into()), (is_cut, is_cut));
        }
    }
}
