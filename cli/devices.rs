//! `sakia devices`: who is connected or was lately, and ending a user's access.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use indicatif::HumanDuration;
use sakia::config::ConfigArgs;
use sakia::connect;
use sakia::devices::{Offboarded, offboard, readmit, revoke};
use sakia::observe::health::iso_time;
use sakia::observe::logging::escape;
use sakia_storage::{AppVersion, DEVICE_RETENTION, DeviceInfo, DeviceList, ListedDevice};
use serde_json::{Value, json};

use super::output::{ago, note, print, print_json};

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// Only this user's, as the `sub` of their tokens. Put `--` before a user who is called like a command
    user: Option<String>,
    /// How many devices to list
    #[arg(long, value_name = "COUNT", default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    /// End a user's streams in every process, and refuse the tokens issued to them so far
    #[command(after_help = "A token that is issued later is accepted, so first stop your back end from issuing \
        them. Rows that a device already holds stay on it; `offboard` removes them.")]
    Revoke {
        /// The `sub` of their tokens
        user: String,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// End a user's access for good, empty each of their devices that connects, and erase what sakia keeps about them
    #[command(after_help = "Their queued writes and their refused work are lost. Their documents in MongoDB stay. A \
        device needs a valid token to connect and be emptied, and no token gives the user anything any more.")]
    Offboard {
        /// The `sub` of their tokens
        user: String,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Let an offboarded user sync again, with the tokens issued from now on
    Readmit {
        /// The `sub` of their tokens
        user: String,
    },
}

impl Args {
    pub async fn run(self, config: &ConfigArgs) -> Result<ExitCode> {
        let config = config.load()?;
        let storage = connect(&config).await?;
        match self.command {
            Some(Command::Revoke { user, json }) => {
                let revoked = revoke(&storage, &user).await?;
                let issued_before = iso_time(revoked.issued_before * 1000);
                if !revoked.has_devices {
                    warn_of_unknown(&user);
                }
                if json {
                    print_json(&json!({ "user": user, "issued_before": issued_before }));
                } else {
                    print(format!(
                        "Tokens issued to {user:?} before {issued_before} are refused, and their streams end."
                    ));
                }
            }
            Some(Command::Offboard { user, json }) => report(&user, &offboard(&config, &storage, &user).await?, json),
            Some(Command::Readmit { user }) => {
                readmit(&storage, &user).await?;
                print(format!("{user:?} can sync again, with a token that is issued from now on."));
            }
            None => {
                let list = storage.devices().list(self.user.as_deref(), self.limit).await?;
                if self.json { print_json(&to_json(&list)) } else { print(to_text(&list, self.user.as_deref())) }
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn warn_of_unknown(user: &str) {
    note(format!("warning: no device of {user:?} is known. Check that this is exactly the `sub` of their tokens"));
}

fn report(user: &str, &Offboarded { devices, uploads }: &Offboarded, is_json: bool) {
    let (receipts, rejections) = uploads.map_or((0, 0), |erased| (erased.receipts, erased.rejections));
    if devices + receipts + rejections == 0 {
        warn_of_unknown(user);
    }
    if uploads.is_none() {
        note("warning: the config names no MongoDB, so receipts and refused work were not erased");
    }
    if is_json {
        let erased = json!({ "devices": devices, "receipts": receipts, "rejections": rejections });
        return print_json(&json!({ "user": user, "erased": erased }));
    }
    print(format!("{user:?} is offboarded. Each of their devices is emptied when it connects with a valid token."));
    print(format!("Erased: devices {devices}, receipts {receipts}, refused transactions {rejections}."));
}

fn to_json(list: &DeviceList) -> Value {
    let device = |device: &ListedDevice| {
        let info = &device.info;
        let error = device.last_error.as_ref();
        json!({
            "user": info.user,
            "client_id": info.client_id,
            "sdk": info.sdk,
            "app_version": info.app_version(),
            "app_metadata": info.app_metadata,
            "connected": device.is_connected,
            "process": device.process,
            "connected_at": iso_time(device.connected_at_ms),
            "seen_at": iso_time(device.seen_at_ms),
            "includes_defaults": info.includes_defaults,
            "subscriptions": info.subscriptions,
            "subscription_count": info.subscription_count,
            "behind_seconds": device.behind_ms.map(|ms| ms as f64 / 1000.0),
            "pending_write_checkpoint": device.pending_write_checkpoint.map(|number| number.to_string()),
            "last_error": error.map(|error| json!({ "message": error.message, "at": iso_time(error.at_ms) })),
        })
    };
    let version = |AppVersion { version, devices, connected, seen_at_ms }: &AppVersion| json!({ "version": version, "devices": devices, "connected": connected, "seen_at": iso_time(*seen_at_ms) });
    json!({
        "total": list.total,
        "connected": list.connected,
        "app_versions": list.app_versions.iter().map(version).collect::<Value>(),
        "devices": list.devices.iter().map(device).collect::<Value>(),
    })
}

fn to_text(list: &DeviceList, user: Option<&str>) -> String {
    if list.devices.is_empty() {
        let whose = user.map_or_else(String::new, |user| format!(" of {user:?}"));
        return format!("No device{whose} has connected in the last {} days.", DEVICE_RETENTION.as_secs() / 86_400);
    }
    let mut paragraphs: Vec<_> = list.devices.iter().map(|device| describe(device, list.now_ms)).collect();
    if list.app_versions.iter().any(|each| each.version.is_some()) {
        let line = |AppVersion { version, devices, connected, seen_at_ms }: &AppVersion| {
            let version = escape(version.as_deref().unwrap_or("not given")).to_string();
            format!(
                "\n  {version:<10} {connected} connected, of {devices} known; last seen {}",
                ago(list.now_ms, *seen_at_ms)
            )
        };
        paragraphs.push(format!("App versions{}", list.app_versions.iter().map(line).collect::<String>()));
    }
    let more = if list.total > list.devices.len() as i64 { " Raise --limit to see them all." } else { "" };
    paragraphs.push(format!("{} connected, of {} known.{more}", list.connected, list.total));
    paragraphs.join("\n\n")
}

fn describe(device: &ListedDevice, now_ms: i64) -> String {
    let info = &device.info;
    let process = device.process.as_deref().unwrap_or("an unknown process");
    let connection = if device.is_connected {
        format!("open, made {} to {process}", ago(now_ms, device.connected_at_ms))
    } else {
        format!("closed, last seen {}", ago(now_ms, device.seen_at_ms))
    };
    let standing = match device.behind_ms {
        None => "has yet to complete a checkpoint".to_owned(),
        Some(..=0) => "up to date".to_owned(),
        Some(ms) => format!("{} behind", HumanDuration(Duration::from_millis(ms as u64))),
    };
    let mut rows = vec![
        ("User", info.user.clone()),
        ("Client", info.client_id.clone().unwrap_or_else(|| "without an id".into())),
        ("SDK", info.sdk.clone().unwrap_or_else(|| "unknown".into())),
        ("Connection", connection),
        ("Streams", streams(info)),
        ("Sync", standing),
    ];
    if !info.app_metadata.is_empty() {
        let entries: Vec<_> = info.app_metadata.iter().map(|(key, value)| format!("{key}: {value}")).collect();
        rows.insert(2, ("App", entries.join(", ")));
    }
    if let Some(number) = device.pending_write_checkpoint {
        rows.push((
            "Waits for",
            format!("write checkpoint {number}, and shows no download until replication reaches it"),
        ));
    }
    if let Some(error) = &device.last_error {
        rows.push(("Last error", format!("{} ({})", error.message, ago(now_ms, error.at_ms))));
    }
    rows.iter().map(|(name, value)| format!("{name:<12} {}", escape(value))).collect::<Vec<_>>().join("\n")
}

fn streams(info: &DeviceInfo) -> String {
    let mut streams = info.subscriptions.clone();
    if info.includes_defaults {
        streams.insert(0, "the defaults".into());
    }
    if info.subscription_count > info.subscriptions.len() {
        streams.push(format!("and {} more", info.subscription_count - info.subscriptions.len()));
    }
    if streams.is_empty() { "none".into() } else { streams.join(", ") }
}
