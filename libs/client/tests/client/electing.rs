//! A term as leader, from its start to each of its ends.

use clap::Parser;
use http::StatusCode;
use keelson_api::coordination::Lease;
use keelson_api::wire;
use keelson_client::{Client, Election, ElectionFlags, Key};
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
        let (mut server, process) = (Scripted::start().await, Process::default());
        let flags = Args::parse_from(["test", "--leader-elect-lease-duration", lease_duration]).election;
        let election = Election::new(&process, client(&[&server.url]), Key::new("shop", "test"), &flags);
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
        server.expect(LIST).await.answer(list(1, &[held]));
        let call = server.expect("PUT").await;
        let claim = lease(&call);
        call.echo();
        terms.recv().await.unwrap();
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
