//! The `harnessd` binary.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    harnessd::run_cli(&harnessd::Extensions::default())
}
