//! openraft's calls to one other node. Each link is a connection with one call at a time.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::{SnapshotOf, VoteOf};
use openraft::{LogIdOptionExt, RaftNetworkFactory, RaftNetworkV2};
use tokio::time::Instant;

use crate::applier::Applier;
use crate::error::refused;
use crate::inbound::IDLE_MAX;
use crate::journal::Journal;
use crate::members::Member;
use crate::peers::Peers;
use crate::raft::{Entry, LogId, Types};
use crate::snapshot::{self, Snapshot};
use crate::upgrade::check_level;
use crate::wire::{Request, Response, Wire};
use crate::{Error, NodeId};

/// For an answer, which may take a sync. After it the connection is given up for a new one.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(crate) struct Links {
    pub peers: Arc<Peers>,
    pub journal: Arc<Journal>,
    pub applier: Applier,
}

impl RaftNetworkFactory<Types> for Links {
    type Network = Link;

    async fn new_client(&mut self, node: NodeId, member: &Member) -> Link {
        Link { own: self.clone(), node, member: member.clone(), idle: None, matched: None }
    }
}

pub(crate) struct Link {
    pub own: Links,
    pub node: NodeId,
    member: Member,
    /// Taken for each call, so a call that is dropped closes the connection.
    idle: Option<(Wire, Instant)>,
    /// The last entry that the node has said it has.
    matched: Option<LogId>,
}

impl Link {
    pub async fn call(&mut self, request: &Request, patience: Duration) -> Result<Response, Error> {
        let mut wire = match self.idle.take().filter(|(_, since)| since.elapsed() < IDLE_MAX / 2) {
            Some((wire, _)) => wire,
            None => self.own.peers.call(self.node, &self.member, None).await?,
        };
        check_level(self.node, wire.level, self.own.applier.progress().needs.level)?;
        wire.send(request, patience).await?;
        let ((response, condition), space) = wire.receive_extended(patience).await?;
        self.own.peers.note_condition(self.node, condition, space);
        self.idle = Some((wire, Instant::now()));
        match response {
            Response::Refused(cause) => refused(cause),
            response => Ok(response),
        }
    }

    fn failure(&self, outcome: Result<Response, Error>) -> Unreachable<Types> {
        let cause =
            outcome.err().map_or("its answer does not fit".into(), |cause| cause.to_string());
        let (node, address) = (self.node, &self.member.address);
        self.own.peers.complain(format!("cannot work with node {node} at {address}: {cause}"));
        Unreachable::from_string(cause)
    }

    async fn ask_for_vote(
        &mut self,
        request: VoteRequest<Types>,
        is_pre_vote: bool,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        let request = Request::Vote {
            is_pre_vote,
            vote: request.vote.into(),
            last: request.last_log_id.map(Into::into),
            is_handover: request.leadership_transfer,
        };
        match self.call(&request, PATIENCE).await {
            Ok(Response::Voted { vote, is_granted, last }) => {
                Ok(VoteResponse::new(VoteOf::<Types>::from(vote), last.map(Into::into), is_granted))
            }
            other => Err(self.failure(other).into()),
        }
    }
}

impl RaftNetworkV2<Types> for Link {
    type SnapshotData = Snapshot;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendEntriesResponse<Types>, RPCError<Types>> {
        let AppendEntriesRequest { vote, prev_log_id, entries, leader_commit } = request;
        // openraft purges nothing that it is sending, so a slow follower would fill our disk.
        let doomed = self.own.journal.doomed.load(Ordering::Relaxed);
        if !entries.is_empty() && prev_log_id.next_index() < doomed {
            return Err(Unreachable::from_string("it is behind retention").into());
        }
        let request = Request::Append {
            vote: vote.into(),
            before: prev_log_id.map(Into::into),
            entries: entries.iter().map(Entry::encode).collect(),
            committed: leader_commit.map(Into::into),
        };
        let patience = if entries.is_empty() { PATIENCE } else { 2 * PATIENCE };
        match self.call(&request, patience).await {
            Ok(Response::Appended) => {
                self.matched = entries.last().map(|entry| entry.id).or(prev_log_id);
                Ok(AppendEntriesResponse::Success)
            }
            Ok(Response::Conflict) if prev_log_id.is_some() => {
                if self.matched.take() >= prev_log_id {
                    self.own.peers.complain(format!(
                        "node {} has lost entries that it had synced, and gets them again; check \
                         its disk, and never start a node on an older copy of its directory",
                        self.node
                    ));
                }
                Ok(AppendEntriesResponse::Conflict)
            }
            Ok(Response::HigherVote(vote)) => Ok(AppendEntriesResponse::HigherVote(vote.into())),
            other => Err(self.failure(other).into()),
        }
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask_for_vote(request, false).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask_for_vote(request, true).await
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        let request = Request::HandOver {
            from: (*request.from_leader()).into(),
            to: *request.to_node_id(),
            last: request.last_log_id().map(|&last| last.into()),
        };
        match self.call(&request, PATIENCE).await {
            Ok(Response::Done) => Ok(Ok(())),
            other => Err(self.failure(other).into()),
        }
    }

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        snapshot: SnapshotOf<Types, Snapshot>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let outcome = tokio::select! {
            closed = cancel => return Err(closed.into()),
            outcome = snapshot::send(self, vote.into(), snapshot.snapshot) => outcome,
        };
        match outcome {
            Ok(Response::Installed(vote)) => Ok(SnapshotResponse::new(vote.into())),
            other => Err(self.failure(other).into()),
        }
    }
}
