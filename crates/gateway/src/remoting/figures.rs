//! The broker's traffic and state in figures, under Apache RocketMQ's names.

use std::collections::BTreeMap;

use kerolox_broker::stats::{Count, Flow, Period, Totals};

use kerolox_remoting::protocol::inspect::{Amount, GetTraffic, Traffic};
use kerolox_remoting::protocol::kv::KvTable;
use kerolox_remoting::{Frame, VERSION, status};

use super::refusal::refuse;
use super::{Answer, Peer};

/// `clusterList` prints these beside its rates. There are no such pools or locks, and `N` is that
/// command's own mark for none.
const NO_COUNTERPART: [&str; 5] = [
    "sendThreadPoolQueueSize",
    "sendThreadPoolQueueHeadWaitTimeMills",
    "pullThreadPoolQueueSize",
    "pullThreadPoolQueueHeadWaitTimeMills",
    "pageCacheLockTimeMills",
];

impl Peer {
    pub(super) async fn figures(&self) -> Answer {
        let Totals { since, incoming, outgoing, reads, at_midnights } =
            self.broker.stats.traffic.totals();
        let [(in_yesterday, out_yesterday), (in_today, out_today)] = at_midnights;
        let storage = self.broker.stats.storage().await?;
        let minutes = self.broker.now().since(since).as_secs() / 60;
        let Count { messages, bytes } = incoming.total;

        let mut table = BTreeMap::new();
        let mut put =
            |key: &str, value: &dyn ToString| table.insert(key.to_owned(), value.to_string());
        put("brokerActive", &true);
        put("brokerVersion", &VERSION);
        put("brokerVersionDesc", &"V5_3_3");
        put("keroloxVersion", &env!("CARGO_PKG_VERSION"));
        put("keroloxFeatureLevel", &self.broker.level());
        put("bootTimestamp", &since);
        let (days, hours) = (minutes / 1440, minutes / 60 % 24);
        put("runtime", &format!("[ {days} days, {hours} hours, {} minutes ]", minutes % 60));

        put("putTps", &rates(&incoming));
        put("getTransferredTps", &rates(&outgoing));
        // As RocketMQ 4 spells it.
        put("getTransferedTps", &rates(&outgoing));
        put("getTotalTps", &rates(&reads));
        put("putMessageTimesTotal", &messages);
        put("putMessageSizeTotal", &bytes);
        put("putMessageAverageSize", &format!("{:.1}", bytes as f64 / messages.max(1) as f64));
        put("msgPutTotalYesterdayMorning", &in_yesterday.messages);
        put("msgPutTotalTodayMorning", &in_today.messages);
        put("msgPutTotalTodayNow", &messages);
        put("msgGetTotalYesterdayMorning", &out_yesterday.messages);
        put("msgGetTotalTodayMorning", &out_today.messages);
        put("msgGetTotalTodayNow", &outgoing.total.messages);

        let awaiting = self.broker.stats.awaiting();
        put("keroloxTimers", &awaiting.time);
        put("keroloxTransactions", &awaiting.decision);

        put("commitLogMinOffset", &storage.log.start);
        put("commitLogMaxOffset", &storage.log.end);
        if let Some(oldest) = storage.oldest {
            put("earliestMessageTimeStamp", &oldest);
        }
        if let Some(share) = storage.disk_used {
            put("commitLogDiskRatio", &format!("{share:.4}"));
            put("consumeQueueDiskRatio", &format!("{share:.4}"));
        }
        for key in NO_COUNTERPART {
            put(key, &"N");
        }
        Ok(Frame::success().with_json(&KvTable { table }))
    }

    pub(super) fn traffic(&self, request: &Frame) -> Answer {
        let GetTraffic { counter, key } = request.header()?;
        let traffic = &self.broker.stats.traffic;
        let whole = || (key == self.broker.settings.cluster_name).then(|| traffic.totals());
        let found = match counter.rsplit_once('_') {
            Some((flow, measure @ ("NUMS" | "SIZE"))) => match flow {
                "TOPIC_PUT" => traffic.of_topic(&key),
                "GROUP_GET" => {
                    key.split_once('@').and_then(|(topic, group)| traffic.of_group(group, topic))
                }
                "BROKER_PUT" => whole().map(|totals| totals.incoming),
                "BROKER_GET" => whole().map(|totals| totals.outgoing),
                _ => None,
            }
            .map(|flow| (flow, measure == "SIZE")),
            _ => None,
        };
        let Some((flow, is_size)) = found else {
            let remark = format_args!(
                "there is no counter {counter:?} of {key:?}; ask for TOPIC_PUT_NUMS of a topic, \
                 GROUP_GET_NUMS of topic@group, or their _SIZE"
            );
            return refuse(status::SYSTEM_ERROR, remark);
        };
        let [minute, hour, day] = [Period::Minute, Period::Hour, Period::Day].map(|period| {
            let recent = flow.last(period);
            let (sum, per_second) = match is_size {
                true => (recent.count.bytes, recent.bytes_per_second),
                false => (recent.count.messages, recent.messages_per_second),
            };
            Amount {
                sum,
                per_second,
                per_message: sum as f64 / recent.count.messages.max(1) as f64,
            }
        });
        Ok(Frame::success().with_json(&Traffic { minute, hour, day }))
    }
}

fn rates(flow: &Flow) -> String {
    let periods = [Period::TenSeconds, Period::Minute, Period::TenMinutes];
    periods.map(|period| format!("{:.2}", flow.last(period).messages_per_second)).join(" ")
}
