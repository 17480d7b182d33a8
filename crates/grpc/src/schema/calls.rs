//! The calls of `MessagingService`, with their requests and responses.

use super::parts::*;
use super::{Duration, Timestamp};

/// The request of a call.
pub trait Request: prost::Message + Default + 'static {
    const PATH: &str;
    type Response: Response;
}

/// A refusal is a response with only a status, under gRPC's own status OK.
pub trait Response: prost::Message + Default + From<Status> + 'static {
    fn status(&self) -> Option<&Status>;
}

macro_rules! calls {
    ($($call:ident($in:ident $request:ident) -> $out:ident $response:ident;)*) => {
        $(
            impl Request for $request {
                const PATH: &str = concat!("/apache.rocketmq.v2.MessagingService/", stringify!($call));
                type Response = $response;
            }

            impl From<Status> for $response {
                fn from(status: Status) -> Self {
                    let mut response = Self::default();
                    response.status.replace(status);
                    response
                }
            }

            impl Response for $response {
                fn status(&self) -> Option<&Status> {
                    self.status.as_ref()
                }
            }
        )*
        pub(super) const METHODS: &[&str] = &[$(stringify!(call $call $in $request $out $response),)*];
    };
}

calls! {
    Telemetry(stream TelemetryCommand) -> stream TelemetryCommand;
    QueryRoute(one QueryRouteRequest) -> one QueryRouteResponse;
    QueryAssignment(one QueryAssignmentRequest) -> one QueryAssignmentResponse;
    Heartbeat(one HeartbeatRequest) -> one HeartbeatResponse;
    NotifyClientTermination(one NotifyClientTerminationRequest)
        -> one NotifyClientTerminationResponse;
    SendMessage(one SendMessageRequest) -> one SendMessageResponse;
    EndTransaction(one EndTransactionRequest) -> one EndTransactionResponse;
    RecallMessage(one RecallMessageRequest) -> one RecallMessageResponse;
    ReceiveMessage(one ReceiveMessageRequest) -> stream ReceiveMessageResponse;
    AckMessage(one AckMessageRequest) -> one AckMessageResponse;
    ChangeInvisibleDuration(one ChangeInvisibleDurationRequest)
        -> one ChangeInvisibleDurationResponse;
    ForwardMessageToDeadLetterQueue(one ForwardMessageToDeadLetterQueueRequest)
        -> one ForwardMessageToDeadLetterQueueResponse;
}

schema! {
    message QueryRouteRequest {
        topic: Option<Resource> = 1 [message, optional],
        endpoints: Option<Endpoints> = 2 [message, optional],
    }

    message QueryRouteResponse {
        status: Option<Status> = 1 [message, optional],
        message_queues: Vec<MessageQueue> = 2 [message, repeated],
    }

    message QueryAssignmentRequest {
        topic: Option<Resource> = 1 [message, optional],
        group: Option<Resource> = 2 [message, optional],
        endpoints: Option<Endpoints> = 3 [message, optional],
    }

    message QueryAssignmentResponse {
        status: Option<Status> = 1 [message, optional],
        assignments: Vec<Assignment> = 2 [message, repeated],
    }

    message TelemetryCommand {
        status: Option<Status> = 1 [message, optional],
        settings: Option<Box<Settings>> = 2 [message, optional],
        recover_orphaned_transaction_command: Option<Box<RecoverOrphanedTransactionCommand>>
            = 5 [message, optional],
    }

    message RecoverOrphanedTransactionCommand {
        message: Option<Message> = 1 [message, optional],
        transaction_id: String = 2 [string],
    }

    message HeartbeatRequest {
        group: Option<Resource> = 1 [message, optional],
        client_type: i32 = 2 [enumeration = "ClientType"],
    }

    message HeartbeatResponse {
        status: Option<Status> = 1 [message, optional],
    }

    message NotifyClientTerminationRequest {
        group: Option<Resource> = 1 [message, optional],
    }

    message NotifyClientTerminationResponse {
        status: Option<Status> = 1 [message, optional],
    }

    message SendMessageRequest {
        messages: Vec<Message> = 1 [message, repeated],
    }

    message SendMessageResponse {
        status: Option<Status> = 1 [message, optional],
        entries: Vec<SendResultEntry> = 2 [message, repeated],
    }

    message SendResultEntry {
        status: Option<Status> = 1 [message, optional],
        message_id: String = 2 [string],
        transaction_id: String = 3 [string],
        offset: i64 = 4 [int64],
        recall_handle: String = 5 [string],
    }

    message EndTransactionRequest {
        topic: Option<Resource> = 1 [message, optional],
        message_id: String = 2 [string],
        transaction_id: String = 3 [string],
        resolution: i32 = 4 [enumeration = "TransactionResolution"],
    }

    message EndTransactionResponse {
        status: Option<Status> = 1 [message, optional],
    }

    message RecallMessageRequest {
        topic: Option<Resource> = 1 [message, optional],
        recall_handle: String = 2 [string],
    }

    message RecallMessageResponse {
        status: Option<Status> = 1 [message, optional],
        message_id: String = 2 [string],
    }

    message ReceiveMessageRequest {
        group: Option<Resource> = 1 [message, optional],
        message_queue: Option<MessageQueue> = 2 [message, optional],
        filter_expression: Option<FilterExpression> = 3 [message, optional],
        batch_size: i32 = 4 [int32],
        invisible_duration: Option<Duration> = 5 [message, optional],
        auto_renew: bool = 6 [bool],
        long_polling_timeout: Option<Duration> = 7 [message, optional],
        attempt_id: Option<String> = 8 [string, optional],
    }

    message ReceiveMessageResponse {
        status: Option<Status> = 1 [message, optional],
        message: Option<Message> = 2 [message, optional],
        delivery_timestamp: Option<Timestamp> = 3 [message, optional],
    }

    message AckMessageRequest {
        group: Option<Resource> = 1 [message, optional],
        topic: Option<Resource> = 2 [message, optional],
        entries: Vec<AckMessageEntry> = 3 [message, repeated],
    }

    message AckMessageEntry {
        message_id: String = 1 [string],
        receipt_handle: String = 2 [string],
    }

    message AckMessageResponse {
        status: Option<Status> = 1 [message, optional],
        entries: Vec<AckMessageResultEntry> = 2 [message, repeated],
    }

    message AckMessageResultEntry {
        message_id: String = 1 [string],
        receipt_handle: String = 2 [string],
        status: Option<Status> = 3 [message, optional],
    }

    message ChangeInvisibleDurationRequest {
        group: Option<Resource> = 1 [message, optional],
        topic: Option<Resource> = 2 [message, optional],
        receipt_handle: String = 3 [string],
        invisible_duration: Option<Duration> = 4 [message, optional],
    }

    message ChangeInvisibleDurationResponse {
        status: Option<Status> = 1 [message, optional],
        receipt_handle: String = 2 [string],
    }

    message ForwardMessageToDeadLetterQueueRequest {
        group: Option<Resource> = 1 [message, optional],
        topic: Option<Resource> = 2 [message, optional],
        receipt_handle: String = 3 [string],
    }

    message ForwardMessageToDeadLetterQueueResponse {
        status: Option<Status> = 1 [message, optional],
    }
}
