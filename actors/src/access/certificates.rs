//! Loads the certificates of the listeners and of the HTTP port when their files change.

use std::{sync::Arc, time::Duration};

use tokio::{sync::watch, task::spawn_blocking, time::sleep};

use super::Security;
use crate::telemetry::Telemetry;

/// How often the files are compared with those that were loaded.
const INTERVAL: Duration = Duration::from_secs(2);

/// Runs as long as the router does.
pub(crate) async fn follow_certificates(
    security: watch::Receiver<Arc<Security>>,
    telemetry: Arc<Telemetry>,
) {
    loop {
        // A reload may have named other certificate files, or the first ones.
        let now = Arc::clone(&security.borrow());
        for tls in now.listeners.iter().map(|it| &it.tls).chain([&now.http_tls]).flatten() {
            let (tls, telemetry) = (Arc::clone(tls), Arc::clone(&telemetry));
            let refresh = move || {
                if let Some(loaded) = tls.refresh() {
                    telemetry
                        .reloaded(loaded.map(|path| format!("the certificate {}", path.display())));
                }
            };
            // A panic in `refresh` has been logged, and leaves the old certificate in use.
            drop(spawn_blocking(refresh).await);
        }
        sleep(INTERVAL).await;
    }
}
