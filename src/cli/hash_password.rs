//! The `hash-password` command.

use std::{
    io::{self, IsTerminal},
    num::NonZeroU32,
};

use clap::Args;
use router_actors::PasswordHash;

use super::say;
use crate::{Error, config};

#[derive(Debug, Args)]
pub(super) struct HashPassword {
    /// More make a stolen hash harder to crack, and every login slower
    #[arg(long, default_value_t = PasswordHash::DEFAULT_ITERATIONS, value_parser = iterations)]
    iterations: NonZeroU32,
}

impl HashPassword {
    pub(super) fn run(self) -> Result<(), Error> {
        let password = match io::stdin().is_terminal() {
            true => ask_twice(),
            false => config::read_all(io::stdin()).and_then(|bytes| config::secret_line(&bytes)),
        };
        let password = password.map_err(|why| Error::Config(format!("the password: {why}")))?;
        say(&PasswordHash::new(&password, self.iterations).to_string());
        Ok(())
    }
}

fn ask_twice() -> Result<String, String> {
    let ask = |prompt| rpassword::prompt_password(prompt).map_err(|error| error.to_string());
    let password = config::secret(&ask("Password: ")?)?;
    (ask("Once more: ")? == password).then_some(password).ok_or_else(|| "the two differ".to_owned())
}

fn iterations(text: &str) -> Result<NonZeroU32, String> {
    NonZeroU32::try_from(config::count(text, PasswordHash::ITERATIONS)?)
        .map_err(|it| it.to_string())
}
