//! What a server has promised, and the audit of what it then serves. No I/O here.
//!
//! Each acknowledged send must be at the offset it was given, and nothing else may be there,
//! except that a send which was never answered may have been stored, once.

use std::collections::HashSet;

use anyhow::{Result, ensure};

use super::bodies::Sequence;

pub struct Ledger {
    /// By queue, then by offset.
    acknowledged: Vec<Vec<Option<Sequence>>>,
    unanswered: HashSet<Sequence>,
    issued: Sequence,
}

impl Ledger {
    pub fn new(queues: u32) -> Self {
        let acknowledged = vec![Vec::new(); queues as usize];
        Self { acknowledged, unanswered: HashSet::new(), issued: 0 }
    }

    /// Numbers a new send.
    pub fn issue(&mut self) -> Sequence {
        self.issued += 1;
        self.issued - 1
    }

    /// Sends take the queues in turn.
    pub fn queue_of(&self, sequence: Sequence) -> u32 {
        sequence % self.queues()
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

    /// Notes a send whose connection was lost before its answer.
    pub fn give_up(&mut self, sequence: Sequence) {
        self.unanswered.insert(sequence);
    }

    pub fn audit(&self) -> Audit<'_> {
        let next_offsets = vec![0; self.acknowledged.len()];
        Audit { ledger: self, next_offsets, unanswered: self.unanswered.clone() }
    }
}

/// One reading of every queue from its start.
pub struct Audit<'a> {
    ledger: &'a Ledger,
    next_offsets: Vec<u64>,
    /// Those not seen yet.
    unanswered: HashSet<Sequence>,
}

impl Audit<'_> {
    /// Checks the next message of a queue.
    pub fn see(&mut self, queue: u32, offset: u64, sequence: Sequence) -> Result<()> {
        let due = self.next_offset(queue);
        ensure!(offset == due, "queue {queue} served offset {offset} when {due} was due");
        let promised = self.ledger.acknowledged[queue as usize].get(offset as usize);
        match promised.copied().flatten() {
            Some(promised) => ensure!(
                sequence == promised,
                "queue {queue} has send {sequence} at {offset}, which send {promised} was given"
            ),
            None => ensure!(
                self.unanswered.remove(&sequence),
                "queue {queue} has send {sequence} at {offset}: a second copy, or a refused send"
            ),
        }
        self.next_offsets[queue as usize] += 1;
        Ok(())
    }

    pub fn next_offset(&self, queue: u32) -> u64 {
        self.next_offsets[queue as usize]
    }

    /// Whether an acknowledged message of this queue has not been seen yet.
    pub fn expects_more(&self, queue: u32) -> bool {
        self.next_offset(queue) < self.ledger.acknowledged[queue as usize].len() as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One queue. Send 0 is at offset 0, 1 was refused, 2 went unanswered, and 3 is at offset 2.
    fn ledger() -> Ledger {
        let mut ledger = Ledger::new(1);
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
    fn only_an_honest_queue_passes_the_audit() {
        assert!(passes(&[0, 2, 3]));
        assert!(!passes(&[0, 2]), "lost");
        assert!(!passes(&[3, 2, 0]), "moved");
        assert!(!passes(&[0, 1, 3]), "refused but stored");
        assert!(!passes(&[0, 2, 3, 3]), "acknowledged and stored twice");
        assert!(!passes(&[0, 2, 3, 2]), "unanswered and stored twice");
    }
}
