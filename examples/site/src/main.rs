//! The `site-operator` program.

#[tokio::main]
async fn main() -> std::process::ExitCode {
    site_operator::operator().main().await
}
