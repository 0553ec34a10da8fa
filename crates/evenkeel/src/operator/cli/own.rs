//! The program's own flags, beside ours.

use crate::model::{Error, Result};
use clap::{
    Arg, ArgAction, ArgGroup, ArgMatches, Args, Command,
    error::{ContextKind, ErrorKind},
    parser::ValueSource,
};
use std::ffi::OsStr;

const HEADING: &str = "This operator";

// The flags of a program that has none. A doc comment would become its help.
#[derive(Args)]
pub(super) struct NoFlags {}

#[derive(Default)]
pub(super) struct OwnFlags {
    flags: Vec<Arg>,
    groups: Vec<ArgGroup>,
}

/// What becomes of them in the Deployment.
#[derive(Default)]
pub(super) struct Carried {
    pub args: Vec<String>,
    /// For each flag that is left out, why.
    pub notes: Vec<String>,
}

impl OwnFlags {
    /// Adds the flags of `T` to `ours`. It fails where clap would panic, or would silently prefer one of two flags.
    pub fn add<T: Args>(ours: Command) -> Result<(Command, Self)> {
        let command = T::augment_args(ours.clone().next_help_heading(HEADING));
        let flags: Vec<Arg> = command.get_arguments().skip(ours.get_arguments().count()).cloned().collect();
        let own = Self { flags, groups: command.get_groups().cloned().collect() };
        if command.get_subcommands().count() > ours.get_subcommands().count() {
            return Err(Error::misuse("the program's own flags cannot have a subcommand; make it a flag"));
        }
        let has_version = command.get_version().or(command.get_long_version()).is_some();
        let version = has_version.then(|| Arg::new("version").long("version").short('V'));
        let claps: Vec<Arg> = version.into_iter().chain([Arg::new("help").long("help").short('h')]).collect();
        let taken = ours.get_subcommands().flat_map(Command::get_arguments).chain(ours.get_arguments()).chain(&claps);
        own.check(&taken.collect::<Vec<_>>()).map_err(Error::misuse)?;
        // The help would print what the environment holds.
        Ok((command.mut_args(|flag| flag.hide_env_values(true)), own))
    }

    fn check(&self, taken: &[&Arg]) -> Result<(), String> {
        let taken_names: Vec<String> = taken.iter().flat_map(|flag| names(flag)).collect();
        for flag in &self.flags {
            if flag.is_positional() {
                return Err(format!("the program's own argument `{}` is positional; give it `long`", flag.get_id()));
            }
            if let Some(name) = names(flag).find(|name| taken_names.contains(name)) {
                return Err(format!("the program's own flag {name} is also one of evenkeel's; give it another name"));
            }
        }
        let mut ids = self.flags.iter().map(Arg::get_id).chain(self.groups.iter().map(ArgGroup::get_id));
        match ids.find(|id| taken.iter().any(|flag| flag.get_id() == *id)) {
            Some(id) => Err(format!(
                "the program's own flags use the id `{id}`, as one of evenkeel's does; rename the field, or give it \
                 another `id`"
            )),
            None => Ok(()),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.flags.is_empty()
    }

    /// Lets a subcommand take them too.
    pub fn add_to(&self, command: Command) -> Command {
        command.args(self.flags.iter().map(|flag| flag.clone().hide_env_values(true))).groups(&self.groups)
    }

    /// clap quotes a value that it refuses.
    pub fn without_secrets(&self, error: clap::Error) -> clap::Error {
        let about = error.get(ContextKind::InvalidArg).map(ToString::to_string).unwrap_or_default();
        let about = about.split([' ', '=', '[']).next().unwrap_or_default();
        let is_secret = self.flags.iter().any(|flag| is_secret(flag) && name(flag) == about);
        if is_secret && error.get(ContextKind::InvalidValue).is_some() {
            let fault = format!("invalid value for {about}, which is secret and so is not shown; see --help\n");
            return clap::Error::raw(ErrorKind::InvalidValue, fault);
        }
        error
    }

    /// Only what was on the command line is carried, so nothing of this machine's environment reaches a manifest.
    pub fn carry(&self, matches: &ArgMatches) -> Result<Carried, clap::Error> {
        let mut carried = Carried::default();
        for flag in &self.flags {
            let why = match matches.value_source(flag.get_id().as_str()) {
                Some(ValueSource::EnvVariable) => "it comes from the environment",
                Some(ValueSource::CommandLine) if is_secret(flag) => "it is secret",
                Some(ValueSource::CommandLine) => {
                    carried.args.extend(words(flag, matches)?);
                    continue;
                }
                _ => continue,
            };
            let remedy = match flag.get_env() {
                Some(variable) => format!("give the container the variable {}", variable.display()),
                None => "give the flag an `env`, and the container that variable".into(),
            };
            carried.notes.push(format!("{} is left out of the Deployment: {why}; {remedy}", name(flag)));
        }
        Ok(carried)
    }
}

/// It is clap's one way to say that a value is sensitive.
fn is_secret(flag: &Arg) -> bool {
    flag.is_hide_env_values_set()
}

/// Each way to write it, the usual one first.
fn names(flag: &Arg) -> impl Iterator<Item = String> {
    let aliases = flag.get_all_aliases().unwrap_or_default().into_iter().map(|alias| format!("--{alias}"));
    let shorts = flag.get_short().into_iter().chain(flag.get_all_short_aliases().unwrap_or_default());
    let long = flag.get_long().map(|long| format!("--{long}"));
    long.into_iter().chain(shorts.map(|short| format!("-{short}"))).chain(aliases)
}

fn name(flag: &Arg) -> String {
    names(flag).next().unwrap_or_default()
}

/// The arguments that give the flag the same values again.
fn words(flag: &Arg, matches: &ArgMatches) -> Result<Vec<String>, clap::Error> {
    let (id, name) = (flag.get_id().as_str(), name(flag));
    if matches!(flag.get_action(), ArgAction::Count) {
        let count = matches.try_get_one::<u8>(id).ok().flatten().map_or(0, |count| usize::from(*count));
        return Ok(vec![name; count]);
    }
    let takes_values = flag.get_num_args().map_or(flag.get_action().takes_values(), |range| range.takes_values());
    let mut words = Vec::new();
    for occurrence in matches.try_get_raw_occurrences(id).ok().flatten().into_iter().flatten() {
        let values: Option<Vec<&str>> = occurrence.filter(|_| takes_values).map(OsStr::to_str).collect();
        let values = values.ok_or_else(|| {
            clap::Error::raw(
                ErrorKind::InvalidUtf8,
                format!("a manifest cannot hold this value of {name}; use UTF-8\n"),
            )
        })?;
        let wants_several = flag.get_num_args().is_some_and(|range| range.min_values() > 1);
        match (&values[..], flag.get_value_delimiter().filter(|_| !wants_several)) {
            ([], _) => words.push(name.clone()),
            ([value], _) => words.push(format!("{name}={value}")),
            (_, Some(delimiter)) => words.push(format!("{name}={}", values.join(&delimiter.to_string()))),
            (_, None) => {
                let is_open = flag.get_num_args().is_some_and(|range| values.len() < range.max_values());
                let end = flag.get_value_terminator().filter(|_| is_open).map(|end| end.as_str());
                words.extend([name.as_str()].into_iter().chain(values).chain(end).map(str::to_owned));
            }
        }
    }
    Ok(words)
}
