//! Logs on standard error, and traces over OTLP.

use std::io::IsTerminal;
use std::time::Duration;

use anyhow::Context;
use http::Uri;
use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::{SpanExporter, WithExportConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{EnvFilter, Layer};

use crate::kept::Kept;

/// Used without `RUST_LOG`. Libraries narrate a great deal at `info`, and openraft repeats what the store says once.
const DEFAULT_FILTER: &str = "warn,keelson=info,openraft=off";
/// How long an exit waits for the collector to take the last spans.
const FLUSH_LIMIT: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Default, clap::Args)]
#[command(about = None, long_about = None)]
pub struct TelemetryArgs {
    /// How log lines are written; RUST_LOG chooses which
    #[arg(long, value_enum, default_value_t, help_heading = "Telemetry")]
    pub log_format: LogFormat,
    /// Export traces to this OTLP/gRPC collector, such as http://127.0.0.1:4317
    #[arg(long, value_name = "URL", value_parser = collector_url, help_heading = "Telemetry")]
    pub otlp_endpoint: Option<Uri>,
    /// Trace changes, and keep the latest spans for `keelson trace`. A collector implies it
    #[arg(long, help_heading = "Telemetry")]
    pub tracing: bool,
}

#[derive(Clone, Copy, Debug, Default, clap::ValueEnum)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

pub(crate) struct Telemetry(Option<(SdkTracerProvider, Kept)>);

pub fn collector_url(text: &str) -> Result<Uri, &'static str> {
    text.parse().ok().filter(|url: &Uri| url.scheme_str() == Some("http")).ok_or("expected http://HOST:PORT")
}

impl TelemetryArgs {
    /// The flags that give another program the same settings.
    pub fn flags(&self) -> Vec<String> {
        let format = matches!(self.log_format, LogFormat::Json).then(|| "--log-format=json".to_owned());
        let collector = self.otlp_endpoint.as_ref().map(|url| format!("--otlp-endpoint={url}"));
        [format, collector, self.tracing.then(|| "--tracing".to_owned())].into_iter().flatten().collect()
    }

    pub(crate) fn install(&self, name: &'static str) -> anyhow::Result<Telemetry> {
        let wanted = std::env::var(EnvFilter::DEFAULT_ENV).ok().filter(|wanted| !wanted.is_empty());
        let filter = EnvFilter::try_new(wanted.as_deref().unwrap_or(DEFAULT_FILTER)).context("invalid RUST_LOG")?;
        let logs = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
        let logs = match self.log_format {
            LogFormat::Text => logs.with_ansi(std::io::stderr().is_terminal()).boxed(),
            LogFormat::Json => logs.json().flatten_event(true).with_span_list(false).boxed(),
        };

        let provider = (self.tracing || self.otlp_endpoint.is_some()).then(|| self.provider(name)).transpose()?;
        // Only our own spans: the exporter's would feed themselves. Without tracing, debug spans cost nothing.
        let ours = Targets::new().with_target("keelson", LevelFilter::DEBUG);
        let traces = provider.as_ref().map(|(provider, _)| {
            let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer(name));
            let plain =
                layer.with_location(false).with_threads(false).with_target(false).with_tracked_inactivity(false);
            plain.with_filter(ours)
        });

        tracing_subscriber::registry().with(logs.with_filter(filter)).with(traces).try_init()?;
        Ok(Telemetry(provider))
    }

    fn provider(&self, name: &'static str) -> anyhow::Result<(SdkTracerProvider, Kept)> {
        let (kept, resource) = (Kept::default(), Resource::builder().with_service_name(name).build());
        let mut provider = SdkTracerProvider::builder().with_resource(resource).with_span_processor(kept.clone());
        if let Some(endpoint) = &self.otlp_endpoint {
            let exporter = SpanExporter::builder().with_tonic().with_endpoint(endpoint.to_string()).build();
            provider = provider.with_batch_exporter(exporter.context("invalid --otlp-endpoint")?);
        }
        Ok((provider.build(), kept))
    }
}

impl Telemetry {
    pub fn kept(&self) -> Option<Kept> {
        self.0.as_ref().map(|(_, kept)| kept.clone())
    }

    pub fn flush(self) {
        if let Some(Err(error)) = self.0.map(|(provider, _)| provider.shutdown_with_timeout(FLUSH_LIMIT)) {
            tracing::warn!(%error, "the last spans were not exported");
        }
    }
}
