//! The program that looks after Machines.

#[tokio::main]
async fn main() -> std::process::ExitCode {
    conversion::machine_operator().main().await
}
