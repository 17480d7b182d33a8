//! Running a load until its figures are worth taking.
//!
//! A JVM is warm when its rate has stopped rising and its compiler has run out of work. The rate
//! alone would mislead: on few cores it lies flat for a while when the compiler is starved.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::load::{Limit, Round};
use super::usage;

/// Without a JVM there is only one step.
const STEP: Duration = Duration::from_secs(2);

/// The last steps, this many, are compared with as many before them.
const WINDOW_STEPS: usize = 3;
const GAIN_MAX: f64 = 1.03;
const COMPILING_MAX: f64 = 0.05;

#[derive(Default)]
pub struct WarmUp {
    pub messages: u64,
    pub elapsed: Duration,
    pub has_settled: bool,
}

#[derive(Clone, Copy)]
struct Step {
    rate: f64,
    /// The share of a core that went to compiling.
    compiling: f64,
}

/// Runs `load` until the JVMs among `pids` have settled, or up to the limit.
pub fn run(
    pids: &[u32],
    limit: Limit,
    mut load: impl FnMut(Limit) -> Result<Round>,
) -> Result<WarmUp> {
    let (mut total, mut steps) = (WarmUp::default(), Vec::new());
    while !total.has_settled && total.elapsed < limit.duration && total.messages < limit.messages {
        let before = usage::compiler_cpu(pids)?.unwrap_or_default();
        let start = Instant::now();
        let round = load(Limit { duration: STEP, messages: limit.messages - total.messages })?;
        let compiled = usage::compiler_cpu(pids)?.map(|after| after.saturating_sub(before));
        let compiling = compiled.unwrap_or_default().div_duration_f64(round.elapsed);
        steps.push(Step { rate: round.rate(), compiling });
        total.messages += round.messages;
        // A load may do more than the part of it that it times.
        total.elapsed += start.elapsed();
        total.has_settled = compiled.is_none() || has_settled(&steps);
    }
    let rates = Vec::from_iter(steps.iter().map(|step| step.rate));
    eprintln!("  warm-up {rates:.0?}");
    Ok(total)
}

fn has_settled(steps: &[Step]) -> bool {
    let mut windows = steps.rchunks_exact(WINDOW_STEPS);
    let (Some(last), Some(before)) = (windows.next(), windows.next()) else { return false };
    let mean = |window: &[Step], of: fn(&Step) -> f64| {
        window.iter().map(of).sum::<f64>() / WINDOW_STEPS as f64
    };
    mean(last, |step| step.rate) <= mean(before, |step| step.rate) * GAIN_MAX
        && mean(last, |step| step.compiling) <= COMPILING_MAX
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settling_takes_a_flat_rate_and_an_idle_compiler() {
        let steps = |rates: &[f64], compiling| {
            Vec::from_iter(rates.iter().map(|&rate| Step { rate, compiling }))
        };
        assert!(has_settled(&steps(&[100.0; 6], 0.0)));
        assert!(!has_settled(&steps(&[100.0; 5], 0.0)));
        assert!(!has_settled(&steps(&[100.0; 6], 0.2)));
        assert!(!has_settled(&steps(&[100.0, 102.0, 104.0, 106.0, 108.0, 110.0], 0.0)));
    }
}
