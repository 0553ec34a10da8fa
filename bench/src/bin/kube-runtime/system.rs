//! kube-runtime's cache alone, on the system's allocator.

mod contestant;

fn main() -> anyhow::Result<()> {
    contestant::main::<false>()
}
