//! The metrics in Prometheus's format: at `/metrics`, or pushed to a gateway.

use batch_core::{BoxError, fault};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use std::{sync::OnceLock, time::Duration};

const SECONDS: [f64; 12] =
    [0.1, 0.5, 1.0, 5.0, 15.0, 60.0, 300.0, 900.0, 1800.0, 3600.0, 10800.0, 43200.0];
const PUSH_TIMEOUT: Duration = Duration::from_secs(5);

/// Returns batch's metrics recorder, and installs it on first use. `None` if the program has installed its own
/// recorder.
pub fn recorder() -> Option<&'static PrometheusHandle> {
    static RECORDER: OnceLock<Option<PrometheusHandle>> = OnceLock::new();
    RECORDER
        .get_or_init(|| {
            PrometheusBuilder::new().set_buckets(&SECONDS).ok()?.install_recorder().ok()
        })
        .as_ref()
}

/// Runs the recorder's upkeep. Without this, samples pile up while nothing scrapes the metrics.
pub fn run_upkeep() {
    recorder().inspect(|recorder| recorder.run_upkeep());
}

pub const OWN_RECORDER: &str =
    "the program has installed a recorder of its own, which has the metrics";

/// Pushes the metrics to the gateway. A failure is only logged, since it must not change the job's outcome.
pub async fn push(gateway: &str, job: &str) {
    let push = async {
        let mut url = reqwest::Url::parse(gateway)?;
        url.path_segments_mut()
            .map_err(|()| "write its URL as http://HOST:PORT")?
            .pop_if_empty()
            .extend(["metrics", "job", job]);
        #[allow(deprecated, reason = "sqlx has ring, and two providers in one program panic")]
        rustls::crypto::ring::default_provider().install_default().ok();
        let client = reqwest::Client::builder()
            .timeout(PUSH_TIMEOUT)
            .redirect(reqwest::redirect::Policy::none())
            .build()?;
        // Use POST, since PUT would also delete the metric with the time of the last success.
        let sent = client.post(url).body(recorder().ok_or(OWN_RECORDER)?.render()).send().await;
        Ok::<_, BoxError>(
            sent.and_then(reqwest::Response::error_for_status)
                .map_err(reqwest::Error::without_url)?,
        )
    };
    if let Err(error) = push.await {
        tracing::warn!("cannot push the metrics: {}", fault::describe(&*error));
    }
}
