//! Expands the placeholders that Spring and Kafka's config providers allow in a value.

use crate::config::values::{expand_with, is_variable_name, variable};

/// The usual names of the config providers that read the environment.
const ENVIRONMENT_PROVIDERS: [&str; 2] = ["env", "strimzienv"];

/// The error for an unknown placeholder. It omits the placeholder, which may be part of a password.
const UNKNOWN: &str = "only the placeholders `${NAME}` and `${NAME:default}`, with NAME in \
    capitals, and `${env:NAME}` can be expanded; write `$${` for the characters themselves";

pub(super) fn expand(text: &str) -> Result<String, String> {
    expand_with(text, UNKNOWN, |placeholder| {
        // A name in lower case would be another key, or a config provider such as
        // `file` or `vault`.
        let is_variable = |name: &str| is_variable_name(name) && !name.contains(char::is_lowercase);
        match placeholder.split_once(':') {
            None => is_variable(placeholder).then(|| variable(placeholder)),
            Some((provider, name)) if ENVIRONMENT_PROVIDERS.contains(&provider) => {
                is_variable_name(name).then(|| variable(name))
            }
            Some((name, default)) if is_variable(name) && !default.contains("${") => {
                Some(std::env::var_os(name).map_or(Ok(default.to_owned()), |_| variable(name)))
            }
            Some(_) => None,
        }
    })
}
