//! The command line.

mod check;
mod completions;
mod hash_password;
mod health;
mod logging;
mod message_text;
mod operator;
mod peer;
mod receive;
mod rights;
mod send;
mod serve;
mod signals;
mod stream;

use std::{
    env,
    io::Write,
    path::{Path, PathBuf},
    process::ExitCode,
};

use clap::{CommandFactory, Parser, Subcommand, error::ErrorKind};

use self::{
    check::check,
    hash_password::HashPassword,
    operator::{Groups, Peek, Replay},
    receive::Receive,
    send::Send,
    serve::Serve,
    stream::Stream,
};
use crate::{Error, terminal::harmless};

/// Lets anything that speaks AMQP 1.0 use Apache Kafka. With no command, it serves.
#[derive(Debug, Parser)]
#[command(version, args_conflicts_with_subcommands = true)]
struct CommandLine {
    #[command(flatten)]
    serve: Serve,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Validate a configuration file
    Check {
        /// A TOML or .properties file
        config: PathBuf,
        /// Also try to reach Kafka, and every bridge's queue
        #[arg(long)]
        connect: bool,
    },
    /// Print a script that completes this program's commands and flags in a shell
    Completions { shell: clap_complete::Shell },
    /// Read a password from the terminal or standard input, and print its `password_hash`
    HashPassword(HashPassword),
    /// Exit with 0 if the router with this configuration and environment is running
    Health {
        /// A TOML or .properties file [env: ROUTER_CONFIG]
        config: Option<PathBuf>,
    },
    /// Send messages over AMQP, and wait until each is accepted
    Send(Send),
    /// Receive messages over AMQP, and print them
    Receive(Receive),
    /// Print a topic's records, straight from Kafka. It commits nothing
    Peek(Peek),
    /// Show consumer groups: their lag, their members, and the record that holds each commit
    Groups(Groups),
    /// Put dead letters back on their topics, each one once
    Replay(Replay),
    /// Read Kafka topics in checkpointed batches, to the terminal or to files
    Stream(Stream),
}

/// The whole program. It is not part of the library's interface.
pub fn run_command_line() -> ExitCode {
    refuse_mistyped_command();
    let line = CommandLine::parse();
    let result = match line.command {
        None => line.serve.run(),
        Some(Command::Check { config, connect }) => check(config, connect),
        Some(Command::Completions { shell }) => completions::print(shell, CommandLine::command()),
        Some(Command::HashPassword(hash)) => hash.run(),
        Some(Command::Health { config }) => {
            Serve::of_file(config).config().and_then(|config| health::check(&config))
        }
        Some(Command::Send(send)) => actix_rt::System::new().block_on(send.run()),
        Some(Command::Receive(receive)) => actix_rt::System::new().block_on(receive.run()),
        Some(Command::Peek(peek)) => peek.run(),
        Some(Command::Groups(groups)) => groups.run(),
        Some(Command::Replay(replay)) => actix_rt::System::new().block_on(replay.run()),
        Some(Command::Stream(stream)) => actix_rt::System::new().block_on(stream.run()),
    };
    let Err(error) = result else { return ExitCode::SUCCESS };
    error.to_string().lines().for_each(logging::report_error);
    ExitCode::from(if matches!(error, Error::Config(_)) { 2 } else { 1 })
}

/// Exits if the first argument looks like a command, and is neither one nor a file. clap would take
/// it for the configuration file, and then complain about the next argument.
fn refuse_mistyped_command() {
    let Some(first) = env::args_os().nth(1).filter(|it| !Path::new(it).exists()) else { return };
    let (first, mut line) = (first.to_string_lossy(), CommandLine::command());
    let distance = |name: &str| strsim::damerau_levenshtein(&first, name);
    let nearest = line.get_subcommands().map(|it| it.get_name()).min_by_key(|it| distance(it));
    if let Some(meant) = nearest.filter(|it| (1..=2).contains(&distance(it)))
        && first.chars().all(|c| c.is_ascii_alphabetic() || c == '-')
        && !first.starts_with('-')
        && first != "help"
    {
        let why = format!("{first} is neither a command nor a file; did you mean `{meant}`?");
        line.error(ErrorKind::InvalidSubcommand, why).exit();
    }
}

/// Prints a line of a report. The exit code says the same, so a closed pipe is no failure.
fn say(line: &str) {
    drop(writeln!(std::io::stdout(), "{line}"));
}

fn warn(warning: &str) {
    eprintln!("warning: {}", harmless(warning.as_bytes()));
}

/// A closed pipe is no failure: its reader has what it wanted.
fn printed(result: std::io::Result<()>) -> Result<(), String> {
    match result {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
            Err(format!("cannot print: {error}"))
        }
        _ => Ok(()),
    }
}
