//! `sakia devices`: who is connected or was lately, and revoking a user's tokens.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use indicatif::HumanDuration;
use sakia::config::ConfigArgs;
use sakia::connect;
use sakia::devices::revoke;
use sakia::observe::health::iso_time;
use sakia::observe::logging::escape;
use sakia_storage::{DEVICE_RETENTION, DeviceInfo, DeviceList, ListedDevice};
use serde_json::{Value, json};

use super::output::{ago, note, print, print_json};

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// Only this user's, as the `sub` of their tokens. Put `--` before a user who is called revoke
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
        them. Rows that a device already holds stay on it.")]
    Revoke {
        /// The `sub` of their tokens
        user: String,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
}

impl Args {
    pub async fn run(self, config: &ConfigArgs) -> Result<ExitCode> {
        let storage = connect(&config.load()?).await?;
        match self.command {
            Some(Command::Revoke { user, json }) => {
                let revoked = revoke(&storage, &user).await?;
                let issued_before = iso_time(revoked.issued_before * 1000);
                if !revoked.has_devices {
                    note(format!(
                        "warning: no device of {user:?} is known. Check that this is exactly the `sub` of their tokens"
                    ));
                }
                if json {
                    print_json(&json!({ "user": user, "issued_before": issued_before }));
                } else {
                    print(format!(
                        "Tokens issued to {user:?} before {issued_before} are refused, and their streams end."
                    ));
                }
            }
            None => {
                let list = storage.devices().list(self.user.as_deref(), self.limit).await?;
                if self.json { print_json(&to_json(&list)) } else { print(to_text(&list, self.user.as_deref())) }
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn to_json(list: &DeviceList) -> Value {
    let device = |device: &ListedDevice| {
        let info = &device.info;
        let error = device.last_error.as_ref();
        json!({
            "user": info.user,
            "client_id": info.client_id,
            "sdk": info.sdk,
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
    json!({ "total": list.total, "connected": list.connected, "devices": list.devices.iter().map(device).collect::<Value>() })
}

fn to_text(list: &DeviceList, user: Option<&str>) -> String {
    if list.devices.is_empty() {
        let whose = user.map_or_else(String::new, |user| format!(" of {user:?}"));
        return format!("No device{whose} has connected in the last {} days.", DEVICE_RETENTION.as_secs() / 86_400);
    }
    let mut paragraphs: Vec<_> = list.devices.iter().map(|device| describe(device, list.now_ms)).collect();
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
