//! The client against servers that misbehave on cue. `interop/rust` has it against real ones.

mod closing;
mod consuming;
mod failing_over;
mod fake;
mod finding;
mod kinds;
mod sending;
