//! Figures about a topic's queues, and a group's progress through them.

use kerolox_broker::Name;
use kerolox_broker::stats::{Flow, Period};
use kerolox_remoting::Frame;
use kerolox_remoting::protocol::admin::{
    AboutTopic, GetProgress, Progress, QueueProgress, QueueStats, TopicStats,
};

use super::{Answer, Peer};

impl Peer {
    pub(super) fn topic_stats(&self, request: &Frame) -> Answer {
        let AboutTopic { topic } = request.header()?;
        let queues = (0..).zip(self.broker.stats.queues(&topic)?).map(|(number, bounds)| {
            let stats = QueueStats {
                last_update_timestamp: bounds.last_stored_at.map_or(0, |time| time.0 as i64),
                max_offset: bounds.max,
                min_offset: bounds.min,
            };
            (self.queue(&topic, number), stats)
        });
        let messages_per_second = rate(self.broker.stats.traffic.of_topic(&topic));
        Ok(Frame::success()
            .with_json(&TopicStats { queues: queues.collect(), messages_per_second }))
    }

    pub(super) async fn progress(&self, request: &Frame) -> Answer {
        let GetProgress { group, topic, topics } = request.header()?;
        let named = topics.or(topic).unwrap_or_default();
        let topics = named.split(';').map(str::trim).filter(|topic| !topic.is_empty());
        let standings =
            self.broker.stats.progress(&group, topics.map(Name::from).collect()).await?;
        let queues = standings.iter().map(|standing| {
            let committed = standing.committed.unwrap_or_default();
            let progress = QueueProgress {
                broker_offset: standing.max,
                consumer_offset: committed,
                last_timestamp: standing.last_consumed_stored_at.unwrap_or_default(),
                pull_offset: standing.pulled,
            };
            (self.queue(&standing.topic, standing.queue), progress)
        });
        let topics = standings.chunk_by(|a, b| a.topic == b.topic).map(|queues| &queues[0].topic);
        let rates = topics.map(|topic| rate(self.broker.stats.traffic.of_group(&group, topic)));
        // An empty sum is -0.0.
        let messages_per_second = rates.sum::<f64>().abs();
        Ok(Frame::success().with_json(&Progress { messages_per_second, queues: queues.collect() }))
    }
}

fn rate(flow: Option<Flow>) -> f64 {
    flow.unwrap_or_default().last(Period::Minute).messages_per_second
}
