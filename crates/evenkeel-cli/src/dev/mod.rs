//! `evenkeel dev`.

mod operator;
mod project;
mod sources;

use crate::{
    cluster,
    stop::unless_signalled,
    ui::{self, CYAN},
};
use anyhow::{Context, Result};
use operator::{Launcher, Running};
use project::Project;
use sources::Sources;
use std::{
    ffi::OsString,
    net::{Ipv4Addr, SocketAddr},
    time::Instant,
};
use tokio::net::TcpSocket;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  RUST_LOG=debug evenkeel dev -- --namespace default")]
pub struct Args {
    /// The operator's binary [default: the package's only one, or its default-run]
    #[arg(long, value_name = "NAME")]
    bin: Option<String>,
    /// The debug page's port on 127.0.0.1 [default: a free one]
    #[arg(long, value_name = "PORT")]
    debug_port: Option<u16>,
    /// More flags for the operator. They go before those that `dev` sets, which win
    #[arg(last = true, value_name = "FLAGS")]
    flags: Vec<OsString>,
}

pub async fn run(args: Args) -> Result<()> {
    unless_signalled(develop(args)).await.map(drop)
}

async fn develop(args: Args) -> Result<()> {
    let project = Project::find(args.bin.as_deref()).await?;
    let (page, _reservation) = reserve(args.debug_port.unwrap_or(0))?;
    let cluster = cluster::start().await?;
    let launcher = Launcher { cluster: &cluster, page, flags: &args.flags };
    let mut sources = Sources::new(&project);
    let mut running = None;
    let mut introduced = false;
    loop {
        if let Err(error) = refresh(&project, &launcher, &mut sources, &mut running).await {
            ui::error(&error);
            ui::line(match running {
                Some(_) => "The last good build still runs. Save to try again.",
                None => "The cluster stays. Save to try again.",
            });
        }
        // After the first build, whose output would have pushed it off the screen.
        if !std::mem::replace(&mut introduced, true) {
            ui::heading("Use the cluster from another terminal:");
            cluster::print_access(&cluster);
            ui::line("\nA save restarts the operator. Ctrl-C stops everything and removes its data.\n");
        }
        await_save(&project, &mut sources, &mut running).await;
    }
}

/// Builds the operator, and replaces the one that runs if the build differs from it.
async fn refresh(
    project: &Project,
    launcher: &Launcher<'_>,
    sources: &mut Sources,
    running: &mut Option<Running>,
) -> Result<()> {
    let (name, started) = (&project.binary, Instant::now());
    let program = project.build().await?;
    sources.add_inputs_of(&program);
    if running.as_ref().is_some_and(|running| running.is_build(&program)) {
        ui::done(format_args!("{name} is unchanged"));
        return Ok(());
    }
    ui::progress("Installing the CRDs", launcher.install_crds(&program)).await?;
    let verb = if running.is_some() { "Restarted" } else { "Started" };
    if let Some(old) = running.take() {
        ui::progress("Stopping the operator", old.stop()).await;
    }
    *running = Some(launcher.start(&program)?);
    let page = format!("{CYAN}http://{}/{CYAN:#}", launcher.page);
    ui::done(format_args!("{verb} {name}, with its debug page at {page} {}", ui::since(started)));
    Ok(())
}

async fn await_save(project: &Project, sources: &mut Sources, running: &mut Option<Running>) {
    let saved = sources.saved();
    tokio::pin!(saved);
    let path = loop {
        tokio::select! {
            path = &mut saved => break path,
            Some(how) = async { Some(running.as_mut()?.ended().await) } => {
                ui::warning(format_args!("{} ended ({how}). Save to start it again.", project.binary));
                *running = None;
            }
        }
    };
    ui::heading(format_args!("{} changed", path.strip_prefix(&project.root).unwrap_or(&path).display()));
}

/// Chooses the debug page's address, once for all restarts.
///
/// On Linux, a socket that is bound and does not listen keeps the system from giving the port away, and yet lets the
/// operator listen on it. Elsewhere it would keep the operator out too.
fn reserve(port: u16) -> Result<(SocketAddr, Option<TcpSocket>)> {
    let bind = || {
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseaddr(true)?;
        socket.bind((Ipv4Addr::LOCALHOST, port).into())?;
        std::io::Result::Ok((socket.local_addr()?, cfg!(target_os = "linux").then_some(socket)))
    };
    bind().with_context(|| format!("cannot serve the debug page on port {port} (--debug-port chooses another)"))
}
