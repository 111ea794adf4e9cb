//! The properties that one Kafka client is built with.

use std::{
    ops::{Deref, DerefMut},
    sync::Arc,
};

use super::{
    authorities,
    login::{Login, Values},
};

/// One client's properties, and the login that it shares with others.
#[derive(Clone)]
pub(super) struct Properties {
    pub(super) values: Values,
    pub(super) login: Arc<Login>,
}

impl Properties {
    pub(super) fn new(values: Values, login: &Arc<Login>) -> Self {
        let mut properties = Self { values, login: Arc::clone(login) };
        properties.update();
        properties
    }

    /// Applies the secrets of the last reload, and the default certificate authorities.
    pub(super) fn update(&mut self) {
        self.login.update(&mut self.values);
        authorities::trust_system_by_default(self);
    }

    pub(super) fn set(&mut self, name: &str, value: &str) -> &mut Self {
        self.insert(name.to_owned(), value.to_owned());
        self
    }
}

impl Deref for Properties {
    type Target = Values;

    fn deref(&self) -> &Values {
        &self.values
    }
}

impl DerefMut for Properties {
    fn deref_mut(&mut self) -> &mut Values {
        &mut self.values
    }
}
