//! The program.

#[tokio::main]
async fn main() -> std::process::ExitCode {
    crd_audit::operator().main().await
}
