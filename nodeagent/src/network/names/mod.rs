//! The cluster's DNS, for this node's pods. Other names go on to the node's own resolvers.

mod zone;

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures::{StreamExt, stream};
use keelson_api::discovery::EndpointSlice;
use keelson_client::Key;
use simple_dns::rdata::{CNAME, RData, SRV};
use simple_dns::{CLASS, Name, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::time::timeout;

use self::zone::Record;
use super::proxy::{Endpoints, SERVICE_LABEL};
use crate::agent::{Agent, persist};
use crate::config::dns::parse_resolv_conf;

const PORT: u16 = 53;
const TTL_SECONDS: u32 = 5;
/// For each protocol. Further questions wait in the kernel.
const AT_ONCE: usize = 256;
const FORWARD_LIMIT: Duration = Duration::from_secs(2);
const CONNECTION_LIMIT: Duration = Duration::from_secs(10);
/// A longer answer asks the client to come again over TCP.
const DATAGRAM_BYTES: usize = 512;
const MAX_DATAGRAM_BYTES: usize = 4096;
const MAX_ALIASES: usize = 8;

struct Server<'a> {
    agent: &'a Agent,
    endpoints: &'a Endpoints,
    resolvers: Vec<SocketAddr>,
}

pub async fn serve(agent: &Agent, endpoints: &Endpoints) {
    let own = SocketAddr::from((agent.options.node_ip, PORT));
    let (udp, tcp, settings) = persist("serve the cluster's DNS", || async {
        let settings = std::fs::read(&agent.options.resolv_conf).context("read --resolv-conf")?;
        let sockets = tokio::try_join!(UdpSocket::bind(own), TcpListener::bind(own))
            .with_context(|| format!("listen on {own}"))?;
        Ok((sockets.0, sockets.1, parse_resolv_conf(&String::from_utf8_lossy(&settings))))
    })
    .await;
    let resolvers = settings.servers.iter().filter_map(|text| Some(SocketAddr::new(text.parse().ok()?, PORT)));
    let (server, udp) =
        (&Server { agent, endpoints, resolvers: resolvers.filter(|other| *other != own).collect() }, &udp);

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
            Err(_) => tokio::time::sleep(FORWARD_LIMIT).await,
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

    /// A stranger gets no answer, so that the node is no open resolver.
    async fn answer(&self, bytes: &[u8], client: SocketAddr, over_tcp: bool) -> Option<Vec<u8>> {
        let options = &self.agent.options;
        let is_ours = matches!(client.ip(), IpAddr::V4(address) if address == options.node_ip || options.cluster_cidr.contains(&address));
        let asked = Packet::parse(bytes).ok().filter(|asked| is_ours && !asked.has_flags(PacketFlag::RESPONSE))?;
        let question = asked.questions.first()?.clone();
        let mut reply = Packet::new_reply(asked.id());
        reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
        reply.questions.push(question.clone());

        let mut name = question.qname.to_string().to_lowercase();
        let outside;
        for _ in 0..MAX_ALIASES {
            match self.look_up(&name) {
                None if reply.answers.is_empty() => match self.forward(bytes, over_tcp).await {
                    Some(answer) => return Some(answer),
                    None => *reply.rcode_mut() = RCODE::ServerFailure,
                },
                // An alias has led out of the cluster.
                None => {
                    let mut onward = Packet::new_query(asked.id());
                    onward.set_flags(PacketFlag::RECURSION_DESIRED);
                    onward.questions.push(simple_dns::Question { qname: Name::new(&name).ok()?, ..question.clone() });
                    outside = self.forward(&onward.build_bytes_vec().ok()?, over_tcp).await.unwrap_or_default();
                    reply.answers.extend(Packet::parse(&outside).map(|answer| answer.answers).unwrap_or_default());
                }
                Some(None) => *reply.rcode_mut() = RCODE::NameError,
                Some(Some(records)) => {
                    let all = records.iter().map(|record| {
                        ResourceRecord::new(Name::new_unchecked(&name), CLASS::IN, TTL_SECONDS, data(record))
                    });
                    let is_wanted = |one: &ResourceRecord| {
                        one.match_qtype(question.qtype) || one.match_qtype(QTYPE::TYPE(TYPE::CNAME))
                    };
                    reply.answers.extend(all.filter(is_wanted).map(ResourceRecord::into_owned));
                    if let [Record::Alias(target)] = &records[..] {
                        name = target.trim_end_matches('.').to_owned();
                        continue;
                    }
                }
            }
            break;
        }
        let room = if over_tcp { u16::MAX.into() } else { DATAGRAM_BYTES };
        loop {
            let encoded = reply.build_bytes_vec_compressed().ok()?;
            if encoded.len() <= room || reply.answers.is_empty() {
                return Some(encoded);
            }
            reply.answers.truncate(reply.answers.len() * room / encoded.len());
            reply.set_flags(PacketFlag::TRUNCATION);
        }
    }

    /// `None` for a name outside the cluster's domain.
    fn look_up(&self, name: &str) -> Option<Option<Vec<Record>>> {
        let domain = self.agent.cluster_dns.domain.trim_end_matches('.');
        let within = name.strip_suffix(domain).filter(|within| within.is_empty() || within.ends_with('.'))?;
        let find = |namespace: &str, name: &str| {
            let service = self.endpoints.services.get(&Key::new(namespace, name))?;
            let is_own =
                |slice: &Arc<EndpointSlice>| slice.metadata.labels.get(SERVICE_LABEL).is_some_and(|of| of == name);
            Some((service, self.endpoints.slices.in_namespace(namespace).into_iter().filter(is_own).collect()))
        };
        Some(zone::records(&within.split_terminator('.').collect::<Vec<_>>(), domain, &find))
    }

    async fn forward(&self, question: &[u8], over_tcp: bool) -> Option<Vec<u8>> {
        for resolver in &self.resolvers {
            if let Ok(Ok(answer)) = timeout(FORWARD_LIMIT, ask(*resolver, question, over_tcp)).await {
                return Some(answer);
            }
        }
        None
    }
}

fn data(record: &Record) -> RData<'_> {
    match record {
        Record::Address(IpAddr::V4(address)) => RData::A((*address).into()),
        Record::Address(IpAddr::V6(address)) => RData::AAAA((*address).into()),
        Record::Alias(target) => RData::CNAME(CNAME(Name::new_unchecked(target))),
        Record::Port(port, host) => {
            RData::SRV(SRV { priority: 0, weight: 100, port: *port, target: Name::new_unchecked(host) })
        }
    }
}

async fn ask(resolver: SocketAddr, question: &[u8], over_tcp: bool) -> io::Result<Vec<u8>> {
    if over_tcp {
        let mut stream = TcpStream::connect(resolver).await?;
        send(&mut stream, question).await?;
        return receive(&mut stream).await;
    }
    let any = if resolver.is_ipv4() { IpAddr::from(Ipv4Addr::UNSPECIFIED) } else { Ipv6Addr::UNSPECIFIED.into() };
    let (socket, mut answer) = (UdpSocket::bind((any, 0)).await?, Vec::with_capacity(MAX_DATAGRAM_BYTES));
    socket.connect(resolver).await?;
    socket.send(question).await?;
    socket.recv_buf(&mut answer).await.map(|_| answer)
}

async fn receive(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut message = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut message).await.map(|_| message)
}

async fn send(stream: &mut TcpStream, message: &[u8]) -> io::Result<()> {
    stream.write_all(&[&(message.len() as u16).to_be_bytes(), message].concat()).await
}
