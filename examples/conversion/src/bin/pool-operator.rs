//! The program that looks after Pools.

#[tokio::main]
async fn main() -> std::process::ExitCode {
    conversion::pool_operator().main().await
}
