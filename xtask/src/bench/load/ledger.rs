//! What a server has promised, and the audit of what it then serves. No I/O here.
//!
//! Each acknowledged send must be at the offset it was given, and nothing else may be there,
//! except that a send which was never answered may have been stored, once. A transaction or a
//! timer is given no offset, and must be somewhere in its queue, once.

use std::collections::HashSet;

use anyhow::{Result, ensure};

use super::bodies::Sequence;

#[derive(Clone)]
pub struct Ledger {
    /// So many sends in a row go to one queue.
    batch: u32,
    /// By queue, then by offset.
    acknowledged: Vec<Vec<Option<Sequence>>>,
    unanswered: HashSet<Sequence>,
    /// By sequence: whether it was acknowledged without an offset.
    deferred: Vec<bool>,
    /// How many such sends each queue has.
    deferred_counts: Vec<u64>,
    issued: Sequence,
}

impl Ledger {
    pub fn new(queues: u32, batch: u32) -> Self {
        let acknowledged = vec![Vec::new(); queues as usize];
        let (deferred, deferred_counts) = (Vec::new(), vec![0; queues as usize]);
        let unanswered = HashSet::new();
        Self { batch, acknowledged, unanswered, deferred, deferred_counts, issued: 0 }
    }

    /// Numbers a new send, or the messages of a batch, and gives the first.
    pub fn issue(&mut self) -> Sequence {
        self.issued += self.batch;
        self.issued - self.batch
    }

    pub fn issued(&self) -> Sequence {
        self.issued
    }

    /// Sends take the queues in turn.
    pub fn queue_of(&self, sequence: Sequence) -> u32 {
        sequence / self.batch % self.queues()
    }

    pub fn queues(&self) -> u32 {
        self.acknowledged.len() as u32
    }

    pub fn acknowledge(&mut self, sequence: Sequence, queue: u64, offset: u64) -> Result<()> {
        let asked = self.queue_of(sequence);
        ensure!(queue == u64::from(asked), "a send to queue {asked} was put in queue {queue}");
        ensure!(offset < self.issued.into(), "queue {queue} gave the impossible offset {offset}");
        let (offsets, place) = (&mut self.acknowledged[asked as usize], offset as usize);
        if offsets.len() <= place {
            offsets.resize(place + 1, None);
        }
        let earlier = offsets[place].replace(sequence);
        ensure!(earlier.is_none(), "queue {queue} gave offset {offset} twice");
        Ok(())
    }

    /// Notes an acknowledged send that gets its offset later.
    pub fn defer(&mut self, sequence: Sequence) {
        self.deferred.resize(self.issued as usize, false);
        self.deferred[sequence as usize] = true;
        let queue = self.queue_of(sequence);
        self.deferred_counts[queue as usize] += 1;
    }

    /// The send that was given this offset.
    pub fn promised(&self, queue: u32, offset: u64) -> Option<Sequence> {
        *self.acknowledged.get(queue as usize)?.get(offset as usize)?
    }

    /// The offset that a queue must reach.
    pub fn length(&self, queue: u32) -> u64 {
        self.acknowledged[queue as usize].len() as u64 + self.deferred_counts[queue as usize]
    }

    /// Of all queues together.
    pub fn total(&self) -> u64 {
        (0..self.queues()).map(|queue| self.length(queue)).sum()
    }

    /// Notes a send whose connection was lost before its answer.
    pub fn give_up(&mut self, sequence: Sequence) {
        self.unanswered.insert(sequence);
    }

    pub fn audit(&self) -> Audit<'_> {
        let next_offsets = vec![0; self.acknowledged.len()];
        let (unanswered, deferred) = (self.unanswered.clone(), self.deferred.clone());
        Audit { ledger: self, next_offsets, unanswered, deferred }
    }
}

/// One reading of every queue from its start.
pub struct Audit<'a> {
    ledger: &'a Ledger,
    next_offsets: Vec<u64>,
    /// Of both kinds, those not seen yet.
    unanswered: HashSet<Sequence>,
    deferred: Vec<bool>,
}

impl Audit<'_> {
    /// Leaves what a queue has before `offset` out of this reading.
    pub fn begin_at(&mut self, queue: u32, offset: u64) {
        self.next_offsets[queue as usize] = offset;
    }

    /// Checks the next message of a queue.
    pub fn see(&mut self, queue: u32, offset: u64, sequence: Sequence) -> Result<()> {
        let due = self.next_offset(queue);
        ensure!(offset == due, "queue {queue} served offset {offset} when {due} was due");
        let asked = self.ledger.queue_of(sequence);
        ensure!(queue == asked, "a send to queue {asked} is in queue {queue}");
        match self.ledger.promised(queue, offset) {
            Some(promised) => ensure!(
                sequence == promised,
                "queue {queue} has send {sequence} at {offset}, which send {promised} was given"
            ),
            None => ensure!(
                self.deferred.get_mut(sequence as usize).is_some_and(std::mem::take)
                    || self.unanswered.remove(&sequence),
                "queue {queue} has send {sequence} at {offset}: a second copy, or a refused send"
            ),
        }
        self.next_offsets[queue as usize] += 1;
        Ok(())
    }

    /// Checks that a queue was right to serve nothing more before `offset`.
    pub fn skip_to(
        &mut self,
        queue: u32,
        offset: u64,
        is_wanted: impl Fn(Sequence) -> bool,
    ) -> Result<()> {
        let due = self.next_offset(queue);
        ensure!(offset >= due, "queue {queue} went back to offset {offset} when {due} was due");
        for skipped in due..offset {
            let is_right = self.ledger.promised(queue, skipped).is_some_and(|one| !is_wanted(one));
            ensure!(is_right, "queue {queue} left out its message {skipped}");
        }
        self.next_offsets[queue as usize] = offset;
        Ok(())
    }

    pub fn next_offset(&self, queue: u32) -> u64 {
        self.next_offsets[queue as usize]
    }

    /// Whether an acknowledged message of this queue has not been seen yet.
    pub fn expects_more(&self, queue: u32) -> bool {
        self.next_offset(queue) < self.ledger.length(queue)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One queue. Send 0 is at offset 0, 1 was refused, 2 went unanswered, and 3 is at offset 2.
    fn ledger() -> Ledger {
        let mut ledger = Ledger::new(1, 1);
        let [first, _, lost, last] = [(); 4].map(|()| ledger.issue());
        ledger.acknowledge(last, 0, 2).unwrap();
        ledger.acknowledge(first, 0, 0).unwrap();
        ledger.give_up(lost);
        ledger
    }

    fn passes(served: &[Sequence]) -> bool {
        let ledger = ledger();
        let mut audit = ledger.audit();
        served.iter().zip(0..).all(|(&sequence, offset)| audit.see(0, offset, sequence).is_ok())
            && !audit.expects_more(0)
    }

    #[test]
    fn an_offset_is_given_once() {
        assert!(ledger().acknowledge(1, 0, 2).is_err());
    }

    #[test]
    fn a_deferred_send_is_anywhere_in_its_own_queue_once() {
        let mut ledger = Ledger::new(2, 1);
        let [first, other, second, _, refused] = [(); 5].map(|()| ledger.issue());
        [first, other, second].into_iter().for_each(|sequence| ledger.defer(sequence));
        let mut audit = ledger.audit();
        audit.see(0, 0, second).unwrap();
        assert!([second, other, refused].iter().all(|&wrong| audit.see(0, 1, wrong).is_err()));
        assert!(audit.expects_more(0));
        audit.see(0, 1, first).unwrap();
        assert!(!audit.expects_more(0));
    }

    #[test]
    fn only_an_unwanted_message_may_be_left_out() {
        assert!(ledger().audit().skip_to(0, 1, |sequence| sequence != 0).is_ok());
        assert!(ledger().audit().skip_to(0, 1, |_| true).is_err());
    }

    #[test]
    fn only_an_honest_queue_passes_the_audit() {
        assert!(passes(&[0, 2, 3]));
        assert!(!passes(&[0, 2]), "lost");
        assert!(!passes(&[3, 2, 0]), "moved");
        assert!(!passes(&[0, 1, 3]), "refused but stored");
        assert!(!passes(&[0, 2, 3, 3]), "acknowledged and stored twice");
        assert!(!passes(&[0, 2, 3, 2]), "unanswered and stored twice");
    }
}
