//! The program.

#[tokio::main]
async fn main() -> std::process::ExitCode {
    workflow::operator().main().await
}
