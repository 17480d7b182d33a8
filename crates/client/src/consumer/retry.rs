//! What becomes of a message whose handler has failed. No I/O here.

use std::time::Duration;

const RETRIES_DEFAULT: u32 = 16;
const ORDERED_PAUSE: Duration = Duration::from_secs(1);

/// After a broker has failed to take a message back, it is handled again here.
pub const SEND_BACK_FAILED_PAUSE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The broker delivers it again later, or dead-letters it once past this many retries.
    SendBack {
        retries: u32,
    },
    DeadLetter,
    /// It stays unfinished here, and is handled again after this pause.
    Hold(Duration),
    Discard,
}

#[derive(Clone, Copy, Debug)]
pub struct Policy {
    pub is_ordered: bool,
    /// A broadcast member has no retry topic: the whole group would get what it sent back.
    pub is_broadcast: bool,
    pub retries: Option<u32>,
}

impl Policy {
    pub fn judge(self, delivery_count: u32) -> Verdict {
        let retries =
            self.retries.unwrap_or(if self.is_ordered { u32::MAX } else { RETRIES_DEFAULT });
        match (self.is_ordered, self.is_broadcast) {
            (_, true) if delivery_count > retries => Verdict::Discard,
            (_, false) if delivery_count > retries => Verdict::DeadLetter,
            (true, _) => Verdict::Hold(ORDERED_PAUSE),
            (false, true) => Verdict::Hold(Duration::from_secs(1 << (delivery_count - 1).min(6))),
            (false, false) => Verdict::SendBack { retries },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Verdict::*;
    use super::*;

    #[test]
    fn each_mode_has_its_own_end() {
        let judge = |is_ordered, is_broadcast, retries, count| {
            Policy { is_ordered, is_broadcast, retries }.judge(count)
        };
        let hold = |seconds| Hold(Duration::from_secs(seconds));
        assert_eq!(judge(false, false, None, 16), SendBack { retries: 16 });
        assert_eq!(judge(false, false, None, 17), DeadLetter);
        assert_eq!(judge(false, false, Some(0), 1), DeadLetter);

        assert_eq!(judge(true, false, None, u32::MAX), hold(1));
        assert_eq!([2, 3].map(|count| judge(true, false, Some(2), count)), [hold(1), DeadLetter]);

        let broadcast = [1, 2, 16, 17].map(|count| judge(false, true, None, count));
        assert_eq!(broadcast, [hold(1), hold(2), hold(64), Discard]);
        assert_eq!(judge(true, true, Some(1), 2), Discard);
    }
}
