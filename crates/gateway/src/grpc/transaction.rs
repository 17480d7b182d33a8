//! Transactions and timers, beyond sending them: decisions and recall.

use std::io;
use std::time::Duration;

use kerolox_broker::Error;
use kerolox_broker::access::{Actions, Resource};
use kerolox_broker::timers::Timer;
use kerolox_broker::transactions::Decision;
use kerolox_grpc::schema::{
    Code, EndTransactionRequest, EndTransactionResponse, RecallMessageRequest,
    RecallMessageResponse, Status, TransactionResolution,
};
use kerolox_message::Position;
use kerolox_remoting::protocol::route::MASTER_ID;
use kerolox_remoting::protocol::timer::{Recall, RecallHandle};
use kerolox_remoting::{Connection, Dialer, Frame, request, status};
use tokio::time::timeout;

use super::call::Call;
use super::refusal::{self, Fault, refuse};

/// How long another broker gets.
const PATIENCE: Duration = Duration::from_secs(3);

/// A connection to it counts as this much of the caller's budget, which bounds their number.
const RELAY_BYTES: usize = 4 << 20;

impl Call {
    /// A transaction's id is the position of its half message.
    pub(super) async fn end_transaction(
        &self,
        request: EndTransactionRequest,
    ) -> Result<EndTransactionResponse, Fault> {
        let topic = refusal::topic(&request.topic)?;
        let Ok(position) = request.transaction_id.parse().map(Position) else {
            let remark =
                "this broker gave no such transaction id; use the one in the send's receipt";
            return refuse(Code::InvalidTransactionId, remark);
        };
        let commits = match request.resolution() {
            TransactionResolution::Commit => true,
            TransactionResolution::Rollback => false,
            // The producer does not know the outcome yet.
            TransactionResolution::Unspecified => return Ok(Status::ok().into()),
        };
        if !self.user.may_always(Actions::PUB) {
            let own_topic = match self.broker.queries.topic_at(position).await {
                Err(Error::NoMessage(_)) => Err(Error::NoTransaction),
                found => found,
            };
            self.user.may(Actions::PUB, Resource::Topic(&own_topic?))?;
        }
        let decision = Decision {
            position,
            producer_group: topic.into(),
            topic: Some(topic.into()),
            unique_id: Some(request.message_id),
            commits,
        };
        let verdicts = self.broker.transactions.end(vec![decision]).await?.await;
        verdicts.into_iter().collect::<Result<(), _>>()?;
        Ok(Status::ok().into())
    }

    pub(super) async fn recall(
        &self,
        request: RecallMessageRequest,
    ) -> Result<RecallMessageResponse, Fault> {
        let topic = refusal::topic(&request.topic)?;
        let handle = RecallHandle::decode(&request.recall_handle);
        let Some(RecallHandle { topic, broker_name, due, unique_id, position: Some(position) }) =
            handle.filter(|handle| handle.topic == topic)
        else {
            let remark = format_args!(
                "no such recall handle was given for {topic:?}; use the one in the send's receipt"
            );
            return refuse(Code::BadRequest, remark);
        };
        if broker_name == self.broker.settings.broker_name {
            let named = Some(unique_id.clone()).filter(|id| !id.is_empty());
            self.broker.timers.recall(Timer { topic, position, due, unique_id: named }).await?;
        } else {
            let recall = Recall { producer_group: None, topic, handle: request.recall_handle };
            self.recall_at(&broker_name, recall).await?;
        }
        Ok(RecallMessageResponse { message_id: unique_id, ..Status::ok().into() })
    }

    /// SDKs recall at their access point, whichever broker has the message.
    async fn recall_at(&self, broker_name: &str, recall: Recall) -> Result<(), Fault> {
        self.charge.reserve(RELAY_BYTES)?;
        let route = self.setup.directory.route(&recall.topic).await.unwrap_or_default();
        let nodes = route.brokers.iter().find(|nodes| nodes.broker_name == broker_name);
        let answer = match nodes.and_then(|nodes| nodes.addresses.get(&MASTER_ID)) {
            Some(address) => {
                ask(&self.setup.dialer, address, Frame::new(request::RECALL).with_header(&recall))
                    .await
            }
            None => Err(io::Error::other("it is not in the topic's route")),
        };
        match answer {
            Ok(Frame { code: status::SUCCESS, .. }) => Ok(()),
            Ok(Frame { code: status::ILLEGAL_OPERATION, remark, .. }) => {
                refuse(Code::BadRequest, remark)
            }
            Ok(Frame { remark, .. }) => refuse(Code::InternalServerError, remark),
            Err(cause) => refuse(
                Code::InternalServerError,
                format_args!(
                    "broker {broker_name:?} has the message, and cannot be asked ({cause}); try again"
                ),
            ),
        }
    }
}

async fn ask(dialer: &Dialer, address: &str, request: Frame) -> io::Result<Frame> {
    let socket = timeout(PATIENCE, dialer.dial(address.into(), None)).await??;
    // The signer does not look at this address.
    let (connection, driver) = Connection::new(([0; 4], 0).into(), dialer.options());
    let (input, output) = tokio::io::split(socket);
    tokio::select! {
        biased;
        answer = connection.call(request, PATIENCE) => answer.map_err(io::Error::other),
        ended = driver.run(input, output, ()) => ended.and(Err(io::ErrorKind::UnexpectedEof.into())),
    }
}
