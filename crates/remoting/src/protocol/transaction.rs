//! Ending a transaction (37), checking one (39) and resuming its checks (323).

use kerolox_message::{Position, QueueOffset};

use crate::header::header;

header! {
    EndTransaction {
        group: String = "producerGroup",
        /// Only from 5.x clients, and without its namespace.
        topic: Option<String> = "topic",
        /// These two repeat the answer to the send of the half message.
        position: Position = "commitLogOffset",
        offset: Option<QueueOffset> = "tranStateTableOffset",
        /// `TRANSACTION_COMMIT` or `TRANSACTION_ROLLBACK` of `sys_flag`, or 0 for "not known yet".
        decision: i32 = "commitOrRollback",
        answers_check: Option<bool> = "fromTransactionCheck",
        unique_id: Option<String> = "msgId",
        transaction_id: Option<String> = "transactionId",
    }

    /// Comes with the half message's record as its body, and gets an [`EndTransaction`] in return.
    CheckTransaction {
        topic: Option<String> = "topic",
        position: Position = "commitLogOffset",
        offset: QueueOffset = "tranStateTableOffset",
        unique_id: Option<String> = "msgId",
        transaction_id: Option<String> = "transactionId",
        offset_id: Option<String> = "offsetMsgId",
        broker_name: Option<String> = "bname",
    }

    ResumeChecks {
        topic: Option<String> = "topic",
        offset_id: String = "msgId",
    }
}
