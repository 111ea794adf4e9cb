//! Serving: puts flags, environment and file together, and runs until a signal.

use std::{env, net::SocketAddr, path::PathBuf};

use clap::Args;
use tokio::{signal::unix::SignalKind, task::spawn_blocking};
use tracing::Level;

use super::{
    logging,
    signals::{self, StopSignals},
};
use crate::{
    Config, Error, Router,
    config::{LogFormat, brokers, log_format, log_level, socket_address},
};

#[derive(Debug, Clone, Default, Args)]
pub(super) struct Serve {
    /// A TOML file, or a .properties file of the original bridge [env: ROUTER_CONFIG]
    config: Option<PathBuf>,
    /// Kafka brokers, comma-separated [env: ROUTER_KAFKA] [default: localhost:9092]
    #[arg(long, value_name = "HOSTS", value_parser = brokers)]
    kafka: Option<String>,
    /// Where to serve AMQP [env: ROUTER_LISTEN] [default: 127.0.0.1:5672]
    #[arg(long, value_name = "ADDR", value_parser = socket_address)]
    listen: Option<SocketAddr>,
    /// Where to serve the live page, metrics and health [env: ROUTER_HTTP] [default: 127.0.0.1:8080]
    #[arg(long, value_name = "ADDR", value_parser = socket_address)]
    http: Option<SocketAddr>,
    /// Use a Kafka in memory, which keeps a few megabytes and nothing across restarts
    #[arg(long, conflicts_with = "kafka")]
    embedded: bool,
    /// text or json [env: ROUTER_LOG_FORMAT] [default: text]
    #[arg(long, value_name = "FORMAT", value_parser = log_format)]
    log_format: Option<LogFormat>,
    /// error, warn, info or debug [env: ROUTER_LOG_LEVEL] [default: info]
    #[arg(long, value_name = "LEVEL", value_parser = log_level)]
    log_level: Option<Level>,
}

impl Serve {
    pub(super) fn of_file(config: Option<PathBuf>) -> Self {
        Self { config, ..Self::default() }
    }

    pub(super) fn with_kafka(self, kafka: Option<String>) -> Self {
        Self { kafka, ..self }
    }

    /// Flags beat the environment, which beats the file, which beats the defaults.
    pub(super) fn config(self) -> Result<Config, Error> {
        let file = self.config.or_else(|| env::var_os("ROUTER_CONFIG").map(PathBuf::from));
        let file = file.filter(|path| !path.as_os_str().is_empty());
        let mut problems = Vec::new();
        let mut config =
            file.map_or(Ok(Config::default()), Config::from_file).unwrap_or_else(|error| {
                problems.push(error.to_string());
                Config::default()
            });
        if let Some(servers) = flag_or_variable(self.kafka, "ROUTER_KAFKA", brokers, &mut problems)
        {
            config.settings.kafka.set_servers(&servers);
        }
        let listen = flag_or_variable(self.listen, "ROUTER_LISTEN", socket_address, &mut problems);
        let http = flag_or_variable(self.http, "ROUTER_HTTP", socket_address, &mut problems);
        let format =
            flag_or_variable(self.log_format, "ROUTER_LOG_FORMAT", log_format, &mut problems);
        let level = flag_or_variable(self.log_level, "ROUTER_LOG_LEVEL", log_level, &mut problems);
        let ip =
            |text: &str| text.trim().parse().map_err(|_| format!("{text:?} is not an IP address"));
        let host = flag_or_variable(None, "ROUTER_DEFAULT_HOST", ip, &mut problems);
        if !problems.is_empty() {
            return Err(Error::Config(problems.join("\n")));
        }
        listen.into_iter().for_each(|address| config.listen_at(address));
        Ok(Config {
            http: http.or(config.http),
            default_host: host.unwrap_or(config.default_host),
            log_format: format.unwrap_or(config.log_format),
            log_level: level.unwrap_or(config.log_level),
            embedded_kafka: self.embedded,
            ..config
        })
    }

    pub(super) fn run(self) -> Result<(), Error> {
        let config = self.clone().config()?;
        logging::install(config.log_format, config.log_level);
        // Many systems start a process with a limit of 1,024 open files, for the sake of `select`.
        if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
            tracing::warn!("cannot raise the limit on open files: {error}");
        }
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|error| Error::Failed(format!("cannot start: {error}")))?;
        let result = runtime.block_on(serve(&self, config));
        runtime.shutdown_background();
        result
    }
}

async fn serve(flags: &Serve, config: Config) -> Result<(), Error> {
    let (mut signals, mut hangups) = (StopSignals::catch()?, signals::catch(SignalKind::hangup())?);
    let router = Router::start(config)?;
    let reloads = async {
        while hangups.recv().await.is_some() {
            let flags = flags.clone();
            let config = spawn_blocking(|| flags.config()).await;
            router.reload(config.unwrap_or_else(|panic| Err(Error::Failed(panic.to_string()))));
        }
    };
    tokio::select! {
        () = signals.next() => {}
        () = router.failed() => {}
        () = reloads => {}
    }
    tokio::select! {
        stopped = spawn_blocking(|| router.stop()) => {
            stopped.map_err(|panic| Error::Failed(panic.to_string()))??;
            tracing::info!("stopped");
            Ok(())
        }
        () = signals.next() => Err(Error::Failed("stopped at once by a second signal".into())),
    }
}

/// The flag's value, or else that of the environment variable. An empty variable counts as unset.
fn flag_or_variable<T>(
    flag: Option<T>,
    name: &str,
    parse: fn(&str) -> Result<T, String>,
    problems: &mut Vec<String>,
) -> Option<T> {
    flag.or_else(|| {
        let text = env::var_os(name).filter(|text| !text.is_empty())?;
        parse(&text.to_string_lossy()).map_err(|why| problems.push(format!("{name}: {why}"))).ok()
    })
}
