//! kube-runtime as an operator, on the system's allocator.

mod contestant;

fn main() -> anyhow::Result<()> {
    contestant::main::<true>()
}
