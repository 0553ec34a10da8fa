//! kube-runtime as an operator, on mimalloc. Decoding and cloning objects is mostly allocation.

mod contestant;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> anyhow::Result<()> {
    contestant::main::<true>()
}
