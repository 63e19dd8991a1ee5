//! The `harnessd` binary.

fn main() {}
