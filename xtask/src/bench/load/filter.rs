//! The SQL92 filter of [`Kind::Filtered`](super::Kind), and which sends it selects.

use super::bodies::Sequence;

/// Every message is of that region, so both halves are evaluated. One in 100 passes.
pub const EXPRESSION: &str = "region = 'eu' AND amount > 990";

/// Three digits, scattered evenly.
pub fn amount(sequence: Sequence) -> u64 {
    100 + (u64::from(sequence).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32) % 900
}

pub fn selects(sequence: Sequence) -> bool {
    amount(sequence) > 990
}

#[cfg(test)]
mod tests {
    #[test]
    fn one_send_in_a_hundred_is_selected() {
        let selected = (0..100_000).step_by(8).filter(|&sequence| super::selects(sequence)).count();
        assert!((100..150).contains(&selected), "{selected}");
    }
}
