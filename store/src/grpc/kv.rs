use keelson_proto_etcd::etcdserverpb::kv_server::Kv;
use keelson_proto_etcd::etcdserverpb::request_op::Request as Operation;
use keelson_proto_etcd::etcdserverpb::response_op::Response as Reply;
use keelson_proto_etcd::etcdserverpb::{
    CompactionRequest, CompactionResponse, DeleteRangeRequest, DeleteRangeResponse, PutRequest, PutResponse,
    RangeRequest, RangeResponse, RequestOp, ResponseHeader, TxnRequest, TxnResponse,
};
use keelson_proto_peer::command::Kind;
use keelson_store_core::{check_range, check_txn, is_read_only};
use tonic::{Request, Response, Status};

use super::{Answer, Etcd};
use crate::blocking::blocking;
use crate::status::{failed, refused};

impl Etcd {
    async fn transact(&self, txn: TxnRequest) -> Result<TxnResponse, Status> {
        check_txn(&txn).map_err(refused)?;
        if !is_read_only(&txn) {
            return self.0.write(Kind::Txn(txn)).await;
        }
        if !is_serializable(&txn) {
            self.0.catch_up().await?;
        }
        let store = self.0.state.read().await;
        let response = blocking(|| store.read_txn(&txn)).await.map_err(failed)?;
        Ok(TxnResponse { header: self.completed(response.header), ..response })
    }

    async fn transact_one(&self, operation: Operation) -> Result<(Option<ResponseHeader>, Option<Reply>), Status> {
        let txn = TxnRequest { success: vec![RequestOp { request: Some(operation) }], ..TxnRequest::default() };
        let mut response = self.transact(txn).await?;
        Ok((response.header, response.responses.pop().and_then(|reply| reply.response)))
    }

    /// The state machine's headers hold only a revision.
    pub(super) fn completed(&self, header: Option<ResponseHeader>) -> Option<ResponseHeader> {
        self.0.header(header?.revision)
    }
}

/// Whether it has reads, and each of them accepts stale data.
fn is_serializable(txn: &TxnRequest) -> bool {
    let mut operations = txn.success.iter().chain(&txn.failure).peekable();
    operations.peek().is_some()
        && operations.all(|each| matches!(&each.request, Some(Operation::RequestRange(range)) if range.serializable))
}

#[tonic::async_trait]
impl Kv for Etcd {
    #[tracing::instrument(level = "debug", skip_all)]
    async fn range(&self, request: Request<RangeRequest>) -> Answer<RangeResponse> {
        let request = request.into_inner();
        check_range(&request).map_err(refused)?;
        if !request.serializable {
            self.0.catch_up().await?;
        }
        let response = self.0.state.range(request).await.map_err(failed)?;
        Ok(Response::new(RangeResponse { header: self.completed(response.header), ..response }))
    }

    #[tracing::instrument(level = "debug", skip_all)]
    async fn put(&self, request: Request<PutRequest>) -> Answer<PutResponse> {
        match self.transact_one(Operation::RequestPut(request.into_inner())).await? {
            (header, Some(Reply::ResponsePut(put))) => Ok(Response::new(PutResponse { header, ..put })),
            _ => unreachable!("a put is answered in kind"),
        }
    }

    #[tracing::instrument(level = "debug", skip_all)]
    async fn delete_range(&self, request: Request<DeleteRangeRequest>) -> Answer<DeleteRangeResponse> {
        match self.transact_one(Operation::RequestDeleteRange(request.into_inner())).await? {
            (header, Some(Reply::ResponseDeleteRange(done))) => {
                Ok(Response::new(DeleteRangeResponse { header, ..done }))
            }
            _ => unreachable!("a delete is answered in kind"),
        }
    }

    #[tracing::instrument(level = "debug", skip_all)]
    async fn txn(&self, request: Request<TxnRequest>) -> Answer<TxnResponse> {
        self.transact(request.into_inner()).await.map(Response::new)
    }

    #[tracing::instrument(level = "debug", skip_all)]
    async fn compact(&self, request: Request<CompactionRequest>) -> Answer<CompactionResponse> {
        let CompactionRequest { revision, physical } = request.into_inner();
        let header = self.0.write(Kind::Compact(revision)).await?.header;
        if physical {
            self.0.state.sweep().await.map_err(failed)?;
        }
        Ok(Response::new(CompactionResponse { header }))
    }
}
