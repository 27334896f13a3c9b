//! A term as leader, from its start to each of its ends.

use clap::Parser;
use http::StatusCode;
use keelson_api::coordination::Lease;
use keelson_api::fence::{self, Term};
use keelson_api::wire;
use keelson_client::{Client, Election, ElectionFlags, Key, Server};
use keelson_process::Process;
use serde_json::json;
use tokio::join;
use tokio::sync::mpsc;

use crate::server::{Call, Scripted, client};
use crate::{list, prices};

const LIST: &str = "leases?fieldSelector=metadata.name%3Dtest&limit";
const READ: &str = "GET /apis/coordination.k8s.io/v1/namespaces/shop/leases/test";

#[derive(Parser)]
struct Args {
    #[command(flatten)]
    election: ElectionFlags,
}

struct Leader {
    server: Scripted,
    process: Process,
    client: Client,
    /// What it wrote to take the lead.
    claim: Lease,
}

fn lease(call: &Call) -> Lease {
    wire::decode(&call.body).unwrap()
}

async fn assert_cannot_write(client: &Client) {
    assert_eq!(client.api().create(&prices()).await.unwrap_err().to_string(), "this process does not lead");
}

impl Leader {
    /// It takes over from one who has fallen silent.
    async fn elect(lease_duration: &str) -> Self {
        Self::among(Scripted::start().await, &[], &["--leader-elect-lease-duration", lease_duration]).await
    }

    async fn among(mut server: Scripted, others: &[&Server], flags: &[&str]) -> Self {
        let (process, flags) = (Process::default(), Args::parse_from([&["test"], flags].concat()).election);
        let servers = [&[&server.url], others].concat();
        let election = Election::new(&process, client(&servers), Key::new("shop", "test"), &flags);
        let client = election.client();
        assert_cannot_write(&client).await;

        let (began, mut terms) = mpsc::unbounded_channel();
        let lead = move || {
            began.send(()).unwrap();
            std::future::pending()
        };
        tokio::spawn(async move { election.run(lead).await });
        let silent = json!({"holderIdentity": "silent", "leaseDurationSeconds": 1, "leaseTransitions": 4});
        let held = json!({"metadata": {"namespace": "shop", "name": "test", "resourceVersion": "1"}, "spec": silent});
        server.expect(LIST).await.answer(list(1, std::slice::from_ref(&held)));
        // No claim comes until a read has shown that the silence is not the store's.
        server.expect(READ).await.answer(held.clone());
        // These requests have little time, so on a busy machine they may come again.
        let mut claim = Lease::default();
        loop {
            tokio::select! {
                biased;
                _ = terms.recv() => break,
                call = server.expect("leases/test") => {
                    if call.line == READ {
                        call.answer(held.clone());
                    } else {
                        claim = lease(&call);
                        call.echo();
                    }
                }
            }
        }
        Self { server, process, client, claim }
    }

    fn says_it_leads(&self) -> bool {
        self.process.metrics().unwrap().contains("leader_election_master_status{name=\"test\"} 1")
    }

    async fn assert_stands_by(mut self) {
        self.server.expect(LIST).await;
        assert!(!self.says_it_leads());
        assert_cannot_write(&self.client).await;
    }
}

#[tokio::test]
async fn a_leader_writes_until_it_shuts_down_and_then_frees_the_lease() {
    let mut leader = Leader::elect("1h").await;
    assert!(leader.says_it_leads());
    assert_eq!((&*leader.claim.metadata.resource_version, leader.claim.spec.lease_transitions), ("1", Some(5)));
    let (api, prices) = (leader.client.api(), prices());
    let (created, ()) = join!(api.create(&prices), async { leader.server.expect("POST").await.echo() });
    assert_eq!(created.unwrap(), prices);

    leader.process.shutdown().cancel();
    leader.server.expect(READ).await.respond(wire::encode(&leader.claim));
    assert_eq!(lease(&leader.server.expect("PUT").await).spec.holder_identity.as_deref(), Some(""));
    assert_cannot_write(&leader.client).await;
}

#[tokio::test]
async fn a_leader_that_finds_another_in_its_place_stands_by() {
    let mut leader = Leader::elect("15s").await;
    leader.server.expect("PUT").await.refuse(StatusCode::CONFLICT);
    leader.server.expect(READ).await.answer(json!({"spec": {"holderIdentity": "another"}}));
    leader.assert_stands_by().await;
}

#[tokio::test]
async fn a_leader_whose_renewals_go_unanswered_stands_by() {
    Leader::elect("6s").await.assert_stands_by().await;
}

#[tokio::test]
async fn the_lease_is_short_and_writes_name_the_term_only_with_the_fence() {
    for (enforced, wanted, seconds) in [(true, "true", 2), (false, "true", 15), (true, "false", 15)] {
        let mut leader =
            Leader::among(Scripted::with_fence(enforced).await, &[], &["--leader-elect-fence", wanted]).await;
        assert_eq!(leader.claim.spec.lease_duration_seconds, Some(seconds));
        let (api, prices) = (leader.client.api(), prices());
        let (_, named) =
            join!(api.create(&prices), async { leader.server.expect("POST").await.headers.remove(fence::HEADER) });
        let term = (wanted == "true").then(|| Term::of(&leader.claim).to_header());
        assert_eq!(named.map(|named| named.to_str().unwrap().to_owned()), term);
    }
}

#[tokio::test]
async fn the_lease_grows_before_a_server_without_the_fence_gets_a_write() {
    let mut plain = Scripted::start().await;
    let mut leader = Leader::among(Scripted::with_fence(true).await, &[&plain.url], &[]).await;
    leader.server.expect("PUT").await.refuse(StatusCode::SERVICE_UNAVAILABLE);
    let mut call = plain.expect(READ).await;
    let refused = leader.client.api().create(&prices()).await.unwrap_err();
    assert!(!refused.may_have_applied(), "{refused}");

    while call.line == READ {
        call.respond(wire::encode(&leader.claim));
        call = plain.expect("leases/test").await;
    }
    assert_eq!(lease(&call).spec.lease_duration_seconds, Some(15));
}

#[tokio::test]
async fn a_write_of_unknown_outcome_fails_only_once_a_new_term_shuts_it_out() {
    let flags = ["--leader-elect-lease-duration", "1h"];
    let mut leader = Leader::among(Scripted::with_fence(true).await, &[], &flags).await;
    let api = leader.client.api();
    let write = tokio::spawn(async move { api.create(&prices()).await });
    leader.server.expect("POST").await.refuse(StatusCode::GATEWAY_TIMEOUT);

    let renewal = leader.server.expect("PUT").await;
    let renewed = lease(&renewal);
    assert_eq!((renewed.spec.lease_transitions, write.is_finished()), (Some(6), false));
    renewal.echo();
    assert!(write.await.unwrap().unwrap_err().may_have_applied());

    let (api, prices) = (leader.client.api(), prices());
    let (_, named) =
        join!(api.create(&prices), async { leader.server.expect("POST").await.headers.remove(fence::HEADER) });
    assert_eq!(named.unwrap(), Term::of(&renewed).to_header());
}
