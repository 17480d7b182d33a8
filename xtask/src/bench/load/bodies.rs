//! Message bodies: a sequence number, then the stretch of random bytes that the number picks.

/// No two bodies share bytes until this much has been sent. It is prime, so that a flipped bit of
/// a sequence number picks another stretch.
const NOISE_BYTES: usize = (4 << 20) - 3;

/// The ordinal of a send in its run. It may be acknowledged, refused or never answered.
pub type Sequence = u32;

#[derive(Clone)]
pub struct Bodies {
    noise: Vec<u8>,
    stretch_bytes: usize,
}

impl Bodies {
    pub fn new(body_bytes: usize) -> Self {
        let stretch_bytes = body_bytes - size_of::<Sequence>();
        let mut noise = vec![0; NOISE_BYTES + stretch_bytes];
        fastrand::fill(&mut noise);
        Self { noise, stretch_bytes }
    }

    pub fn push(&self, sequence: Sequence, out: &mut Vec<u8>) {
        out.extend_from_slice(&sequence.to_be_bytes());
        out.extend_from_slice(self.stretch(sequence));
    }

    /// The send that had exactly this body, if any did.
    pub fn identify(&self, body: &[u8]) -> Option<Sequence> {
        let (number, rest) = body.split_first_chunk()?;
        Some(Sequence::from_be_bytes(*number)).filter(|&sequence| rest == self.stretch(sequence))
    }

    fn stretch(&self, sequence: Sequence) -> &[u8] {
        &self.noise[sequence as usize * self.stretch_bytes % NOISE_BYTES..][..self.stretch_bytes]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_body_with_any_byte_changed_is_nobodys() {
        let (bodies, mut body) = (Bodies::new(64), Vec::new());
        bodies.push(7, &mut body);
        assert_eq!(bodies.identify(&body), Some(7));
        for place in 0..body.len() {
            let mut changed = body.clone();
            changed[place] ^= 1;
            assert_eq!(bodies.identify(&changed), None);
        }
    }
}
