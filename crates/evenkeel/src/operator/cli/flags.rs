//! The flags of every operator. Their names are part of the API.

use super::{
    command::{COMMANDS, CRDS, Command, MANIFESTS, MIGRATE, PLAN},
    duration,
    own::OwnFlags,
};
use crate::{
    model::quantity::whole_amount,
    operator::options::{Addresses, Options},
    wire::config::ConfigSource,
};
use clap::{
    Arg, ArgAction, ArgMatches, CommandFactory, FromArgMatches, Parser, ValueEnum, error::ErrorKind,
    parser::ValueSource,
};
use std::{
    ffi::OsString,
    fmt,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    path::PathBuf,
    time::Duration,
};

/// A Kubernetes operator. Without a command, it runs.
#[derive(Parser)]
#[command(args_override_self = true)]
// A group would take the name `Flags`, which the program's own struct may have.
#[group(skip)]
pub(super) struct Flags {
    #[command(subcommand)]
    pub command: Option<Command>,
    /// The flags that were on the command line.
    #[arg(skip)]
    pub given: Vec<Given>,

    /// The kubeconfig [default: KUBECONFIG, then the Pod's service account, then ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context [default: its current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// Work in this namespace only; repeatable [default: all]
    #[arg(long, value_name = "NAME", value_delimiter = ',', global = true)]
    namespace: Vec<String>,
    /// Work in the namespaces whose labels match, as they come and go
    #[arg(long, value_name = "SELECTOR", global = true)]
    namespace_selector: Option<String>,
    /// The namespace of the operator's own objects [default: the Pod's or the kubeconfig's; in manifests, NAME-system]
    #[arg(long, value_name = "NAME", global = true)]
    install_namespace: Option<String>,
    /// Apply the operator's CRDs at start
    #[arg(long, global = true, action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_missing_value = "true", hide_possible_values = true, value_name = "BOOL")]
    install_crds: Option<bool>,
    /// Exit if a cache has not synced in this time
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = duration::parse)]
    cache_sync_timeout: Duration,
    /// The most requests a second to this cluster, apart from watches, the Lease and webhook handlers; 0 or less is no limit
    #[arg(long, value_name = "NUMBER", default_value = "0", allow_negative_numbers = true)]
    kube_api_qps: f64,
    /// How many requests may go at once before --kube-api-qps applies
    #[arg(long, value_name = "NUMBER", default_value = "30")]
    kube_api_burst: u32,
    /// How long a stop waits for runs and tasks
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = duration::parse)]
    shutdown_grace: Duration,
    /// Memory for the objects that stay decoded, such as 256Mi [default: a quarter of the container's limit]
    #[arg(long, value_name = "QUANTITY", value_parser = bytes)]
    hot_set_budget: Option<usize>,
    /// The format of the logs, which RUST_LOG filters
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    pub log_format: LogFormat,

    /// Run controllers only while holding the operator's Lease
    #[arg(long, help_heading = "Election", action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_missing_value = "true", hide_possible_values = true, value_name = "BOOL")]
    leader_elect: Option<bool>,
    /// Divide the work of the controllers that allow it among the replicas; implies --leader-elect
    #[arg(long, help_heading = "Election", action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_missing_value = "true", hide_possible_values = true, value_name = "BOOL")]
    shard: Option<bool>,
    /// The Lease's name [default: the operator's name]
    #[arg(long, help_heading = "Election", value_name = "NAME")]
    leader_election_id: Option<String>,
    /// The Lease's namespace [default: the install namespace]
    #[arg(long, help_heading = "Election", value_name = "NAME", global = true)]
    leader_election_namespace: Option<String>,
    /// A standby takes a Lease that has not changed for this long
    #[arg(long, help_heading = "Election", value_name = "DURATION", default_value = "15s", value_parser = duration::parse)]
    leader_elect_lease_duration: Duration,
    /// A leader exits when it has not renewed for this long
    #[arg(long, help_heading = "Election", value_name = "DURATION", default_value = "10s", value_parser = duration::parse)]
    leader_elect_renew_deadline: Duration,
    /// How often the Lease is renewed, or read
    #[arg(long, help_heading = "Election", value_name = "DURATION", default_value = "2s", value_parser = duration::parse)]
    leader_elect_retry_period: Duration,

    /// Serves /healthz and /readyz
    #[arg(long, help_heading = SERVERS, value_name = "ADDRESS", default_value = ":8081", value_parser = address)]
    health_probe_bind_address: Address,
    /// Serves /metrics
    #[arg(long, help_heading = SERVERS, value_name = "ADDRESS", default_value = ":8080", value_parser = address)]
    metrics_bind_address: Address,
    /// Serve /metrics over TLS, to callers whose token the API server allows to get that path
    #[arg(long, help_heading = SERVERS, action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_missing_value = "true", hide_possible_values = true, value_name = "BOOL")]
    metrics_secure: Option<bool>,
    /// A directory with tls.crt and tls.key for --metrics-secure [default: a certificate of its own]
    #[arg(long, help_heading = SERVERS, value_name = "DIRECTORY")]
    metrics_cert_path: Option<PathBuf>,
    /// Serves the webhooks, if there are any
    #[arg(long, help_heading = SERVERS, value_name = "ADDRESS", default_value = ":9443", value_parser = address)]
    webhook_bind_address: Address,
    /// A directory with tls.crt and tls.key [default: the operator's own CA, kept in a Secret]
    #[arg(long, help_heading = SERVERS, value_name = "DIRECTORY", global = true)]
    webhook_cert_path: Option<PathBuf>,
    /// Register the webhooks at this URL, in place of the Service
    #[arg(long, help_heading = SERVERS, value_name = "URL")]
    webhook_url: Option<String>,
    /// Serves a page that says why each object ran; it has no authentication
    #[arg(long, help_heading = SERVERS, value_name = "ADDRESS", default_value = "0", value_parser = address)]
    debug_bind_address: Address,
    /// A host name that the debug page answers to, beside localhost; repeatable
    #[arg(long, help_heading = SERVERS, value_name = "HOST")]
    debug_host: Vec<String>,
}

const CONNECTING: [&str; 6] =
    ["kubeconfig", "context", "cache_sync_timeout", "kube_api_qps", "kube_api_burst", "log_format"];
const SERVERS: &str = "Servers (an address of 0 is off)";

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum LogFormat {
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Address(pub Option<SocketAddr>);

pub(super) fn address(text: &str) -> Result<Address, &'static str> {
    let port = |text: &str| text.parse::<u16>().ok();
    let address = match text.rsplit_once(':') {
        None if text == "0" => return Ok(Address(None)),
        Some(("", number)) => port(number).map(|port| (Ipv6Addr::UNSPECIFIED, port).into()),
        Some(("localhost", number)) => port(number).map(|port| (Ipv4Addr::LOCALHOST, port).into()),
        _ => text.parse().ok(),
    };
    address.map(|address| Address(Some(address))).ok_or("write it as :8080, 127.0.0.1:8080 or [::1]:8080, or 0 for off")
}

fn bytes(text: &str) -> Result<usize, &'static str> {
    whole_amount(text.trim()).ok_or("write it as a memory limit is written, such as 256Mi or 1Gi")
}

/// One value of one flag, as it was written.
#[derive(Clone)]
pub(super) struct Given {
    pub name: String,
    pub value: String,
    /// It was on, and needs no value to say so.
    is_switch: bool,
}

impl Given {
    fn all(flags: &[Arg], matches: &ArgMatches) -> Vec<Self> {
        let mut given = Vec::new();
        for flag in flags {
            let id = flag.get_id().as_str();
            let Some(name) = flag.get_long() else { continue };
            if matches.value_source(id) != Some(ValueSource::CommandLine) {
                continue;
            }
            let is_switch = matches!(matches.try_get_one::<bool>(id), Ok(Some(true)));
            let values = matches.get_raw(id).into_iter().flatten();
            given.extend(values.map(|value| Self { name: name.into(), value: value.display().to_string(), is_switch }));
        }
        given
    }
}

impl fmt::Display for Given {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_switch { write!(f, "--{}", self.name) } else { write!(f, "--{}={}", self.name, self.value) }
    }
}

/// Each command takes the Deployment's whole command line, and its help shows what matters to it.
fn for_command(command: &str, flag: Arg) -> Arg {
    let id = flag.get_id().as_str();
    let is_shown = match command {
        MANIFESTS => true,
        _ if CONNECTING.contains(&id) => true,
        CRDS => flag.is_global_set(),
        PLAN => ["namespace", "namespace_selector", "install_namespace"].contains(&id),
        _ => false,
    };
    match (command, id) {
        (MIGRATE, "kube_api_qps") => flag.default_value("50"),
        (MIGRATE, "kube_api_burst") => flag.default_value("10"),
        _ => flag.hide(!is_shown),
    }
}

impl Flags {
    /// For a command line with none but ours.
    pub fn read(operator: &str, args: Vec<OsString>) -> Result<(Self, Options), clap::Error> {
        let (flags, options, _) = Self::read_beside(&OwnFlags::default(), Self::command(), operator, args)?;
        Ok((flags, options))
    }

    /// `command` has the program's `own` flags too, whose values are in the matches.
    pub fn read_beside(
        own: &OwnFlags,
        command: clap::Command,
        operator: &str,
        mut args: Vec<OsString>,
    ) -> Result<(Self, Options, ArgMatches), clap::Error> {
        let mut command = command.bin_name(operator).no_binary_name(true).subcommand_negates_reqs(!own.is_empty());
        let all: Vec<Arg> = Self::command().get_arguments().cloned().collect();
        for name in COMMANDS {
            let flags = all.iter().map(|flag| for_command(name, flag.clone()));
            command = command.mut_subcommand(name, |subcommand| own.add_to(subcommand.args(flags)));
        }
        // `Operator::args` may have been given the program's name too.
        if args.first().is_some_and(|first| first == operator || std::env::args_os().next().as_ref() == Some(first)) {
            args.remove(0);
        }
        // clap would keep the flags on either side of it apart. The word may be a flag's value too.
        let is_command = |at: &usize| {
            COMMANDS.iter().any(|name| args[*at] == *name)
                && match command.clone().try_get_matches_from(&args[..*at]) {
                    Ok(front) => front.subcommand().is_none(),
                    // It may yet follow.
                    Err(error) => error.kind() == ErrorKind::MissingRequiredArgument,
                }
        };
        if let Some(at) = (0..args.len()).find(is_command) {
            args[..=at].rotate_right(1);
        }
        let matches = command.try_get_matches_from_mut(args).map_err(|error| own.without_secrets(error))?;
        let settings = COMMANDS.iter().find_map(|name| matches.subcommand_matches(name)).unwrap_or(&matches);
        let flags = Self {
            command: Self::from_arg_matches(&matches)?.command,
            given: Given::all(&all, settings),
            ..Self::from_arg_matches(settings)?
        };
        let options = flags.options();
        options.check().map_err(|error| command.error(ErrorKind::ValueValidation, error))?;
        Ok((flags, options, settings.clone()))
    }

    fn options(&self) -> Options {
        let mut options = Options::default()
            .install_crds(self.install_crds == Some(true))
            .cache_sync_timeout(self.cache_sync_timeout)
            .shutdown_grace(self.shutdown_grace)
            .shard(self.shard == Some(true))
            .leader_elect(self.leader_elect.or(self.shard) == Some(true))
            .leader_election_timings(
                self.leader_elect_lease_duration,
                self.leader_elect_renew_deadline,
                self.leader_elect_retry_period,
            );
        if self.kube_api_qps > 0.0 || self.kube_api_qps.is_nan() {
            options = options.rate_limit(self.kube_api_qps, self.kube_api_burst);
        }
        options.connecting.source =
            ConfigSource::Found { kubeconfig: self.kubeconfig.clone(), context: self.context.clone() };
        options.connecting.hot_set_budget = self.hot_set_budget;
        options.namespaces = (!self.namespace.is_empty()).then(|| self.namespace.iter().cloned().collect());
        // A chart leaves an unset value empty.
        options.namespace_selector = self.namespace_selector.clone().filter(|it| !it.trim().is_empty()).map(Into::into);
        options.install_namespace.clone_from(&self.install_namespace);
        options.election_namespace.clone_from(&self.leader_election_namespace);
        options.election_id.clone_from(&self.leader_election_id);
        options.serving.cert_path.clone_from(&self.webhook_cert_path);
        options.serving.is_metrics_secure = self.metrics_secure == Some(true);
        options.serving.metrics_cert_path.clone_from(&self.metrics_cert_path);
        options.serving.debug_hosts.clone_from(&self.debug_host);
        options.serving.addresses = Addresses {
            probes: self.health_probe_bind_address.0,
            metrics: self.metrics_bind_address.0,
            webhooks: self.webhook_bind_address.0,
            debug: self.debug_bind_address.0,
        };
        self.webhook_url.iter().fold(options, |options, url| options.webhook_url(url))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(line: &str) -> Result<Options, String> {
        let args = line.split_whitespace().map(Into::into).collect();
        Flags::read("op", args).map(|(_, options)| options).map_err(|error| error.to_string())
    }

    #[test]
    fn a_migration_is_paced_unless_it_is_told_otherwise() {
        let rate = |line| read(line).unwrap().connecting.rate.map(|rate| (rate.per_second, rate.burst));
        assert_eq!([rate("migrate"), rate("--kube-api-qps=5 migrate")], [Some((50.0, 10)), Some((5.0, 10))]);
        assert_eq!([rate("migrate --kube-api-qps=0"), rate("plan"), rate("")], [None; 3]);
    }

    #[test]
    fn the_defaults_are_controller_runtimes() {
        let options = read("").unwrap();
        let Addresses { probes, metrics, webhooks, debug } = options.serving.addresses;
        assert_eq!(
            [probes, metrics, webhooks, debug].map(|address| Some(address?.port())),
            [Some(8081), Some(8080), Some(9443), None]
        );
        let (timings, defaults) = (options.timings, Options::default());
        assert_eq!(
            [timings.lease, timings.renew, timings.retry, options.connecting.sync_timeout, options.grace]
                .map(|time| time.as_secs()),
            [15, 10, 2, 120, 30]
        );
        assert_eq!(
            format!("{:?}", (timings, options.connecting.sync_timeout, options.grace)),
            format!("{:?}", (defaults.timings, defaults.connecting.sync_timeout, defaults.grace))
        );
        assert!(!options.leader_elect && !options.install_crds && options.namespaces.is_none());
    }

    #[test]
    fn flags_are_taken_as_go_programs_take_them() {
        let options =
            read("op --leader-elect=true --install-crds --namespace a,b --namespace=c --cache-sync-timeout=1m30s")
                .unwrap();
        assert!(options.leader_elect && options.install_crds);
        assert_eq!((options.namespaces.unwrap().len(), options.connecting.sync_timeout.as_secs()), (3, 90));
        assert!(!read("--leader-elect --leader-elect=false").unwrap().leader_elect);
        assert!(read("--install-crds manifests").unwrap().install_crds);
        let rate = |line| read(line).unwrap().connecting.rate.map(|rate| (rate.per_second, rate.burst));
        assert_eq!(
            ["", "--kube-api-qps -1", "--kube-api-qps=0.5 --kube-api-burst 2"].map(rate),
            [None, None, Some((0.5, 2))]
        );
        assert_eq!(address("localhost:1"), address("127.0.0.1:1"));
    }

    #[test]
    fn a_wrong_call_names_its_fault() {
        for (line, fault) in [
            ("--metrics-bind-address 8080", "write it as :8080"),
            ("--cache-sync-timeout 30", "with units"),
            ("--leader-elect-renew-deadline 20s", "must be longer than the renew deadline (20s)"),
            ("--leader-elect-retry-period 9s", "the retry period (9s)"),
            ("--kube-api-qps 5 --kube-api-burst 0", "two numbers above 0"),
            ("--kube-api-qps nan", "two numbers above 0"),
            ("--namespace Shop", "cannot be a namespace"),
            ("--webhook-url http://a", "must be like https://"),
            ("--leader-election-id Shop", "cannot be a Lease's name"),
            ("--leader-election-id a..b", "cannot be a Lease's name"),
            ("--leader-election-id=", "cannot be a Lease's name"),
            (&format!("--leader-election-id={}", "a".repeat(254)), "at most 253"),
            ("--hot-set-budget 16Ei", "write it as a memory limit"),
            ("--image a manifests", "unexpected argument '--image'"),
            ("manifest", "manifests"),
        ] {
            assert!(read(line).unwrap_err().contains(fault), "{line}: {}", read(line).unwrap_err());
        }
    }

    #[test]
    fn fuzzing_an_address_is_read_as_it_is_printed() {
        evenkeel_core::testing::seeds::fuzz(
            &[b":8080", b"localhost:0", b"[::1%2]:443", b"127.0.0.1:1", b"0"],
            |text| {
                if let Ok(Address(Some(read))) = address(&String::from_utf8_lossy(text)) {
                    assert_eq!(address(&read.to_string()), Ok(Address(Some(read))));
                }
            },
        );
    }
}
