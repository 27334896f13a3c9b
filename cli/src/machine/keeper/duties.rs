//! What only a control plane's keeper does. All of them do it, and each step is safe to take twice at once.

use anyhow::Result;
use keelson_api::certificates::CertificateSigningRequest;
use keelson_client::{Cache, Query};
use keelson_process::Process;
use prometheus_client::metrics::gauge::Gauge;

use super::{Changes, Keeper, bears_on_report, repeat};
use crate::machine::charter::Charter;
use crate::machine::keys::Seal;
use crate::machine::report::Report;
use crate::machine::settings::Backups;
use crate::machine::{backup, monitoring, petition};
use crate::system;

const NEVER: i64 = i64::MAX;

impl Keeper {
    pub(super) async fn serve_cluster(&self, process: &Process) {
        if !self.machine.is_control_plane {
            return;
        }
        let petitions = Cache::start(self.client.api(), Query::all().field("spec.signerName", petition::SIGNER));
        let changes = Changes::default().of(&self.charters).some_of(&self.nodes, bears_on_report);
        let backups = async {
            if self.machine.settings.backups.keep > 0 {
                let help = "When the next backup is due. It stays in the past while backups fail";
                let due = process.register("keelson_backup_due_timestamp_seconds", help, Gauge::default());
                repeat("make a backup", Changes::default(), async || self.back_up(&due).await).await;
            }
        };
        tokio::join!(
            repeat("answer a machine", Changes::default().of(&petitions), async || self.answer(&petitions).await),
            repeat("keep the charter", changes, async || self.keep_charter().await),
            backups,
        );
    }

    async fn answer(&self, petitions: &Cache<CertificateSigningRequest>) -> Result<i64> {
        let mut outcome = Ok(());
        for request in petitions.all().into_iter().filter(|request| !petition::is_answered(request)) {
            outcome = outcome.and(petition::answer(&self.client, (*request).clone()).await);
        }
        outcome.map(|()| NEVER)
    }

    async fn keep_charter(&self) -> Result<i64> {
        tokio::join!(self.charters.synced(), self.nodes.synced());
        let Some(charter) = self.seen()? else {
            tracing::warn!("somebody has deleted the charter; putting it back");
            return Ok(self.client.api().ensure(&Charter::saved()?.to_map()?).await.map(|()| NEVER)?);
        };
        let reports = Report::by_machine(self.nodes.all().iter().map(|node| &node.metadata));
        let seal = Seal::saved()?;
        monitoring::publish_targets(&charter, &reports)?;
        for (name, seat) in
            charter.machines.iter().filter(|(name, _)| reports.get(*name).is_some_and(|it| it.is_leaving))
        {
            if !seat.is_control_plane {
                self.machine.unseat(&self.client, name, Some(&seat.key)).await?;
            }
        }
        let end = charter.keys(&seal)?.next_end().unwrap_or(NEVER);
        if end <= system::now() {
            Charter::amend(&self.client, |charter| charter.retire_keys(&seal)).await?;
        }
        Ok(end)
    }

    async fn back_up(&self, due: &Gauge) -> Result<i64> {
        let settings @ Backups { keep, folder, .. } = &self.machine.settings.backups;
        system::make_folder(folder, 0o700)?;
        let (period, now) = (i64::try_from(settings.period()?.as_secs())?, jiff::Timestamp::now());
        let mut past = backup::scheduled(folder)?;
        // One from a clock that was ahead must not hold the next back.
        past.retain(|(time, _)| *time <= now.as_second());
        due.set(past.last().map_or(0, |(time, _)| time + period));
        if due.get() <= now.as_second() {
            let path = folder.join(backup::scheduled_name(now));
            self.machine.back_up(&path).await?;
            tracing::info!(path = %path.display(), "made a backup");
            due.set(now.as_second() + period);
            past.iter().rev().skip(keep - 1).try_for_each(|(_, path)| system::remove(path))?;
        }
        Ok(due.get())
    }
}
