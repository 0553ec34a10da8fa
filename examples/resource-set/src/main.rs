//! The program.

#[tokio::main]
async fn main() -> std::process::ExitCode {
    resource_set::operator().main().await
}
