//! The `kerolox` binary.

fn main() {}
